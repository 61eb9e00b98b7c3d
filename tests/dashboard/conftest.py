import os
from contextlib import ExitStack

import pytest

from tests.dashboard.browser import LAPTOP, chromium, chromium_path, tensorboard
from tests.dashboard.helpers import write_classifier
from tests.dashboard.page import Tab


@pytest.fixture(scope="session")
def sweep(tmp_path_factory):
    """`tuned` fixes the baseline's samples 0 to 5, and breaks 30 and 33. `tuned-2` is another seed of it."""
    folder = tmp_path_factory.mktemp("sweep")
    write_classifier(folder / "baseline", [1, 1.5, 4, 6], range(6), hparams={"lr": 0.1, "seed": 0})
    for name, seed, strengths in (("tuned", 0, [1, 2, 3, 2.5]), ("tuned-2", 1, [1, 1.2, 1.4, 1.6])):
        write_classifier(
            folder / name, strengths, [30, 33], previews=True, hparams={"lr": 0.001, "seed": seed}
        )
    return folder


@pytest.fixture(scope="session")
def sweep_address(sweep):
    with tensorboard("--logdir", sweep) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    if not chromium_path() and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    assert chromium_path(), "CI must install chromium"
    with chromium() as browser:
        yield browser


@pytest.fixture
def serve():
    """Starts a TensorBoard. `open_tab` depends on this so that pages close before their server stops."""
    with ExitStack() as servers:
        yield lambda *flags: servers.enter_context(tensorboard(*flags))


@pytest.fixture
def open_tab(browser, serve):
    """Opens a TensorBoard's tab or a report. The test fails if the page logs an error or leaves its server."""
    tabs = []

    def open_one(address, context=None):
        tabs.append(Tab((context or browser.new_context(viewport=LAPTOP)).new_page(), address))
        return tabs[-1]

    yield open_one
    for tab in tabs:
        tab.page.context.close()
    assert [complaint for tab in tabs for complaint in tab.complaints] == []
