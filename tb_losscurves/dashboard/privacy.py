"""What a report leaves out unless it is asked for: anything of the data set's own."""

from collections import defaultdict
from typing import Any

import pandas as pd

from tb_losscurves.dashboard.plain import Answer

WITHHELD = "This report leaves out the true values. Write it with `--metadata` to include them."
_VALUES = ("target", "prediction", "prediction_a", "prediction_b", "suggested")


class Privacy:
    def __init__(self, previews: bool, metadata: bool) -> None:
        self.previews, self.metadata, self.values = previews, metadata, previews or metadata
        self._numbers: dict[str, int] = defaultdict(lambda: len(self._numbers) + 1)

    def id(self, text: str) -> str:
        """An id that is no number may be a file's name, or a person's."""
        return text if self.metadata or text.lstrip("-").isdecimal() else f"#{self._numbers[text]}"

    def answer(self, route: str, answer: Answer) -> Answer:
        """A copy, since the server's cache holds the original."""
        if route == "predictions" and not self.values and ("samples" in answer or answer.get("of_values")):
            return {"unavailable": WITHHELD}
        if route == "data_map" and "id" in answer:
            return answer | {"id": list(map(self.id, answer["id"]))}
        return answer | (
            {"samples": list(map(self._sample, answer["samples"]))} if "samples" in answer else {}
        )

    def table(self, frame: pd.DataFrame, own_columns: list[str]) -> pd.DataFrame:
        values = [name for name in _VALUES if name in frame and frame[name].dtype.kind != "i"]
        frame = frame.drop(columns=[*own_columns * (not self.metadata), *values * (not self.values)])
        return frame if frame["id"].dtype.kind == "i" else frame.assign(id=frame["id"].map(self.id))

    def left_out(self) -> list[str]:
        omissions = {
            "Pictures and texts of the samples. `--previews` includes them.": self.previews,
            "Metadata, and ids that are text, which are numbered instead. `--metadata` includes them.": self.metadata,
            "A regression's true values and predictions. Either option includes them.": self.values,
        }
        return [text for text, is_included in omissions.items() if not is_included]

    def _sample(self, sample: Answer) -> Answer:
        def is_shown(name: str, value: Any) -> bool:
            if name in _VALUES:  # a class is given as text
                return self.values or (isinstance(value, str) and isinstance(sample.get("target"), str))
            return {"about": self.metadata, "image": self.previews, "text": self.previews}.get(name, True)

        shown = {name: value for name, value in sample.items() if is_shown(name, value)}
        return shown | ({"id": self.id(sample["id"])} if "id" in sample else {})
