"""One offline HTML file: the tab's views, plotly, and the answers that the views will ask for."""

import base64
import gzip
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import permutations, product
from typing import Any

from tb_losscurves.analysis.run import Run
from tb_losscurves.dashboard import api, assets
from tb_losscurves.dashboard.plain import Answer, as_json
from tb_losscurves.dashboard.routes.board import Board
from tb_losscurves.dashboard.thinning import spread

EPOCHS = 4  # evenly spaced, besides the best
PHASES = 4
METRICS = 20
DETAILED_RUNS = 20
CSV_PAGES = 2

# The page may load nothing from the network and send nothing to it.
_POLICY = (
    "default-src 'none'; script-src data: 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; "
    "img-src data: blob:"
)
_RELATIVE_IMPORT = re.compile(r'(from |import\()"(\.[^"]+)"')


class _Answers:
    """Asks what the views can ask, as far as a file of modest size allows."""

    def __init__(self, board: Board, previews: bool, metadata: bool) -> None:
        self._board, self._previews, self._metadata = board, previews, metadata
        self._ids: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self.stored: list[tuple[str, dict[str, Any], Answer]] = []

    def ask(self, route: str, **parameters: Any) -> Answer:
        answer = self._answer(route, parameters)
        self.stored.append((route, parameters, answer))
        return answer

    def _answer(self, route: str, parameters: dict[str, Any]) -> Answer:
        private = {"has_metadata": self._metadata} if route == "suspects_csv" else {}
        answer = api.answer(self._board, route, parameters | private)
        for sample in () if self._metadata else answer.get("samples", ()):
            sample.pop("about", None)
        for run in self._board.runs.values() if "unavailable" in answer else ():
            # A refusal may name a file, and a report should not tell where the runs lie.
            answer = {"unavailable": answer["unavailable"].replace(run.folder.path, run.name)}
        return answer

    def add_curves(self, overview: Answer) -> None:
        metrics = dict.fromkeys(
            overview["first_metrics"] + [metric["name"] for metric in overview["metrics"]]
        )
        kept = list(metrics)[:METRICS]
        overview["metrics"] = [metric for metric in overview["metrics"] if metric["name"] in kept]
        for metric, axis in product(overview["metrics"], ("epoch", "step", "time")):
            self.ask("outlines", metric=metric["name"], axis=axis)
            for grouped, rows in ((False, overview["runs"]), (True, overview["groups"])):
                common = {"metric": metric["name"], "axis": axis, "grouped": grouped}
                names = [row["name"] for row in rows]
                curves = [
                    curve
                    # Each request has its own allowance of points, so the best runs keep their detail.
                    for some in (names[:DETAILED_RUNS], names[DETAILED_RUNS:])
                    for curve in self._answer("curves", common | {"runs": some, "phases": metric["phases"]})[
                        "curves"
                    ]
                ]
                self.stored.append(("curves", common, {"curves": curves}))

    def add_phase(self, run: str, phase: str) -> None:
        where = {"run": run, "phase": phase}
        records = self.ask("records", **where)
        if "unavailable" in records:
            return
        every = [epoch for first, last in records["epochs"] for epoch in range(first, last + 1)]
        epochs = sorted({records["best"], *(every[place] for place in spread(len(every), EPOCHS))})
        records["epochs"] = [[epoch, epoch] for epoch in epochs]
        self.ask("distribution", **where)
        self.ask("data_map", **where)
        self._add_pages("suspects", [run], 5, **where)
        for page in range(CSV_PAGES):
            csv = self.ask("suspects_csv", **where, page=page)
            csv["pages"] = min(csv.get("pages", 1), CSV_PAGES)
            if page + 1 == csv["pages"]:
                break
        for epoch in epochs:
            self._add_pages("samples", [run], 3, **where, epoch=epoch)
            for selection in self._selections(run, phase, epoch):
                self._add_pages("samples", [run], 1, **where, epoch=epoch, **selection)

    def _selections(self, run: str, phase: str, epoch: int) -> Iterator[dict[str, Any]]:
        """What can be clicked at one epoch: bins, confusion cells and the rows of the mistake tables."""
        where = {"run": run, "phase": phase, "epoch": epoch}
        yield from ({"bin": name} for name in self.ask("histogram", **where).get("bins", ()))
        matrix = self.ask("predictions", **where)
        if "counts" in matrix:
            classes, mistakes = matrix["classes"], self.ask("mistakes", **where)
            cells = {(pair["target"], pair["prediction"]) for pair in mistakes["pairs"]}
            rows = {row["target"] for row in mistakes["worst_classes"]}
            for target, counts in zip(classes, matrix["counts"], strict=True):
                cells.update((target, other) for other, count in zip(classes, counts, strict=False) if count)
                if any(counts[len(classes) :]):
                    rows.add(target)
            yield from ({"target": target, "prediction": other} for target, other in sorted(cells))
            yield from ({"target": target} for target in sorted(rows))

    def add_comparison(self, a: str, b: str, phase: str, at: str) -> None:
        pair = {"a": a, "b": b, "phase": phase, "at": at}
        result = self.ask("compare", **pair)
        for change in () if "unavailable" in result else ("fixed", "broken"):
            self._add_pages("changes", [a, b], 3, **pair, change=change)
            for row in result["classes"]:
                self._add_pages("changes", [a, b], 1, **pair, change=change, target=row["target"])

    def _add_pages(self, route: str, runs: list[str], most: int, **parameters: Any) -> None:
        for page in range(most):
            answer = self.ask(route, **parameters, page=page)
            ids = [sample["id"] for sample in answer.get("samples", ()) if "id" in sample]
            for run in runs:
                self._ids[run, parameters["phase"]].update(dict.fromkeys(ids))
            if "unavailable" in answer:
                return
            answer["reach"] = most * answer["size"]
            if (page + 1) * answer["size"] >= answer["total"]:
                return

    def add_details(self) -> None:
        for (run, phase), ids in self._ids.items():
            where = {"run": run, "phase": phase}
            answer = self._answer("details", where | {"ids": list(ids)})
            if not self._previews and "samples" in answer:
                answer = {
                    "samples": [{key: each[key] for key in ("id", "x", "y")} for each in answer["samples"]]
                }
            self.stored.append(("details", where, answer))
            for other in {name for name, _ in self._ids}:
                if not self._answer("details", where | {"ids": list(ids)[:1], "like": other}).get("samples"):
                    self.stored.append(("unlike", where | {"other": other}, {}))


