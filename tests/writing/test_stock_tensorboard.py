"""A real TensorBoard, with each of its two loaders."""

import json
import time
import urllib.request
from contextlib import contextmanager

import pytest

from tb_losscurves import load_run
from tests.dashboard import browser
from tests.helpers import classified

EVERY_SESSION = json.dumps(
    {"allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS"], "sliceSize": 10}
).encode()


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
        rows = ask("plugin/hparams/session_groups", body=EVERY_SESSION)["sessionGroups"]
        assert {row["name"]: row["hparams"] for row in rows} == {"a": {"lr": 0.1}, "b": {"net.depth": 3}}


@pytest.mark.parametrize("fast", ["true", "false"])
def test_the_hparams_tab_keeps_every_column_and_shows_the_latest_settings(make_log, tmp_path, fast):
    for lr in (0.1, 0.01, 0.001):
        with make_log(
            "resumed", resume=True, hparams={"lr": lr} | ({"depth": 3} if lr == 0.1 else {})
        ) as log:
            log.add_batch("val", *classified())
    with make_log("other") as log:
        log.add_hparams({"width": 8}, {"score": 0.5}, run_name="final")
    assert load_run(tmp_path / "resumed").hparams == {"lr": 0.001, "depth": 3}

    def shown(answer):
        return {
            row["name"]: (
                row["hparams"],
                {value["name"]["tag"]: value["trainingStep"] for value in row["metricValues"]},
            )
            for row in answer["sessionGroups"]
        }

    expected = {
        "resumed": ({"lr": 0.001, "depth": 3}, {"loss/val": 2, "top1_error/val": 2}),
        "other/final": ({"width": 8}, {"score": 0}),
    }
    with tensorboard(tmp_path, fast) as ask:
        ask("plugin/hparams/session_groups", lambda answer: shown(answer) == expected, EVERY_SESSION)


@pytest.mark.filterwarnings("ignore:The logger already writes")
def test_the_scripts_own_curve_survives_beside_the_loggers(make_log, tmp_path):
    for first in ("script", "logger"):
        for launch in range(2):
            with make_log(first, resume=True) as log:
                if launch or first == "logger":  # a resumed run remembers who came first
                    log.add_batch("train", [1.0]), log.end_epoch()
                for step in range(10 * launch, 10 * launch + 10):
                    log.add_scalar("loss/train", 100, step)
                log.add_batch("train", [1.0]), log.end_epoch()
    with tensorboard(tmp_path, "true") as ask:
        for run, tag, values in [
            ("script", "loss/train", [100] * 20),
            ("script", "loss/train/epoch", [1] * 3),
            ("logger", "loss/train", [1] * 4),
            ("logger", "loss/train/script", [100] * 20),
        ]:
            route = f"plugin/scalars/scalars?run={run}&tag={tag}"
            ask(route, lambda points, values=values: [point[2] for point in points] == values)
    for run in ("script", "logger"):
        curves = load_run(tmp_path / run).series
        assert set(curves.pop(("loss", "train")).values) == {1}
        assert set(curves.pop(("step_loss", "train")).values) == {1}
        assert [curve.values.tolist() for curve in curves.values()] == [[100] * 20]
