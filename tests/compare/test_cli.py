import csv
import io
import json
import math
import sys

import pandas as pd
import pytest

from tb_losscurves import load_runs
from tb_losscurves.analysis.export import csv_bytes
from tb_losscurves.cli import COMMANDS, main, options
from tests.compare.helpers import classifier, outcome
from tests.reading.helpers import append, scalar, write_curves


@pytest.fixture
def runs(tmp_path):
    write_curves(tmp_path / "runs/good", {"train_loss": [3, 2, 1], "val_loss": [3, 2, 1.5]}, {"lr": 0.1})
    write_curves(tmp_path / "runs/bad", {"train_loss": [3, 2, math.nan], "val_loss": [3, 2.5, 4]}, {"lr": 9})
    return tmp_path / "runs"


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_compare_prints_a_table_or_strict_json(cli, runs):
    status, out, _ = cli("compare", runs)
    header, first, second = (line.split() for line in out.splitlines()[:3])
    assert (status, header[:3], header[-1]) == (0, ["run", "best", "epoch"], "lr")
    assert (first[:3], second[:3], second[-2]) == (["good", "1.5", "2"], ["bad", "2.5", "1"], "non_finite")
    data = json.loads(cli("compare", runs, "--json")[1], parse_constant=pytest.fail)
    assert (data["metric"], data["runs"][1]["train_loss"], data["runs"][1]["hparams"]) == (
        "loss",
        None,
        {"lr": 9},
    )
    for grouping in (["--group"], ["--group-by", "lr"]):
        assert cli("compare", runs, *grouping, "--top", 1)[1].splitlines()[1].split()[:3] == [
            "lr=0.1",
            "1",
            "1.5",
        ]


def test_check_fails_on_serious_findings_only(cli, runs):
    status, out, _ = cli("check", runs)
    assert status == 1 and "non_finite (serious): The train loss became nan at epoch 2" in out
    assert json.loads(cli("check", runs, "--json")[1])["failed"] == ["bad"]
    assert cli("check", runs / "good")[0] == cli("check", runs, "--ignore", "non_finite")[0] == 0
    assert cli("check", runs / "good", "--fail-on", "note")[0] == 1


def test_check_does_not_pass_what_it_could_not_read(cli, runs):
    write_curves(runs / "odd", {"J": [1, math.inf]})
    assert cli("check", runs / "odd")[0] == 2
    assert cli("check", runs / "odd", "--tag", "J=loss/train")[0] == 1


def test_diff(cli, tmp_path):
    a, b = classifier(tmp_path / "a", [outcome(0)] * 2), classifier(tmp_path / "b", [outcome(1, 0.05)] * 2)
    data = json.loads(cli("diff", a, b, "--epoch", "0,last", "--json")[1])
    assert (data["epoch_a"], data["epoch_b"], len(data["by_class"])) == (0, 1, 3)
    out = cli("diff", a, b)[1]
    assert f"b fixes {len(data['fixed'])} samples" in out and "not two recipes" in out


@pytest.mark.parametrize(
    ("suffix", "magic"), [("png", b"\x89PNG"), ("JPG", b"\xff\xd8"), ("svg", b"<?xml"), ("pdf", b"%PDF")]
)
def test_plot_formats(cli, runs, suffix, magic):
    assert cli("plot", runs, "-o", runs / f"out.{suffix}", *["--against", "lr"] * (suffix == "svg"))[0] == 0
    data = (runs / f"out.{suffix}").read_bytes()
    assert data.startswith(magic) and b"/Type3" not in data


@pytest.mark.parametrize(("suffix", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_export_holds_every_point(cli, runs, suffix, read):
    append(runs / "good", [scalar("val_loss", 1, 0.1)])
    assert cli("export", runs, "-o", runs / f"out.{suffix}")[0] == 0
    expected = pd.concat([run.curves for run in load_runs(runs).values()], ignore_index=True)
    pd.testing.assert_frame_equal(read(runs / f"out.{suffix}")[list(expected)], expected, check_dtype=False)
    cli("export", runs, "-o", runs / f"all.{suffix}", "--superseded")
    assert read(runs / f"all.{suffix}")["superseded"].value_counts().to_dict() == {False: 11, True: 2}


def test_names_cannot_become_formulas_or_terminal_commands(cli, tmp_path):
    names = ["=1+1", "+a", "-a", "@a", "\t=a", " =a"]
    write_curves(tmp_path / "=cmd", {name: [-1] for name in names} | {"loss": [1]}, {"x": "\x1b[2J\nboo"})
    write_curves(tmp_path / "plain", {"loss": [1]})
    cli("export", tmp_path, "-o", tmp_path / "out.csv")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))[:6]
    assert [(row["run"], row["tag"], row["value"]) for row in rows] == [
        ("'=cmd", f"'{n}", "-1") for n in names
    ]
    assert (
        csv_bytes(pd.DataFrame({"=a": ["x;=y"], "b": [-1.5], "c": [[1, 2]], "d": pd.Categorical(["@"])}))
        == b'"\'=a","b","c","d"\n"x;=y",-1.5,"[1, 2]","\'@"\n'
    )
    assert r"\x1b[2J\nboo" in cli("compare", tmp_path)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare nowhere", "does not exist"),
        ("compare runs nowhere", "does not exist"),
        ("compare nope://x", "Protocol not known"),
        ("compare runs --metric bleu", "No run has bleu"),
        ("compare runs --top 0", "not a positive"),
        ("compare runs --tag x", "should look like"),
        ("diff runs/good runs/bad", "no per-sample records"),
        ("diff runs runs/bad", "holds 2 runs"),
        ("plot runs -o x.gif", "should end in"),
        ("plot runs --against depth", "No run has the hyperparameter"),
        ("export runs -o missing/x.csv", "does not exist"),
    ],
)
def test_errors_are_one_line(cli, runs, monkeypatch, arguments, message):
    monkeypatch.chdir(runs.parent)
    status, out, err = cli(*arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


@pytest.mark.filterwarnings("default")
def test_damage_is_a_one_line_warning(cli, runs):
    append(runs / "good", b"torn")
    status, _, err = cli("compare", runs)
    assert (status, err.count("\n")) == (0, 1)
    assert err.startswith("tb-losscurves: warning: ") and "good/events" in err


def test_a_long_load_shows_progress_on_a_terminal(cli, runs, monkeypatch):
    monkeypatch.setattr(options, "_QUIET_SECONDS", -1)
    assert cli("compare", runs)[2] == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "Reading" in cli("compare", runs)[2]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(cli, command):
    status, out, _ = cli(command, "--help")
    assert status == 0 and f"  tb-losscurves {command} runs" in out
