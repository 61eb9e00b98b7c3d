"""What a tag means, however a tool spells it: `Loss/train`, `train_loss`, `eval/loss`, `valAcc`."""

import re
from functools import lru_cache
from typing import NamedTuple

from tb_losscurves.format.tags import LOSS, TOP1_ERROR

TRAIN, VAL, TEST = "train", "val", "test"
ACCURACY = "accuracy"
EPOCH = "epoch"

_ROLES = {
    **dict.fromkeys(["train", "training", "trn", "tr"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "validate", "validating", "vali", "vld", "dev"], VAL),
    **dict.fromkeys(["eval", "evaluation", "evaluate", "evaluating", "holdout", "heldout"], VAL),
    **dict.fromkeys(["test", "testing", "tst"], TEST),
}
_WORD = re.compile(
    rf"(?i:{'|'.join(_ROLES)})(?=loss|acc|err|mAP)"  # trainloss
    r"|mAP|mIoU|IoU|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+|[^\W_a-zA-Z0-9]+"
)
_SEPARATORS = "/_-.: "

# Words that don't change what is measured. Where two tags claim one name, the lower total takes it.
_FILLER_COSTS = {
    **dict.fromkeys(["epoch", "epochs", "epochwise", "ep"], -2),
    **dict.fromkeys(["per", "by", "on", "vs", "and", "set", "phase", "stream", "curve", "curves"], 0),
    **dict.fromkeys(["data", "scalar", "scalars", "summary", "summaries", "metric", "metrics", "ptl"], 1),
    **dict.fromkeys(["log", "logs", "stats", "monitor", "performance", "results", "charts", "info"], 1),
    **dict.fromkeys(["avg", "average", "mean", "total", "overall", "all", "main", "model"], 1),
    **dict.fromkeys(["step", "steps", "batch", "batches", "minibatch", "iter", "iters", "global"], 4),
    **dict.fromkeys(["iteration", "iterations", "running", "current"], 4),
}
_SYNONYMS = {
    **dict.fromkeys(["losses"], "loss"),
    **dict.fromkeys(["acc", "accu", "accuracies", "accs"], "accuracy"),
    **dict.fromkeys(["err", "errors"], "error"),
}
_METRICS = {
    frozenset(spelling.split()): (metric, cost)
    for metric, cost, spellings in [
        (LOSS, 0, ["loss"]),
        (LOSS, 8, ["cost", "cross entropy", "cross entropy loss", "crossentropy", "xent", "lm loss"]),
        (ACCURACY, 0, ["accuracy", "accuracy top 1", "accuracy 1", "top 1", "prec 1"]),
        (ACCURACY, 1, ["categorical accuracy", "sparse categorical accuracy", "binary accuracy"]),
        (TOP1_ERROR, 0, ["top 1 error", "error 1"]),
    ]
    for spelling in spellings
}


class Meaning(NamedTuple):
    metric: str
    phase: str  # empty where the tag names none
    cost: int  # how far the spelling is from the plainest


@lru_cache(maxsize=2**14)
def words(text: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(text))


def phase_role(name: str) -> str | None:
    """`train`, `val` or `test` for any spelling of these."""
    return _ROLES.get(name.lower())


def without_phase(text: str) -> tuple[str, str]:
    """The text less its last phase word, and that word's role, or the text and ""."""
    for match in reversed(list(_WORD.finditer(text))):
        if role := phase_role(match[0]):
            before, after = text[: match.start()], text[match.end() :]
            if before.endswith(("(", "[")) and after.startswith((")", "]")):
                before, after = before[:-1], after[1:]
            if not after or after[0] == "/":
                return (before.rstrip(_SEPARATORS) + after).lstrip("/"), role
            return before + after.lstrip(_SEPARATORS), role
    return text, ""


@lru_cache(maxsize=2**14)
def meaning(tag: str) -> Meaning:
    """A metric that is not recognised keeps its spelling, less the phase."""
    # People number tags to order TensorBoard's cards, which says nothing of what they measure.
    spelled = words(re.sub(r"(^|/)[0-9]+[._ -]+", r"\1", tag))
    roles = [_ROLES[word] for word in spelled if word in _ROLES]
    rest, phase = without_phase(tag)
    core = [_SYNONYMS.get(word, word) for word in spelled if word not in _ROLES and word not in _FILLER_COSTS]
    cost = sum(_FILLER_COSTS.get(word, 0) for word in spelled) + 3 * len(roles[1:])
    if known := _METRICS.get(frozenset(core)):
        return Meaning(known[0], phase, cost + known[1])
    # TensorFlow 1 numbers a summary whose name an operation has taken.
    if tag.endswith("_1") and (known := _METRICS.get(frozenset(core[:-1]))):
        return Meaning(known[0], phase, cost + known[1] + 8)
    if not rest or len(set(roles)) > 1:
        return Meaning(tag, "", 0)
    return Meaning(rest, phase, 0)


@lru_cache(maxsize=2**14)
def counts_epochs(tag: str) -> bool:
    """Whether the tag's values are epoch numbers, as Lightning's `epoch` and Trainer's `train/epoch` are."""
    spelled = set(words(tag)) - _ROLES.keys() - {"trainer", "progress", "current", "global", "info", "misc"}
    return spelled == {EPOCH}
