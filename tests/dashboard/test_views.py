"""Every view, clicked through in a real TensorBoard."""

import csv
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect
from scipy.stats import binomtest

from tb_losscurves import LossLogger
from tb_losscurves.figures.blow_ups import range_without_blow_ups
from tests.dashboard.helpers import MARKUP, losses, write_classifier, write_losses, write_regression
from tests.loops.test_steps import steps_without_epochs

TUNED_BEST = float(losses(2, [30, 33]).mean())


def test_curves(open_tab, sweep_address):
    tab = open_tab(sweep_address)
    loss, error = tab.named("Loss"), tab.named("Top-1 error")
    train, val = loss["tuned · train"], loss["tuned · val"]
    assert val["x"] == [0, 1, 2, 3]
    assert val["y"][1] == pytest.approx(TUNED_BEST)
    assert error["baseline · val"]["y"] == pytest.approx([16 / 60, 0.1, 0.1, 0.1])
    assert train["line"]["dash"] == "solid" != val["line"]["dash"]
    assert train["line"]["color"] == val["line"]["color"] != loss["baseline · val"]["line"]["color"]
    best = loss["best epoch"]
    assert (best["x"][0], best["y"][0]) == (int(np.argmin(val["y"])), min(val["y"]))

    names = tab(".leaderboard .name")
    expect(names).to_have_text(["tuned", "tuned-2", "baseline"])
    expect(tab(".leaderboard tbody tr").first).to_contain_text(f"{min(val['y']):.4f}")
    assert {name: trace["x"] for name, trace in tab.named("Best val loss against lr").items()} == {
        "tuned": [0.001],
        "tuned-2": [0.001],
        "baseline": [0.1],
    }
    tab.press("Run")
    expect(names).to_have_text(["baseline", "tuned", "tuned-2"])

    tab.control("Log scale").check()
    tab.wait_for("Loss", "layout.yaxis.type === 'log'")
    tab.control("Smoothing").fill("2")
    tab.wait_for("Loss", "data.length === 13")
    smooth = tab.named("Loss")["tuned · val"]
    assert smooth["customdata"] == val["y"]
    assert smooth["y"][1] == pytest.approx((0.5 * val["y"][0] + val["y"][1]) / 1.5)
    tab.control("Smoothing").fill("0")
    tab.press("Time")
    expect(tab.chart("Loss").locator(".xtitle")).to_contain_text("seconds")
    tab.press("Epoch")

    tab.control("Group seeds").check()
    expect(names).to_have_count(2)
    tab.wait_for("Loss", "data.some((trace) => trace.fill)")
    seeds = np.mean([val["y"], loss["tuned-2 · val"]["y"]], axis=0)
    assert tab.named("Loss")["lr=0.001 · val"]["y"] == pytest.approx(seeds, rel=1e-5)
    tab.control("Group seeds").uncheck()

    tab.control("Filter runs").fill("lr=0.001")
    tab.control("Show tuned-2").uncheck()
    tab.reload_page()
    expect(tab(".leaderboard .name")).to_have_text(["tuned", "tuned-2"])
    kept = tab.named("Loss")
    assert set(kept) == {"tuned · train", "tuned · val", "other runs", "best epoch"}
    assert kept["tuned · val"]["line"]["color"] == val["line"]["color"]

    tab.page.evaluate("document.body.classList.add('dark-mode')")
    tab.wait_for("Loss", "layout.template.layout.paper_bgcolor !== '#ffffff'")
    words = set(ElementTree.fromstring(tab.export("Loss", "SVG")).itertext())
    assert {"Loss", "Epoch", "tuned · train", "tuned · val", "best epoch"} <= words
    picture = Image.open(io.BytesIO(tab.export("Top-1 error", "PNG")))
    assert picture.size == (1800, 1080)
    assert picture.convert("RGB").getpixel((0, 0)) == (255, 255, 255)
    assert tab.frame.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_samples_predictions_and_comparison(open_tab, sweep_address):
    tab = open_tab(sweep_address)
    tab("[role=tab]").first.press("ArrowRight")
    tab.expect_cards([33, 30, *range(14)])
    first = tab(".sample").first
    expect(first).to_contain_text(f"TargetcatPredicteddogLoss{losses(2.5, [30, 33])[33]:.3f}")
    expect(first.locator(".history")).to_have_count(2)
    assert first.locator("img").evaluate("async (image) => (await image.decode(), image.naturalWidth)") == 8
    assert len(tab.traces("Data map of tuned")[0]["x"]) == 60
    assert tab.traces("Loss of tuned")[0]["zmax"] == tab.traces("Loss of baseline")[0]["zmax"]

    expect(tab(".suspects .name").first).to_have_text("33")
    rows = list(csv.DictReader(io.StringIO(tab.download(tab("text=Download CSV")).decode())))
    assert len(rows) == 60
    assert [(row["id"], row["suggested_name"]) for row in rows[:2]] == [("33", "dog"), ("30", "dog")]

    first.press("Enter")
    assert tab.named("Loss history")["tuned"]["y"][2] == pytest.approx(float(losses(3, [30, 33])[33]))
    tab.page.keyboard.press("Escape")

    # The baseline's six wrong samples have losses near 4 at epoch 2.
    bins = [row[2] for row in tab.traces("Loss of baseline")[0]["customdata"]]
    tab.click_at("Loss of baseline", 2, bins.index("2"))
    expect(tab(".gallery h2")).to_have_text("Samples with loss 3.16 to 5.62 at epoch 2")
    tab.expect_cards([5, 4, 3, 2, 1, 0])

    tab.view("Predictions")
    right, wrong = tab.traces("tuned, epoch 3")
    assert [right["text"][i][i] for i in range(3)] == ["18", "20", "20"]
    assert wrong["text"][0] == ["", "2", ""]
    tab("input[type=range]:enabled").press("Home")
    tab.wait_for("tuned, epoch 0", "data[1].text[1][2] === '4'")
    tab.click_at("tuned, epoch 0", 2, 1)
    expect(tab(".gallery h2")).to_have_text("dog predicted as fox")
    tab.expect_cards([19, 16, 13, 10])
    tab.press("fox → cat")
    tab.expect_cards([17, 14, 11])

    tab.view("Compare")
    tiles = tab(".tile strong")
    expect(tiles).to_have_text(["6", "2", re.compile(r"^-0\.\d+"), f"p = {binomtest(2, 8).pvalue:.3g}"])
    expect(tab(".sentence")).to_contain_text("tuned fixes 6 samples and breaks 2")
    tab.expect_cards([33, 30])
    bars = tab.named("Fixed and broken, by class")
    assert (bars["fixed"]["x"], bars["broken"]["x"]) == ([2, 2, 2], [0, 0, -2])
    assert len(tab.named("Each sample's loss")["fixed"]["x"]) == 6
    tab.click_at("Fixed and broken, by class", 1, 0)
    tab.expect_cards([4, 1])
    tab.control("Swap A and B").click()
    expect(tiles.first).to_have_text("2")