def render_report(
    runs: Mapping[str, Run], *, previews: bool = False, metadata: bool = False, sample_runs: int = 3
) -> str:
    """The page. It holds every run's curves, and samples of the best `sample_runs` runs that have them."""
    problems = [f"Part of run {name!r} is damaged." for name, run in runs.items() if run.problems]
    answers = _Answers(Board(runs, repr(list(runs)), problems), previews, metadata)
    overview = answers.ask("overview")
    chosen = [row for row in overview["runs"] if row["sample_phases"]][:sample_runs]
    phases = {row["name"]: row["sample_phases"][:PHASES] for row in chosen}
    overview["runs"] = [row | {"sample_phases": phases.get(row["name"], [])} for row in overview["runs"]]
    answers.add_curves(overview)
    for run, its_phases in phases.items():
        for phase in its_phases:
            answers.add_phase(run, phase)
    for (a, b), at in product(permutations(phases, 2), ("best", "last")):
        for phase in phases[a]:
            answers.add_comparison(a, b, phase, at)
    answers.add_details()
    return _page(as_json(answers.stored))


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _module(name: str, source: str) -> str:
    """A data URL has no folder, so relative imports become names in the import map."""

    def absolute(match: re.Match[str]) -> str:
        return f'{match[1]}"{posixpath.normpath(posixpath.join(posixpath.dirname(name), match[2]))}"'

    return f"data:text/javascript;charset=utf-8;base64,{_encoded(_RELATIVE_IMPORT.sub(absolute, source).encode())}"


def _page(answers: str) -> str:
    """Users' text is only ever inside the base64 block, where nothing can end the element."""
    sources = {name: path.read_text("utf-8") for name, path in assets.static_files().items()}
    style = sources.pop("style.css")
    modules = {name: _module(name, source) for name, source in sources.items() if name != "index.js"}
    import_map = json.dumps({"imports": modules})
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>Loss curves</title>
<style>{style}</style>
<script type="importmap">{import_map}</script>
</head>
<body>
<noscript>This report needs JavaScript. Save it and open it in a browser.</noscript>
<script type="text/plain" id="answers">{_encoded(gzip.compress(answers.encode(), 6, mtime=0))}</script>
<script>{assets.plotly_file().read_text("utf-8")}</script>
<script type="module" src="{modules["report.js"]}"></script>
</body>
</html>
"""
