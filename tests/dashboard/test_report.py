import base64
import gzip
import re

import pytest
from playwright.sync_api import expect

from tb_losscurves.cli import main
from tests.dashboard.helpers import losses, write_classifier, write_losses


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
    tab("input[type=range]").press("Home")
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
