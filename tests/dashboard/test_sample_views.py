"""Getting from a curve, a slice or a cell to the right samples, and being told when there are none."""

import re
from contextlib import suppress

import numpy as np
import torch
from playwright.sync_api import expect
from torch.nn.functional import cross_entropy

from tb_losscurves import LossLogger
from tests.dashboard.helpers import CORRUPT, TARGETS, logits, write_predictions, write_steps
from tests.reading.helpers import write_curves


def test_spikes_slices_and_names_lead_to_their_samples(open_tab, serve, tmp_path):
    write_steps(tmp_path / "run", epochs=2)
    tab = open_tab(serve("--logdir", tmp_path))
    tab.wait_for("Loss", "data.length > 1")
    tab.control("Cut off losses that blew up").uncheck()
    tab.wait_for("Loss", "layout.yaxis.range[1] > 100")
    line = tab.named("Loss")["run · train"]
    for _ in range(3):  # on a busy machine a click can be lost
        tab.page.mouse.move(*tab.pixel("Loss", 41, line["y"][40]), steps=2)
        expect(tab.chart("Loss").locator(".hoverlayer")).to_contain_text("run")
        tab.page.mouse.click(*tab.pixel("Loss", 41, line["y"][40]))
        with suppress(AssertionError):
            expect(tab.chart("Loss")).to_be_hidden(timeout=10_000)
            break
    expect(tab(".gallery h2")).to_have_text("Samples of step 41")
    expect(tab(".cards .id").first).to_have_text(str(CORRUPT))

    tab.press("Clear selection")
    expect(tab(".gallery h2")).to_have_text("Hardest samples at epoch 1")
    tab.click_at("Loss by step of run", 41, line["y"][40])
    expect(tab(".gallery h2")).to_have_text("Samples of step 41")

    assert set(tab.named("run by source")) == {"web", "books", "code"}
    tab.control("Phase").select_option("val")
    tab.press("source = web")
    expect(tab(".gallery .pager")).to_contain_text("of 100")
    expect(tab(".sample").filter(has_text="sourceweb")).to_have_count(16)
    for text, ids in (("17", [17]), ("PAGE-123.", [123])):
        tab.control("Find a sample").fill(text)
        tab.control("Find a sample").press("Enter")
        tab.expect_cards(ids)


def test_each_epoch_shows_its_own_confusions_and_a_nan_shows_none(open_tab, serve, tmp_path):
    targets = np.arange(2000) % 200
    best, last = np.where(targets == 150, 77, targets), np.where(targets < 40, targets + 1, targets)
    write_predictions(tmp_path / "run", targets, [last, None, best, last])
    tab = open_tab(serve("--logdir", tmp_path))
    tab.view("Predictions")
    tab.press("Best")
    assert tab.traces("run, epoch 2")[1]["customdata"][0][1]["name"] == "150 predicted as 77"
    tab("input[type=range]").fill("1")
    expect(tab(".chart .notice")).to_contain_text("The outputs were not finite")
    expect(tab(".history").first).to_have_attribute("d", re.compile(r"^M[^L]*M"))


def test_a_selection_ends_with_its_run(open_tab, sweep_address):
    tab = open_tab(sweep_address)
    tab.view("Predictions")
    tab.click_at("tuned, epoch 3", 1, 0)
    expect(tab(".gallery h2")).to_have_text("cat predicted as dog")
    tab.press("baseline")
    expect(tab(".gallery h2")).to_have_text("Worst predictions")


def test_compare_any_two_moments_whatever_validation_is_called(open_tab, serve, tmp_path):
    targets = np.arange(2000) % 100
    before = np.where((targets > 50) & (np.arange(2000) < 1000), 0, targets)
    after = np.where((targets == 7) & (np.arange(2000) < 200), 0, targets)
    write_predictions(tmp_path / "old", targets, [before, before])
    write_predictions(tmp_path / "new", targets, [before, after], phase="valid")
    write_curves(tmp_path / "foreign", {"loss/val": [9, 8]})
    tab = open_tab(serve("--logdir", tmp_path))
    tab.view("Compare")
    tiles = tab(".tile strong")
    expect(tiles.nth(1)).to_have_text("2")
    expect(tab(".sentence")).to_contain_text("p < ")
    tab.control("Class").select_option("7")
    tab.expect_cards([7, 107])
    expect(tab.control("Run A").locator("option:disabled")).to_have_text("foreign (no per-sample records)")

    tab.control("Run A").select_option("new")
    expect(tab(".sentence")).to_contain_text("epoch 0")
    expect(tiles.first).to_have_text("490")
    tab.control("Moment of A").select_option("Latest")
    tab.control("Moment of B").select_option("Epoch 0")
    expect(tiles.first).to_have_text("2")


def test_what_is_not_stored_for_each_sample_is_shown_or_explained(open_tab, serve, tmp_path):
    with LossLogger(tmp_path / "masks", figure_every=1) as log:
        scores, masks = torch.randn(8, 3, 6, 6), torch.randint(3, (8, 6, 6))
        log.add_batch("val", cross_entropy(scores, masks, reduction="none"), scores, masks, ids=range(8))
    tab = open_tab(serve("--logdir", tmp_path))
    tab.view("Predictions")
    tab.wait_for("masks, epoch 0", "layout.images[0].source.startsWith('data:image/png')")

    with LossLogger(tmp_path / "means", figure_every=0) as log:
        log.add_batch("val", torch.tensor(0.5), logits(1, [0]), TARGETS, ids=range(60))
    tab.reload_data()
    tab.control("Experiment").select_option("means (1 run)")
    expect(tab(".gallery .head")).not_to_contain_text("masks")
    tab(".sample").filter(has_text="Predicted").first.click()
    expect(tab("dialog .notice")).to_contain_text("batch")
    assert "`" not in tab("dialog").inner_text()


def test_close_losses_get_finer_bins(open_tab, serve, tmp_path):
    with LossLogger(tmp_path / "run", figure_every=0) as log:
        log.add_batch("train", np.linspace(0.5, 1.6, 200), ids=range(200))
    tab = open_tab(serve("--logdir", tmp_path))
    tab.view("Samples")
    assert len(tab.traces("Loss at epoch 0")[0]["x"]) >= 10
