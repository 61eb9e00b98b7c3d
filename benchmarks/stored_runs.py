"""Made-up LossLogger runs, written through the logger's own file writer. Real logits would take hours."""

import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from tensorboard.compat.proto.event_pb2 import Event

from tb_losscurves.format.folder import RunFolder
from tb_losscurves.format.framing import frame
from tb_losscurves.format.record import PassRecord, Trail
from tb_losscurves.writing.claim import claim_free
from tb_losscurves.writing.encoding import hparams_summary
from tb_losscurves.writing.run_files import Commit, RunFiles

_FILE_ROWS = 50_000
_MASK_PIXELS = 128 * 128
_DISTINCT_RUNS = 10


class Shape(NamedTuple):
    samples: int
    epochs: int
    classes: int = 1000
    string_ids: bool = False
    dropped: int = 0  # samples missing from each epoch, as with drop_last
    kind: str = "classes"  # or "masks", or "outputs" for a regression with four
    phases: int = 1
    runs: int = 2


def _records(shape: Shape, seed: int) -> Iterator[PassRecord]:
    """One for each epoch. Every seed has the same samples and targets."""
    data, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    names = pa.array(f"train/{each:08d}.JPEG" for each in range(shape.samples * shape.string_ids))
    labels = data.integers(shape.classes, size=shape.samples, dtype=np.int32)
    ease = data.normal(1, 2, shape.samples)
    values = data.normal(size=(shape.samples, 4)).astype(np.float32) if shape.kind == "outputs" else None
    for epoch in range(shape.epochs):
        ids = np.arange(shape.samples)
        if shape.dropped:
            ids = np.delete(ids, rng.choice(shape.samples, shape.dropped, replace=False))
        margin = (ease[ids] + 2 * epoch / shape.epochs + rng.normal(size=len(ids))).astype(np.float32)
        loss, error = np.logaddexp(0, 0.3 - margin), float(np.mean(margin <= 0))
        columns = {"id": names.take(ids) if shape.string_ids else ids, "loss": loss}
        task, classes = "multiclass", shape.classes
        if values is not None:
            misses = rng.standard_normal((len(ids), 4), np.float32) * np.sqrt(loss)[:, None]
            columns |= {"target": values[ids], "prediction": values[ids] + misses}
            task, classes, error = "regression", None, None
        elif shape.kind == "masks":
            positions = np.full(len(ids), _MASK_PIXELS, np.int32)
            wrong = (positions * -np.expm1(-loss)).astype(np.int32)
            columns |= {"wrong": wrong, "positions": positions}
        else:
            target = labels[ids]
            rival = (target + rng.geometric(0.6, len(ids)).clip(1, 9).astype(np.int32)) % shape.classes
            prediction = np.where(margin > 0, target, rival)
            columns |= {"target": target, "rival": rival, "margin": margin, "prediction": prediction}
        numbers = {"loss": float(loss.mean())} | ({} if error is None else {"top1_error": error})
        fields = {"count": len(ids), "task": task, "classes": classes}
        columns["step"] = np.full(len(ids), epoch)
        yield PassRecord("pass", "train", epoch, Trail(epoch), fields, numbers, samples=columns)


def write_run(folder: Path, shape: Shape, seed: int = 0) -> None:
    files = RunFiles(claim_free(RunFolder.at(folder), {}), {}, "")
    settings = hparams_summary({"lr": 0.5 ** (seed // 2), "seed": seed % 2}, time.time())
    files.append("", frame(Event(wall_time=time.time(), summary=settings).SerializeToString()))
    phases = ["train", "val", *(f"set {number}" for number in range(shape.phases))][: shape.phases]
    queued = []
    for epoch, record in enumerate(_records(shape, seed)):
        records = [replace(record, phase=phase) for phase in phases]
        shown = {f"{metric}/{phase}": value for phase in phases for metric, value in record.numbers.items()}
        queued.append(Commit(epoch, epoch, epoch, epoch, records, shown))
        if len(queued) * shape.samples >= _FILE_ROWS or epoch == shape.epochs - 1:
            files.write_tables(queued)
            files.append("", b"".join(each.encode().data for each in queued))
            queued = []
    files.claim.release()


def write_runs(folder: Path, shape: Shape) -> None:
    """`run0`, `run1` and so on. Past the tenth they are copies."""
    for number in range(shape.runs):
        if number < _DISTINCT_RUNS:
            write_run(folder / f"run{number}", shape, number)
        else:
            shutil.copytree(
                folder / f"run{number % _DISTINCT_RUNS}", folder / f"run{number}", copy_function=os.link
            )