def test_a_loss_that_blew_up_does_not_flatten_the_rest(open_tab, serve, tmp_path):
    for name, means in {"calm": [2, 1, 0.5], "large": [60, 9, 3], "wild": [2, 1, 1e9]}.items():
        write_losses(tmp_path / name, [[mean] for mean in means])
    address = serve("--logdir", tmp_path)
    tab = open_tab(address)
    tab.wait_for("Loss", "60 < layout.yaxis.range[1] && layout.yaxis.range[1] < 100")
    tab.control("Cut off losses that blew up").uncheck()
    tab.wait_for("Loss", "layout.yaxis.range[1] > 1e9")


def test_the_tab_and_plot_cut_off_the_same_losses(open_tab, sweep_address):
    rng = np.random.default_rng(0)
    cases = [
        [
            (rng.choice([1, 1, 1, -1]) * rng.lognormal(0, 3, rng.integers(4))).tolist()
            for _ in range(rng.integers(5))
        ]
        for _ in range(300)
    ]
    in_the_tab = open_tab(sweep_address).frame.evaluate(
        "async (cases) => cases.map((await import('./parts/blow_ups.js')).rangeWithoutBlowUps)", cases
    )
    in_plot = [range_without_blow_ups(map(np.array, lines)) for lines in cases]
    assert [limits and tuple(limits) for limits in in_the_tab] == in_plot
    assert 30 < in_plot.count(None) < 270


def test_mistakes_outside_the_matrix_have_a_column(open_tab, serve, tmp_path):
    targets = torch.arange(90) % 30
    predictions = torch.where(torch.arange(90) < 60, targets ^ 1, (targets + 15) % 30)
    with LossLogger(tmp_path / "run", task="multiclass", figure_every=0) as log:
        log.add_batch("val", torch.arange(90.0), predictions, targets, ids=range(90))
    tab = open_tab(serve("--logdir", tmp_path))
    tab.view("Predictions")
    title = "run, epoch 0"
    tab.wait_for(title, "layout.xaxis.ticktext.at(-1) === 'other'")
    assert [sum(int(text or 0) for text in row) for row in tab.traces(title)[1]["text"]] == [3] * 20
    tab.click_at(title, 20, 5)
    tab.expect_cards([84])  # the highest losses come first, so this is the row of class 24
    expect(tab(".gallery h2")).to_have_text("24 predicted as a class not shown")


