"""One class for each kind of prediction: how to reduce it to a few numbers a sample, and what to count.

`reduce` runs where the tensors lie, never waits for a device, and returns nothing that shares their memory.
The other methods run on the host. Columns whose names begin with `_` serve the metrics, and are not stored.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tb_losscurves.accumulate import arrays
from tb_losscurves.accumulate.arrays import Array, as_float, cast, namespace, row_counts, row_sums
from tb_losscurves.accumulate.metrics import BY_CLASS, OF_VALUES, Statistics
from tb_losscurves.accumulate.shapes import Batch, Hints, size
from tb_losscurves.format.record import Columns

MAX_KEPT_OUTPUTS = 6
MAX_DENSE_CLASSES = 4096  # for the metrics that count each class in each sample


class Predictions(NamedTuple):
    columns: Columns
    counted: Array = None  # which positions are not ignored
    pairs: tuple[Array, Array] | None = None  # flat targets and predictions, too many to keep


@dataclass(frozen=True)
class Task:
    """A loss without predictions."""

    hints: Hints
    name: str | None = None
    classes: int | None = None
    class_dim: int | None = None  # None where the outputs are already classes
    soft: bool = False  # the targets have a class dimension too

    description: ClassVar[str] = "no predictions"
    is_elementwise: ClassVar[bool] = False  # reducing it makes arrays as large as the outputs

    def reduce(self, batch: Batch) -> Predictions:
        targets = batch.targets
        if targets is None or arrays.is_float(targets) or self.name == "regression":
            return Predictions({})
        return Predictions({}, cast(targets, "int64") != self.hints.ignored)

    def ignored_rows(self, columns: Columns, losses: np.ndarray) -> np.ndarray | None:
        return None

    def shows_logits(self, columns: Columns) -> bool:
        """Whether binary scores are logits and not probabilities, which only their values can show."""
        return False

    def predict(self, columns: Columns, are_logits: bool) -> Statistics:
        """Complete the prediction columns, and count what the metrics need."""
        return {}

    def wants(self, metrics: Any) -> bool:
        return not self.hints.metrics.isdisjoint(metrics)


class Labels(Task):
    """Predicted classes against classes."""

    description = "labels"

    def reduce(self, batch: Batch) -> Predictions:
        target, prediction = (cast(a.reshape(-1), "int32", copy=True) for a in (batch.targets, batch.outputs))
        return Predictions({"target": target, "prediction": prediction})

    def ignored_rows(self, columns: Columns, losses: np.ndarray) -> np.ndarray | None:
        target, limit = columns["target"], self.classes or 1 << 31
        # Seen as unsigned, negative targets are too large as well.
        if not 0 <= self.hints.ignored < limit and target.view(np.uint32).max() < limit:
            return None
        impossible = target.view(np.uint32) >= limit
        ignored = (target == self.hints.ignored) | (impossible & (losses == 0))
        columns["_stray"] = impossible & ~ignored
        return ignored

    def predict(self, columns: Columns, are_logits: bool) -> Statistics:
        target, prediction = columns["target"], columns["prediction"]
        is_right = target == prediction
        counts: Statistics = {"errors": np.array([len(target) - np.count_nonzero(is_right), len(target)])}
        if self.wants(BY_CLASS):
            parts = target[is_right], target, prediction[prediction >= 0]
            classes = 1 + max(target.max(), prediction.max())
            counts["classes"] = np.stack([np.bincount(part, minlength=classes) for part in parts])
        return counts


class Scores(Labels):
    """A score for each class, against one class a sample."""

    description = "scores"

    def reduce(self, batch: Batch) -> Predictions:
        scores = batch.outputs if arrays.is_float(batch.outputs) else as_float(batch.outputs)
        target = as_float(batch.targets).argmax(1) if self.soft else cast(batch.targets.reshape(-1), "int64")
        columns = {"_scores": as_float(scores, copy=True)} if "auc" in self.hints.metrics else {}
        possible = target % scores.shape[1]  # ignored and impossible targets are sorted out on the host
        if "top5_error" in self.hints.metrics:
            columns["_beyond_five"] = row_counts(~(scores <= arrays.pick(scores, possible[:, None], 1))) >= 5
        rival, margin = arrays.strongest_rivals(scores, possible)
        columns.update(
            target=cast(target, "int32"), rival=cast(rival, "int32"), margin=cast(margin, "float32")
        )
        return Predictions(columns)

    def predict(self, columns: Columns, are_logits: bool) -> Statistics:
        target, rival, margin = columns["target"], columns["rival"], columns["margin"]
        # A tie goes to the lower class, as in argmax.
        columns["prediction"] = np.where((margin > 0) | ((margin == 0) & (target < rival)), target, rival)
        counts = super().predict(columns, are_logits)
        if "_beyond_five" in columns:
            counts["top5"] = np.array([columns["_beyond_five"].sum(), len(target)])
        if (scores := columns.get("_scores")) is not None:
            if not (scores.min() >= 0 and np.allclose(scores.sum(1), 1, atol=0.02)):
                scores = scores - np.logaddexp.reduce(scores, 1, np.float64, keepdims=True)
            counts["ranked"] = [(scores, target[:, None] == np.arange(scores.shape[1]))]
        return counts


class Binary(Labels):
    """One score a sample."""

    description = "binary scores"

    def reduce(self, batch: Batch) -> Predictions:
        target, score = (cast(a.reshape(-1), "float32", copy=True) for a in (batch.targets, batch.outputs))
        return Predictions({"target": target, "_score": score})

    def ignored_rows(self, columns: Columns, losses: np.ndarray) -> np.ndarray | None:
        return columns["target"] == self.hints.ignored

    def shows_logits(self, columns: Columns) -> bool:
        score, target = columns["_score"], columns["target"]
        if ((score < 0) | (score > 1)).any():
            return True
        # An untrained model's logits can all lie between 0 and 1. Its cross-entropy gives them away.
        expected = np.logaddexp(0, score) - score * target
        return bool(np.isclose(expected.mean(), columns["loss"].mean(), rtol=2e-3))

    def predict(self, columns: Columns, are_logits: bool) -> Statistics:
        score, target = columns["_score"], (columns["target"] > 0.5).astype(np.int32)
        logit = score if are_logits else (np.log(score) - np.log1p(-score)).clip(-100, 100)
        prediction = np.where(np.isnan(logit), 1 - target, logit > 0).astype(np.int32)
        columns.update(
            target=target, rival=1 - target, margin=np.where(target, logit, -logit), prediction=prediction
        )
        counts = super().predict(columns, are_logits)
        if "auc" in self.hints.metrics:
            counts["ranked"] = [(score[:, None], target[:, None] == 1)]
        return counts


class Values(Task):
    """Regression, or a task that was not told."""

    description = "values"
    is_elementwise = True

    def reduce(self, batch: Batch) -> Predictions:
        rows, dtype = len(batch.outputs), arrays.float_name(batch.outputs)
        width = size(batch.outputs) // rows
        if width <= MAX_KEPT_OUTPUTS:
            shape = (rows,) if width == 1 else (rows, width)
            target, prediction = (cast(a.reshape(shape), dtype, True) for a in (batch.targets, batch.outputs))
            return Predictions({"target": target, "prediction": prediction})
        targets, outputs, columns = batch.targets.reshape(-1), batch.outputs.reshape(-1), {}
        if self.wants(OF_VALUES):
            sums = [
                row_sums(part.reshape(rows, -1), widest=True)
                for part in _moments(as_float(targets), as_float(outputs))
            ]
            columns["_moments"] = namespace(targets).stack(sums, 1)
        return Predictions(columns, pairs=(targets, outputs))

    def predict(self, columns: Columns, are_logits: bool) -> Statistics:
        if "_moments" in columns:  # wide outputs are pooled into one
            return {"moments": columns["_moments"].sum(0)[:, None]}
        if not self.wants(OF_VALUES) or "target" not in columns:
            return {}
        rows = len(columns["target"])
        both = (columns[name].reshape(rows, -1).astype(np.float64) for name in ("target", "prediction"))
        return {"moments": np.stack([part.sum(0) for part in _moments(*both)])}


def _moments(targets: Array, outputs: Array) -> Any:
    """In the order that the metrics expect, and one at a time, since they can be large."""
    yield namespace(targets).ones_like(targets)
    yield abs(outputs - targets)
    yield (outputs - targets) ** 2
    yield targets
    yield targets**2


class DenseClasses(Task):
    """A class for each token or pixel."""

    description = "dense classes"

    def reduce(self, batch: Batch) -> Predictions:
        rows, xp, dim = len(batch.outputs), namespace(batch.outputs), self.class_dim or 0
        target = cast(arrays.argmax(batch.targets, dim) if self.soft else batch.targets, "int64")
        prediction = batch.outputs if not dim else arrays.argmax(batch.outputs, dim)
        target, prediction = target.reshape(rows, -1), prediction.reshape(rows, -1)
        wanted = target != self.hints.ignored
        counted = wanted & (target >= 0)
        if self.classes is not None:
            counted &= target < self.classes
        is_wrong = (prediction != target) & counted
        columns = {"wrong": row_counts(is_wrong), "positions": row_counts(counted)}
        if size(batch.losses) == size(target):
            # A criterion gives zero where it ignores a target, such as 255 in a mask. Any other is a mistake.
            columns["_stray"] = (wanted & ~counted & (batch.losses.reshape(rows, -1) != 0)).any(1)
        if self.wants(BY_CLASS) and (classes := self.classes or 256) <= MAX_DENSE_CLASSES:
            parts = (target, counted & ~is_wrong), (target, counted), (prediction, counted)
            columns["_classes"] = xp.stack([arrays.class_counts(*part, classes) for part in parts], 1)
        if "top5_error" in self.hints.metrics and self.classes and dim:
            shape = [1 if place == dim else length for place, length in enumerate(batch.outputs.shape)]
            own = arrays.pick(batch.outputs, (target % self.classes).reshape(shape), dim)
            ahead = (~(batch.outputs <= own)).sum(dim).reshape(rows, -1)
            columns["_beyond_five"] = row_counts((ahead >= 5) & counted)
        return Predictions(
            columns, counted, (xp.where(counted, target, -1).reshape(-1), prediction.reshape(-1))
        )

    def predict(self, columns: Columns, are_logits: bool) -> Statistics:
        wrong, positions = (columns[name].sum(dtype=np.int64) for name in ("wrong", "positions"))
        counts: Statistics = {"errors": np.array([wrong, positions])}
        if "_classes" in columns:
            counts["classes"] = columns["_classes"].sum(0, dtype=np.int64)
        if "_beyond_five" in columns:
            counts["top5"] = np.array([columns["_beyond_five"].sum(dtype=np.int64), positions])
        return counts


class DenseBinary(Task):
    """Several yes-or-no targets a sample. Unless told, scores are counted both as logits and as probabilities."""

    description = "dense binary scores"
    is_elementwise = True

    def reduce(self, batch: Batch) -> Predictions:
        rows, xp, told = len(batch.outputs), namespace(batch.outputs), self.hints.from_logits
        scores, targets = batch.outputs.reshape(rows, -1), as_float(batch.targets.reshape(rows, -1))
        counted, positive = targets != self.hints.ignored, targets > 0.5
        if batch.weights is not None and size(batch.weights) == size(targets):
            counted &= batch.weights.reshape(rows, -1) != 0
        labels = cast(positive, "int8")
        labels = labels if arrays.surely_all(counted) else xp.where(counted, labels, -1)
        columns = {"positions": row_counts(counted)}
        if told is None:
            columns["_beyond_unit"] = row_counts((scores < 0) | (scores > 1))
        for are_logits in (False, True) if told is None else (told,):
            said_yes = scores > (0 if are_logits else 0.5)
            columns[f"_wrong_{are_logits}"] = row_counts((said_yes != positive) & counted)
            if self.wants(BY_CLASS):
                channels = 1 if batch.outputs.ndim == 3 else batch.outputs.shape[1]  # [B, H, W] is one mask
                parts = (said_yes & positive, positive, said_yes)
                sums = [(part & counted).reshape(rows, channels, -1).sum(2) for part in parts]
                columns[f"_labels_{are_logits}"] = xp.stack(sums, 1)
        if "auc" in self.hints.metrics and batch.outputs.ndim == 2:
            columns["_scores"], columns["_labels"] = as_float(scores, copy=True), labels
        return Predictions(columns, counted, (labels.reshape(-1), scores.reshape(-1)))

    def shows_logits(self, columns: Columns) -> bool:
        return bool(columns["_beyond_unit"].any())

    def predict(self, columns: Columns, are_logits: bool) -> Statistics:
        columns["wrong"] = columns[f"_wrong_{are_logits}"]
        sums = [columns[name].sum(dtype=np.int64) for name in ("wrong", "positions")]
        counts: Statistics = {"errors": np.array(sums)}
        if (by_label := columns.get(f"_labels_{are_logits}")) is not None:
            counts["labels"] = by_label.sum(0, dtype=np.int64)
        if "_scores" in columns:
            counts["ranked"] = [(columns["_scores"], columns["_labels"])]
        return counts
