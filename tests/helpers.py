import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from torch.nn import functional

ROOT = Path(__file__).parent.parent
CHILD_ENV = {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}


def classified(rows=20, classes=4, seed=0):
    """Per-sample losses, logits and targets."""
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(rows, classes, generator=generator)
    targets = torch.randint(classes, (rows,), generator=generator)
    return functional.cross_entropy(logits, targets, reduction="none"), logits, targets


def logged(folder, tag):
    """The (step, value) pairs of a tag, as TensorBoard's own reader sees them."""
    return [
        (event.step, value)
        for file in sorted(Path(folder).glob("events.out.*"))
        for event in LegacyEventFileLoader(str(file)).Load()
        for value in event.summary.value
        if value.tag == tag
    ]


def bytes_under(folder):
    return b"".join(file.read_bytes() for file in Path(folder).rglob("*") if file.is_file())


def refuse_locks(monkeypatch, number):
    """As Lustre does with ENOSYS, and NFS with ENOLCK."""

    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)


def run_python(*arguments, cwd, check=True, timeout=240):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | CHILD_ENV,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done


def run_code(code, cwd, **options):
    return run_python("-c", textwrap.dedent(code), cwd=cwd, **options)


def torchrun(ranks, *arguments, cwd, **options):
    launch = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={ranks}",
    ]
    return run_python(*launch, *arguments, cwd=cwd, **options)