def test_follows_training_and_keeps_the_zoom(open_tab, serve, tmp_path):
    address = serve("--logdir", tmp_path, "--load_fast=false", "--path_prefix=/some/where")
    tab = open_tab(address)
    expect(tab("main")).to_contain_text("No runs with curves yet")
    write_losses(tmp_path / "run", [[2 / (1 + epoch)] for epoch in range(10)])
    tab.reload_data()
    tab.drag("Loss", (2, 1), (6, 1))
    tab.wait_for("Loss", "data[0].x.length < 10")

    write_losses(tmp_path / "run", [[0.01], [float("nan")]], resume=True)
    tab.reload_data()
    expect(tab(".findings")).to_contain_text("non-finite")
    assert tab.chart("Loss").evaluate("(plot) => plot.layout.xaxis.range") == pytest.approx([2, 6], abs=0.05)
    tab.press("Reset zoom")
    tab.wait_for("Loss", "data[0].x.length === 12 && layout.xaxis.range[1] >= 11")
    assert tab.named("Loss")["NaN or infinite"]["x"] == [11]


def test_other_kinds_of_run_and_names_that_look_like_markup(open_tab, serve, tmp_path):
    ids = [f"{MARKUP}{number:02d}" for number in range(60)]
    names = [MARKUP, "=1+1", "fox"]
    write_classifier(tmp_path / "a/one", [1, 2], [0], ids=ids, class_names=names, hparams={MARKUP: MARKUP})
    write_classifier(tmp_path / "a/no-ids", [1, 1], [0], ids=False, hparams={MARKUP: "plain"})
    write_regression(tmp_path / "b/line", 6, outputs=2)
    (tmp_path / "b/broken").mkdir()
    (tmp_path / "b/broken/events.out.tfevents.1.host").write_bytes(b"not an event file" * 9)
    prefix = "<i>%{x}&lt;"
    run = f"{prefix}/one"
    address = serve("--logdir_spec", f"{prefix}:{tmp_path / 'a'},b:{tmp_path / 'b'}")
    tab = open_tab(address)
    tab.control("Experiment").select_option("All runs in one table")
    expect(tab(".leaderboard .name")).to_have_text([run, f"{prefix}/no-ids", "b/line"])
    expect(tab(".problems")).to_contain_text("events.out.tfevents.1.host")
    expect(tab.chart(f"Best val loss against {MARKUP}").locator(".xtitle")).to_have_text(MARKUP)
    assert f"{run} · val" in ElementTree.fromstring(tab.export("Loss", "SVG")).itertext()
    tab.page.mouse.move(*tab.pixel("Loss", 1, 0.3))
    expect(tab.chart("Loss").locator(".hoverlayer")).to_contain_text(f"{run} · val")

    tab.view("Samples")
    expect(tab(".cards .id").first).to_have_text(ids[0])
    assert "'=1+1" in tab.download(tab("text=Download CSV")).decode()
    tab.press(f"{prefix}/no-ids")
    expect(tab(".suspects")).to_contain_text("has no sample ids")
    tab.view("Compare")
    expect(tab("main .notice")).to_contain_text("ids")

    tab.view("Predictions")
    expect(tab.chart(f"{run}, epoch 1").locator(".ytick").first).to_have_text(MARKUP)
    expect(tab("body :is(img, i, b)")).to_have_count(0)
    tab.control("Add run").select_option("b/line")
    tab.control("Output").select_option("Output 1")
    tab.wait_for("b/line, epoch 2", "data[1].x[19] === 4 && data[1].y[19] === 24")
    tab.click_at("b/line, epoch 2", 4, 24)
    expect(tab("dialog h2").first).to_have_text("Sample 19")


def test_a_run_without_epochs_is_shown_by_step_and_by_pass(tmp_path, serve, open_tab):
    with LossLogger(tmp_path / "run", figure_every=0) as log:
        steps_without_epochs(log, 13, iter([3, 1, 2]))
    tab = open_tab(serve("--logdir", tmp_path))
    assert tab.named("Loss")["run · val"]["x"] == [4, 8, 12]
    assert "epoch" not in tab("main").inner_text().lower()
    tab.view("Samples")
    expect(tab("main")).to_contain_text("Hardest samples at pass 2")
    tab.wait_for("Loss of run", "layout.xaxis.title.text === 'Pass'")
