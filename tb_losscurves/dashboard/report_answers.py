"""The answers that a report holds: what the views can ask, as far as a file of modest size allows."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations, product
from typing import Any

from tb_losscurves.dashboard import api
from tb_losscurves.dashboard.parameters import AXES
from tb_losscurves.dashboard.plain import Answer
from tb_losscurves.dashboard.privacy import Privacy
from tb_losscurves.dashboard.routes.board import EVERY_RUN, Board
from tb_losscurves.dashboard.thinning import spread
from tb_losscurves.format.monitor import known_mode

EPOCHS = 4  # evenly spaced, besides the best
PHASES, METRICS, RANKINGS, COLUMNS, SPIKES = 4, 20, 8, 6, 20
DETAILED_RUNS = 20
CSV_PAGES = 2
SMOOTHING = [0, 0.6, 0.9, 0.99]


class Answers:
    def __init__(self, board: Board, privacy: Privacy, sample_runs: int) -> None:
        self._board, self._privacy = board, privacy
        self._ids: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self.stored: list[tuple[str, dict[str, Any], Answer]] = []
        first = self._answer("overview")
        members = [each["member"] for each in first["experiments"]]
        # The experiment that the report opens on comes first, and then the best run of each other one.
        others = [self._answer("overview", member=member)["sampled"][0] for member in members]
        candidates = [*first["sampled"][: len(first["runs"])], *others, *first["sampled"]]
        having = {row["name"]: row["phases"][:PHASES] for row in candidates if row["phases"]}
        self._held = dict(list(having.items())[:sample_runs])
        self._left_out = privacy.left_out() + _limits(list(self._held), len(having))
        for member, grouped in product(
            [*members, *[EVERY_RUN] * (len(members) > 1)], {False, board.has_seeds}
        ):
            self._add_experiment(member, grouped, is_first=member == first["member"])
        self._add_samples()

    def _answer(self, route: str, **parameters: Any) -> Answer:
        answer = api.answer(self._board, route, parameters)
        for run in self._board.runs.values() if "unavailable" in answer else ():
            # A refusal may name a file, and a report should not tell where the runs lie.
            answer = {"unavailable": answer["unavailable"].replace(run.folder.path, run.name)}
        return answer

    def _ask(self, route: str, **parameters: Any) -> Answer:
        """Stores what may be shown of the answer, and gives the whole."""
        answer = dict(self._answer(route, **parameters))
        self.stored.append((route, parameters, self._privacy.answer(route, answer)))
        return answer

    def _add_experiment(self, member: str, grouped: bool, is_first: bool) -> None:
        overview = self._answer("overview", member=member, grouped=grouped)
        if overview["member"] != member:  # grouping has joined it to another
            return
        names = {row["name"] for row in overview["runs"]}
        kept = list(
            dict.fromkeys(overview["first_metrics"] + [each["name"] for each in overview["metrics"]])
        )[:METRICS]
        metrics = [each for each in overview["metrics"] if each["name"] in kept]
        ranks = [
            [each["name"], phase] for each in metrics if known_mode(each["name"]) for phase in each["phases"]
        ]
        ranked = [
            (None, overview),
            *(
                (rank, self._answer("overview", member=member, grouped=grouped, rank=rank))
                for rank in ranks[:RANKINGS]
            ),
        ]
        ranked = [(rank, each) for rank, each in ranked if {row["name"] for row in each["runs"]} == names]
        more = len(overview["metrics"]) - len(kept)
        for rank, each in ranked:
            held = {
                "metrics": metrics,
                "terms": [term for term in each["terms"] if term in kept],
                "sampled": [self._as_held(row) for row in each["sampled"]],
                "limits": each["limits"]
                | {"smoothing": SMOOTHING, "ranks": [rank for rank, _ in ranked if rank]},
                "left_out": self._left_out + [f"The curves of {more:,} more metrics."] * (more > 0),
                "is_first": is_first,
            }
            self.stored.append(
                ("overview", {"member": member, "grouped": grouped, "rank": rank}, each | held)
            )
        rows = [row["name"] for row in overview["groups" if grouped else "runs"]]
        for metric, axis in product(metrics, AXES) if grouped or member != EVERY_RUN else ():
            common = {"metric": metric["name"], "axis": axis, "member": member}
            asked = common | {"grouped": grouped, "phases": metric["phases"], "smoothing": SMOOTHING[1:]}
            # Each request has its own allowance of points, so the best runs keep their detail.
            parts = (
                self._answer("curves", **asked, runs=some)
                for some in (rows[:DETAILED_RUNS], rows[DETAILED_RUNS:])
            )
            self.stored.append(
                (
                    "curves",
                    common | {"grouped": grouped},
                    {"curves": [c for part in parts for c in part["curves"]]},
                )
            )

    def _as_held(self, row: Answer) -> Answer:
        return row | {
            "phases": self._held.get(row["name"], []),
            "is_left_out": bool(row["phases"]) and row["name"] not in self._held,
        }

    def _add_samples(self) -> None:
        names = {phase: None for phases in self._held.values() for phase in phases}
        found = {
            (run, name): self._answer("records", run=run, phase=name)
            for run, name in product(self._held, names)
        }
        per_decade = min((each["per_decade"] for each in found.values() if "phase" in each), default=0)
        for (run, name), records in found.items():
            if records.get("phase") in self._held[run]:
                records = self._as_stored(records, per_decade)
                if records["phase"] == name:
                    self._add_phase({"run": run, "phase": name}, records)
            elif "phase" in records:
                continue
            self.stored.append(("records", {"run": run, "phase": name}, records))
        for (a, b), at in product(permutations(self._held, 2), product(("best", "last"), repeat=2)):
            for phase in self._held[a]:
                self._add_comparison({"a": a, "b": b, "phase": phase, "at": list(at)})
        for (run, phase), records in found.items():
            if phase in self._held[run] and "epochs" in records:
                first = records["epochs"][0][0]
                self._add_comparison({"a": run, "b": run, "phase": phase, "at": [first, "best"]})
        self._add_details()

    def _as_stored(self, records: Answer, per_decade: int) -> Answer:
        every = [epoch for first, last in records["epochs"] for epoch in range(first, last + 1)]
        epochs = sorted({records["best"], *(every[place] for place in spread(len(every), EPOCHS))})
        columns = [name for name in records["columns"] if self._privacy.metadata or name == "target"][
            :COLUMNS
        ]
        return records | {
            "epochs": [[epoch, epoch] for epoch in epochs],
            "steps": [],
            "per_decade": per_decade,
            "columns": columns,
        }

    def _add_phase(self, where: dict[str, Any], records: Answer) -> None:
        bins = {"per_decade": records["per_decade"]}
        self._ask("distribution", **where, **bins)
        self._ask("data_map", **where)
        self._add_pages("suspects", 5, **where)
        for page in range(CSV_PAGES):
            csv = self._answer("suspects_csv", **where, page=page, censor=self._privacy.table)
            pages = csv.get("pages", 1)
            self.stored.append(
                ("suspects_csv", where | {"page": page}, csv | {"pages": min(pages, CSV_PAGES)})
            )
            if page + 1 == pages:
                break
        if records["trains"]:
            found = self._ask("spikes", **where).get("spikes", [])
            for spike in found[:SPIKES]:
                self._add_pages("step_samples", 1, **where, step=spike["step"])
        for column in records["columns"]:
            self._ask("slice_curves", **where, column=column)
        for epoch, _ in records["epochs"]:
            self._add_pages("samples", 3, **where, epoch=epoch)
            for selection in self._selections(where | {"epoch": epoch}, records):
                self._add_pages("samples", 1, **where, epoch=epoch, **selection)

    def _selections(self, where: dict[str, Any], records: Answer) -> Iterator[dict[str, Any]]:
        """What can be clicked at one epoch: bins, slices, confusion cells and the rows of the mistake tables."""
        bins = {"per_decade": records["per_decade"]}
        yield from ({"bin": name} | bins for name in self._ask("histogram", **where, **bins).get("bins", ()))
        tables = [self._ask("slices", **where, column=column) for column in records["columns"]]
        tables += [self._ask("worst_slices", **where, columns=records["columns"])] if tables else []
        yield from ({"conditions": row["conditions"]} for table in tables for row in table.get("rows", ()))
        if "counts" in (matrix := self._ask("predictions", **where)):
            classes, mistakes = matrix["classes"], self._ask("mistakes", **where)
            cells = {(pair["target"], pair["prediction"]) for pair in mistakes["pairs"]}
            for target, counts in zip(classes, matrix["counts"], strict=True):
                cells.update((target, other) for other, count in zip(classes, counts, strict=False) if count)
                if any(counts[len(classes) :]):
                    yield {"target": target, "others": True}
            yield from ({"target": target, "prediction": other} for target, other in sorted(cells))
            yield from ({"target": row["target"]} for row in mistakes["worst_classes"])

    def _add_comparison(self, pair: dict[str, Any]) -> None:
        result = self._ask("compare", **pair)
        for change in () if "unavailable" in result else ("fixed", "broken"):
            self._add_pages("changes", 3, **pair, change=change)
            for row in result["classes"]:
                self._add_pages("changes", 1, **pair, change=change, target=row["target"])

    def _add_pages(self, route: str, most: int, **parameters: Any) -> None:
        for page in range(most):
            answer = self._ask(route, **parameters, page=page)
            if "unavailable" in answer:
                return
            self.stored[-1][2]["reach"] = most * answer["size"]
            ids = dict.fromkeys(sample["id"] for sample in answer["samples"] if "id" in sample)
            for run in self._held:  # a card shows each run's history of its sample
                self._ids[run, self._board.runs[run].resolve_phase(parameters["phase"])].update(ids)
            if (page + 1) * answer["size"] >= answer["total"]:
                return

    def _add_details(self) -> None:
        for (run, phase), ids in self._ids.items():
            where = {"run": run, "phase": phase}
            answer = self._privacy.answer("details", self._answer("details", **where, ids=list(ids)))
            alike = [
                name
                for name in self._held
                if self._answer("details", **where, ids=[""], like=name).get("samples")
            ]
            self.stored.append(("details", where, answer | {"alike": alike}))


def _limits(held: list[str], having: int) -> list[str]:
    which = f"all runs but {', '.join(held)}" if held else "every run"
    return [
        *[f"The samples of {which}. `--sample-runs` includes more."] * (having > len(held)),
        *[
            f"The samples of all but {EPOCHS} evenly spaced epochs and the best, and of all but {PHASES} phases."
        ]
        * bool(held),
        *["The later pages of each list, and the histories of samples that no list shows."] * bool(held),
        "The detail of long curves, which zooming in does not bring back.",
    ]
