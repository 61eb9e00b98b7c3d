import base64
import gzip
import re

import pytest
from playwright.sync_api import expect

from tb_losscurves.cli import main
from tests.dashboard.helpers import losses, write_classifier, write_losses, write_regression, write_steps


def stored_answers(path):
    packed = re.search(r'id="answers">([^<]*)<', path.read_text("utf-8"))[1]
    return gzip.decompress(base64.b64decode(packed)).decode()


def test_every_view_works_offline(open_tab, sweep, tmp_path):
    path = tmp_path / "report.html"
    assert main(["report", str(sweep), "-o", str(path), "--previews"]) == 0
    tab = open_tab(path.as_uri())
    assert tab.named("Loss")["tuned · val"]["y"][1] == pytest.approx(float(losses(2, [30, 33]).mean()))
    tab.control("Group seeds").check()
    tab.wait_for("Loss", "data.some((trace) => trace.fill)")
    assert tab.export("Loss", "PNG").startswith(b"\x89PNG")

    tab.view("Samples")
    expect(tab(".sample img")).to_have_count(16)
    tab.control("Loss range").select_option(index=1)
    tab.expect_cards([33, 30])
    assert tab.download(tab("text=Download CSV")).count(b"\n") == 61

    tab.view("Predictions")
    tab("input[type=range]:enabled").press("Home")
    tab.click_at("tuned, epoch 0", 2, 1)
    tab.expect_cards([19, 16, 13, 10])
    tab.press("fox → cat")
    tab.expect_cards([17, 14, 11])

    tab.view("Compare")
    tab.expect_cards([33, 30])
    tab.click_at("Fixed and broken, by class", 1, 0)
    tab.expect_cards([4, 1])


def test_the_csv_has_the_first_10_000_suspects(open_tab, tmp_path):
    write_losses(tmp_path / "run", [range(16_000)] * 2)
    main(["report", str(tmp_path), "-o", str(tmp_path / "report.html")])
    tab = open_tab((tmp_path / "report.html").as_uri())
    tab.view("Samples")
    rows = tab.download(tab("text=Download CSV")).splitlines()[1:]
    assert [int(row.split(b",")[0]) for row in rows] == list(range(15_999, 5999, -1))


def test_holds_no_previews_and_no_paths_by_default(sweep, tmp_path):
    path = tmp_path / "report.html"
    main(["report", str(sweep), "-o", str(path)])
    answers = stored_answers(path)
    assert '"details"' in answers
    assert "data:image" not in answers
    assert sweep.name not in answers
    main(["report", str(sweep), "-o", str(path), "--sample-runs", "0"])
    assert '"id"' not in stored_answers(path)


def test_names_cannot_end_the_script_and_damage_tells_no_path(tmp_path):
    name = "</script><script>alert(1)</script>"
    write_classifier(tmp_path / "private/run", [1, 2], [0], class_names=[name, "dog", "fox"])
    next((tmp_path / "private/run/samples/phase=train").iterdir()).write_bytes(b"damaged")
    path = tmp_path / "report.html"
    main(["report", str(tmp_path / "private"), "-o", str(path)])
    assert name not in path.read_text("utf-8")
    assert name in stored_answers(path)
    assert "cannot be read" in stored_answers(path)
    assert "private" not in stored_answers(path)


def test_what_it_lacks_is_named_and_takes_no_clicks(open_tab, tmp_path):
    for name, wrong in (("best", [30]), ("baseline", range(6))):
        write_classifier(tmp_path / name, range(1, 11), wrong)
    main(["report", str(tmp_path), "-o", str(tmp_path / "report.html"), "--sample-runs", "1"])
    tab = open_tab((tmp_path / "report.html").as_uri())
    expect(tab(".left-out")).to_contain_text("The samples of all runs but best.")
    tab.control("Rank by").select_option("train top-1 error")
    expect(tab(".verdict")).to_contain_text("1.67%")
    tab.view("Samples")
    heatmap = tab.traces("Loss of best")[0]
    row = next(row for row, texts in enumerate(heatmap["text"]) if texts[4])
    assert "not in this report" in heatmap["text"][row][4]
    tab.click_at("Loss of best", 4, row)
    expect(tab(".gallery h2")).to_have_text("Hardest samples at epoch 9")
    tab.view("Compare")
    expect(tab.control("Run A").locator("option:disabled")).to_have_text(
        "baseline (its samples are not in this report)"
    )
    expect(tab(".tile strong").first).to_have_text("10")


def test_true_values_names_and_metadata_go_in_only_when_asked_for(open_tab, tmp_path):
    write_regression(tmp_path / "salaries/run", 0.9)
    write_steps(tmp_path / "texts/run", epochs=2)
    write_classifier(tmp_path / "faces/run", [1, 2], [0], ids=[f"person-{each}" for each in range(60)])
    path, secrets = tmp_path / "report.html", ("1.947368", "page-103.txt", "books", "person-0")
    main(["report", str(tmp_path), "-o", str(path)])
    assert not [secret for secret in secrets if secret in stored_answers(path)]
    main(["report", str(tmp_path), "-o", str(path), "--metadata"])
    assert all(secret in stored_answers(path) for secret in secrets)

    tab = open_tab(path.as_uri())
    tab.control("Experiment").select_option("texts/run (1 run)")
    tab.view("Samples")
    tab.control("Spike").select_option(index=1)
    expect(tab(".sample").first).to_contain_text("page-103.txt")
    tab.press("web")
    expect(tab(".gallery .pager")).to_contain_text("of 100")
