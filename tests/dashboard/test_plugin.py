"""The tab must not harm TensorBoard, and serves only what it should."""

import json
import os
import subprocess
import sys
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import urlopen

import pytest

from tests.dashboard.browser import tensorboard
from tests.dashboard.helpers import write_classifier

EPOCH = {"run": "tuned", "phase": "val", "epoch": 1}
CURVES = {"metric": "loss", "axis": "epoch", "runs": ["tuned"], "phases": ["val"]}


def get(address, path):
    try:
        with urlopen(address + path) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def api(route, query):
    return f"data/plugin/loss_curves/api/{route}?" + urlencode(
        {"q": query if isinstance(query, str) else json.dumps(query)}
    )


@pytest.mark.parametrize(
    ("route", "query", "reason"),
    [
        ("nothing", {}, "no route"),
        ("samples", "{", "not JSON"),
        ("samples", "[" * 5000, "not JSON"),
        ("samples", [], "JSON object"),
        ("samples", {"run": "tuned"}, "missing a required argument"),
        ("samples", EPOCH | {"run": "../tuned"}, "no run '../tuned'"),
        ("samples", EPOCH | {"epoch": "1"}, "epoch must be a whole number"),
        ("samples", EPOCH | {"page": -1}, "page must be"),
        ("samples", EPOCH | {"bin": "x"}, "bin must be"),
        ("samples", EPOCH | {"board": 1}, "no parameter"),
        ("samples", EPOCH | {"metric": "loss"}, "unexpected keyword"),
        ("samples", EPOCH | {"run": "x" * 40_000}, "limit of 32,768"),
        ("details", {"run": "tuned", "phase": "val", "ids": ["1"] * 25}, "at most 24"),
        ("curves", CURVES | {"runs": ["tuned"] * 51}, "at most 50"),
        ("curves", CURVES | {"axis": "up"}, "one of epoch"),
        ("curves", CURVES | {"window": [0, float("nan")]}, "finite"),
        ("curves", CURVES | {"grouped": True, "runs": ["nobody"]}, "no seed group"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests_get_a_reason(sweep_address, route, query, reason):
    status, text = get(sweep_address, api(route, query))
    assert status == 400
    assert reason in text


def test_only_listed_files_and_phases_are_served(sweep_address):
    assert get(sweep_address, "data/plugin/loss_curves/parts/dom.js")[0] == 200
    assert get(sweep_address, "data/plugin/loss_curves/../plugin.py")[0] == 404
    _, text = get(sweep_address, api("samples", EPOCH | {"phase": "../../baseline/samples/phase=val"}))
    assert "has no phase" in json.loads(text)["unavailable"]


def test_nothing_heavy_is_imported_before_it_is_needed(sweep):
    script = """
import sys
from tensorboard.plugins.base_plugin import TBContext
from werkzeug.test import Client
from tb_losscurves.dashboard.loader import LossCurvesLoader

apps = LossCurvesLoader().load(TBContext(logdir=sys.argv[1])).get_plugin_apps()
assert not {"torch", "pandas", "pyarrow", "plotly", "scipy", "tb_losscurves.analysis"} & set(sys.modules)
assert len(Client(apps["/api/*"]).get("/api/overview").json["runs"]) == 3
assert Client(apps["/api/*"]).get("/api/data_map", query_string={"q": '{"run": "tuned", "phase": "val"}'}).json["x"]
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, sweep], check=True)


def test_a_broken_dependency_costs_only_this_tab(sweep, tmp_path):
    for name in ("google_crc32c", "plotly"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('a broken install')")
    with tensorboard("--logdir", sweep, env=os.environ | {"PYTHONPATH": str(tmp_path)}) as address:
        assert "scalars" in json.loads(get(address, "data/plugins_listing")[1])
        for path in (api("overview", {}), "data/plugin/loss_curves/plotly.min.js"):
            status, text = get(address, path)
            assert status == 503
            assert "Reinstall it" in text


def test_a_remote_log_folder(s3_bucket, serve):
    write_classifier(f"{s3_bucket}/runs/remote", [1, 2], [7])
    api = serve("--logdir", f"{s3_bucket}/runs") + "data/plugin/loss_curves/api"
    assert [run["name"] for run in json.load(urlopen(f"{api}/overview"))["runs"]] == ["remote"]
    hardest = json.load(urlopen(f"{api}/samples?q={quote(json.dumps(EPOCH | {'run': 'remote'}))}"))
    assert hardest["samples"][0]["id"] == "7"
