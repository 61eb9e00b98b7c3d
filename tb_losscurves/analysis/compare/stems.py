"""A run's name, less whatever only tells it from its repeats: a seed, a fold, a time or a job's number."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping

from tb_losscurves.analysis.run import Run
from tb_losscurves.format.spellings import words
from tb_losscurves.reading.foreign.conventions import FOLD, LAUNCH_STAMP

_SEED = re.compile(r"(?i)[-_/.,]?(?:(seed)[-_=]?|(?<![a-z0-9])s)([0-9]+)")
_REPEAT = re.compile(r"(?i)(?<=.)[-_/.](?:run|rep|repeat)[-_]?[0-9]+$")
_LAUNCH = re.compile(r"(?i)[-_/.]?(?:run|trial|version|exp|train|job)[-_]?[0-9]+$|(?:^|/)[0-9]+$")
_SIBLING = re.compile(r"-[0-9]+$")
_LOW_SEEDS = 8  # `s3` is a seed, and `s16` more likely a patch size
_USUAL_SEEDS = {0, 42}


def is_seed(key: str) -> bool:
    """Or a fold, which repeats a recipe as a seed does."""
    spelled = words(key)
    is_fold = "fold" in spelled and {"n", "num", "k"}.isdisjoint(spelled)
    return is_fold or "seed" in spelled[:1] + spelled[-1:] or spelled[-2:] == ("random", "state")


def stems_of(runs: Mapping[str, Run], are_launches_repeats: bool = False) -> dict[str, str]:
    """`version_2` or a time marks a repeat only where hyperparameters vouch for it, unless told otherwise."""
    numbered = defaultdict(set)
    for name in runs:
        if (last := posixpath.basename(name)).isdecimal():
            numbered[posixpath.dirname(name)].add(int(last))
    # `batch/32` beside `batch/64` are settings.
    seeded = {
        f
        for f, seeds in numbered.items()
        if f and (seeds & _USUAL_SEEDS or max(seeds) - min(seeds) + 1 == len(seeds))
    }
    return {
        name: posixpath.dirname(name)
        if posixpath.dirname(name) in seeded and posixpath.basename(name).isdecimal()
        else _stem(name, runs, are_launches_repeats)
        for name in runs
    }


def _stem(name: str, runs: Mapping[str, Run], are_launches_repeats: bool) -> str:
    hparams = runs[name].hparams
    seeds = [value for key, value in hparams.items() if isinstance(value, int) and is_seed(key)]

    def unless_a_seed(match: re.Match[str]) -> str:
        return "" if match[1] or int(match[2]) < _LOW_SEEDS or int(match[2]) in seeds else match[0]

    stem = _REPEAT.sub("", FOLD.sub("", _SEED.sub(unless_a_seed, name)))
    if hparams or are_launches_repeats:
        # `baseline-2` is a second `baseline`, while `resnet-18` has no `resnet` beside it.
        stem = first if (first := _SIBLING.sub("", stem)) in runs else stem
        stem = _LAUNCH.sub("", LAUNCH_STAMP.sub("", stem))
    if stem == name:
        stem = next((name.removesuffix(str(seed)) for seed in seeds if name.endswith(str(seed))), name)
    return "/".join(filter(None, (part.strip("-_.") for part in stem.split("/"))))
