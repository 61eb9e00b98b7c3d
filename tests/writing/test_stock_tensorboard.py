"""A real TensorBoard, with each of its two loaders."""

import json
import time
import urllib.request
from contextlib import contextmanager

import pytest

from tests.dashboard import browser
from tests.helpers import classified


@contextmanager
def tensorboard(logdir, fast):
    """Yields a function that asks for a route until its answer satisfies a condition."""
    with browser.tensorboard(f"--logdir={logdir}", f"--load_fast={fast}", "--reload_interval=1") as address:

        def ask(route, until=bool, body=None):
            request = urllib.request.Request(
                f"{address}data/{route}", body, {"Content-Type": "application/json"}
            )
            for _ in range(300):
                try:
                    with urllib.request.urlopen(request, timeout=20) as response:
                        if until(answer := json.load(response)):
                            return answer
                except urllib.error.HTTPError as error:  # not loaded yet
                    answer = error
                time.sleep(0.1)
            raise AssertionError(answer)

        yield ask


@pytest.mark.parametrize("fast", ["true", "false"])
def test_stock_tabs_show_live_and_resumed_runs(make_log, tmp_path, fast):
    def epoch(log, number):
        log.add_batch("train", *classified())
        log.add_batch("val", *classified(seed=number))
        return log.end_epoch(number)["val"].loss

    first, second = (
        make_log("a", hparams={"lr": 0.1}, figure_every=1),
        make_log("b", hparams={"net": {"depth": 3}}),
    )
    epoch(first, 0), epoch(second, 0)
    with tensorboard(tmp_path, fast) as ask:
        scalars = "plugin/scalars/scalars?run=a&tag=loss/val"
        ask(scalars)
        loss = epoch(first, 1)
        assert ask(scalars, lambda points: len(points) == 2)[1][1:] == [1, pytest.approx(loss)]
        first.close()
        resumed = make_log("a", resume=True, hparams={"lr": 0.1})
        if fast == "true":  # the other loader never rewinds
            epoch(resumed, 1)
        epoch(resumed, 2)
        assert [point[1] for point in ask(scalars, lambda points: points[-1][1] == 2)] == [0, 1, 2]

        assert sorted(ask("runs")) == ["a", "b"]
        assert set(ask("plugin/images/tags")["a"]) == {"predictions/train", "predictions/val"}
        buckets = ask("plugin/histograms/histograms?run=a&tag=sample_loss/val")[0][2]
        assert sum(count for _, _, count in buckets) == pytest.approx(20)
        (pattern,) = ask("plugin/custom_scalars/layout")["category"][0]["chart"][0]["multiline"]["tag"]
        chart = ask(f"plugin/custom_scalars/scalars?run=a&tag={urllib.parse.quote(pattern)}")
        assert set(chart["tag_to_events"]) == {"loss/train", "loss/val"}
        query = json.dumps({"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 10}).encode()
        rows = ask("plugin/hparams/session_groups", body=query)["sessionGroups"]
        assert {row["name"]: row["hparams"] for row in rows} == {"a": {"lr": 0.1}, "b": {"net.depth": 3}}
