"""A real TensorBoard and a real browser, for the tests and the benchmark."""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

LAPTOP = {"width": 1366, "height": 768}
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def chromium_path():
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path(), args=_QUIET)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def tensorboard(*flags, env=None):
    """Yields the address of a TensorBoard on a free loopback port."""
    command = [sys.executable, "-m", "tensorboard.main", "--host=127.0.0.1", "--port=0", *map(str, flags)]
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        with log.open("w") as output:
            server = subprocess.Popen(command, stdout=output, stderr=output, env=env)
        try:
            deadline = time.monotonic() + 120
            while not (found := re.search(r"TensorBoard \S+ at (http://\S+) ", log.read_text())):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"TensorBoard did not start:\n{log.read_text()}")
                time.sleep(0.01)
            yield found[1]
        finally:
            server.terminate()
            server.wait()
