"""A phase's numbers for an epoch, worked out on the host from all its samples."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tb_losscurves.accumulate.form import Kind
from tb_losscurves.accumulate.share import Share
from tb_losscurves.format.record import Columns, PhaseRecord, take_rows

_NAMED_SAMPLES = 5


class Pairs(NamedTuple):
    """What the prediction figure shows."""

    targets: np.ndarray
    predictions: np.ndarray
    are_classes: bool
    classes: int | None
    are_all: bool
    losses: np.ndarray | None = None


@dataclass(slots=True)
class Outcome:
    record: PhaseRecord
    pairs: Pairs | None
    mistakes: list[str] = field(default_factory=list)  # bad input that only the values could show


def work_out(phase: str, share: Share) -> Outcome | None:
    """None if every sample was ignored."""
    mistakes: list[str] = []
    columns = _without_ignored(phase, share, mistakes)
    losses, weights = columns["loss"], columns.get("weight")
    if not len(losses):
        return None
    if weights is not None and weights.min() == weights.max():
        del columns["weight"]
        weights = None
    kind = Kind.LOSS_ONLY if mistakes else share.form.kind
    if mistakes:
        columns = {name: columns[name] for name in ("id", "loss", "weight") if name in columns}

    with np.errstate(all="ignore"):
        if weights is None:
            loss = float(losses.sum(dtype=np.float64)) / len(losses)
        else:
            loss = float(np.einsum("i,i", losses, weights, dtype=np.float64) / weights.sum(dtype=np.float64))
        pairs = _predict(kind, columns, share)
    if "positions" in columns:
        positions = int(columns["positions"].sum(dtype=np.int64))
        error = int(columns["wrong"].sum(dtype=np.int64)) / positions if positions else None
    elif pairs is not None and pairs.are_classes:
        error = np.count_nonzero(pairs.targets != pairs.predictions) / len(losses)
    else:
        error = None
    if not share.per_sample:
        del columns["loss"]
        columns.pop("weight", None)
    task, classes = (None, None) if mistakes else (share.form.task, share.form.classes)
    record = PhaseRecord(len(losses), loss, error, task, classes, share.partial, columns.get("loss"), columns)
    return Outcome(record, pairs, mistakes)


def describe_non_finite(phase: str, epoch: int, record: PhaseRecord) -> str:
    message = f"The {phase!r} loss of epoch {epoch} is {record.loss}"
    if record.losses is None:
        return f"{message}. Log per-sample losses to see which samples caused it."
    rows = np.flatnonzero(~np.isfinite(record.losses))
    ids, first = record.samples.get("id"), rows[:_NAMED_SAMPLES]
    which = f"positions {first.tolist()}" if ids is None else f"ids {ids.take(first).tolist()}"
    more = " and others" if len(rows) > len(first) else ""
    return f"{message}: {len(rows)} of {record.count} samples have a NaN or infinite loss, at {which}{more}."


def _without_ignored(phase: str, share: Share, mistakes: list[str]) -> Columns:
    columns, form = dict(share.columns), share.form
    stray = columns.pop("stray", None)
    keep = None
    if "weight" in columns:
        keep = columns["weight"] != 0
        if not (columns["weight"] >= 0).all():
            mistakes.append(f"Some {phase!r} weights are negative or NaN. They are the mean's denominators.")
    if form.kind in (Kind.SCORES, Kind.LABELS):
        target, limit = columns["target"], form.classes or 1 << 31
        # Seen as unsigned, negative targets are too large as well.
        if 0 <= share.hints.ignored < limit or target.view(np.uint32).max() >= limit:
            impossible, ignored = target.view(np.uint32) >= limit, target == share.hints.ignored
            ignored |= impossible & (columns["loss"] == 0)
            keep = ~ignored if keep is None else keep & ~ignored
            stray = impossible & keep
    elif form.kind is Kind.BINARY:
        counted = columns["target"] != share.hints.ignored
        keep = counted if keep is None else keep & counted
    if stray is not None and stray.any():
        span = "below 0" if form.classes is None else f"outside 0 to {form.classes - 1}"
        mistakes.append(
            f"{np.count_nonzero(stray)} {phase!r} samples have a target {span}, so the outputs are not their "
            "class scores. Count classes from 0, pass ignore_index= to LossLogger, or leave out the outputs."
        )
    return columns if keep is None or keep.all() else take_rows(columns, np.flatnonzero(keep))


def _predict(kind: Kind, columns: Columns, share: Share) -> Pairs | None:
    """Complete the prediction columns."""
    if kind is Kind.SCORES:
        target, rival, margin = columns["target"], columns["rival"], columns["margin"]
        # A tie goes to the lower class, as in argmax.
        columns["prediction"] = np.where((margin > 0) | ((margin == 0) & (target < rival)), target, rival)
    elif kind is Kind.BINARY:
        _predict_binary(columns, share)
    elif kind is Kind.DENSE_BINARY:
        as_logits, beyond_unit = columns.pop("wrong_as_logits"), columns.pop("beyond_unit")
        logits = beyond_unit.any() if share.hints.from_logits is None else share.hints.from_logits
        columns["wrong"] = as_logits if logits else columns["wrong"]
        assert share.pairs is not None
        share.pairs = share.pairs[0], share.pairs[1] > (0 if logits else 0.5)

    are_classes = kind is not Kind.VALUES
    if "target" in columns and "prediction" in columns:
        return Pairs(
            columns["target"], columns["prediction"], are_classes, share.form.classes, True, columns["loss"]
        )
    if kind is Kind.LOSS_ONLY or share.pairs is None:
        return None
    targets, predictions = share.pairs
    if are_classes:
        targets, predictions = (values[targets >= 0].astype(np.int32) for values in (targets, predictions))
    pairs = Pairs(targets, predictions, are_classes, share.form.classes, share.pairs_are_all)
    return pairs if len(targets) else None


def _predict_binary(columns: Columns, share: Share) -> None:
    score, given = columns.pop("score"), columns["target"]
    logits = share.hints.from_logits
    if logits is None:
        logits = bool(((score < 0) | (score > 1)).any()) or _loss_is_of_logits(columns, score, given)
    logit = score if logits else (np.log(score) - np.log1p(-score)).clip(-100, 100)
    target = (given > 0.5).astype(np.int32)
    prediction = np.where(np.isnan(logit), 1 - target, logit > 0).astype(np.int32)
    columns.update(
        target=target, rival=1 - target, margin=np.where(target, logit, -logit), prediction=prediction
    )


def _loss_is_of_logits(columns: Columns, score: np.ndarray, target: np.ndarray) -> bool:
    """An untrained model's logits can all lie between 0 and 1. Its cross-entropy gives them away."""
    expected = np.logaddexp(0, score) - score * target
    return bool(np.isclose(expected.mean(), columns["loss"].mean(), rtol=2e-3))
