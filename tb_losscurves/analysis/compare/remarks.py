"""What a reader of a leaderboard should know besides its order."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median, variance

from tb_losscurves.analysis.compare.groups import t_interval

_NAMED_RUNS = 3


def lead_within_spread(
    leaders: Sequence[tuple[str, list[float]]], groups: Sequence[list[float]]
) -> str | None:
    """`leaders` are the first two rows' names and values. `groups` hold seeds' values, which show the spread."""
    spreads = [(variance(values), len(values) - 1) for values in groups if len(values) > 1]
    if len(leaders) < 2 or not spreads:
        return None
    (first, its), (second, theirs) = leaders
    deviation = math.sqrt(median(spread for spread, _ in spreads))
    lead, error = abs(fmean(its) - fmean(theirs)), deviation * math.sqrt(1 / len(its) + 1 / len(theirs))
    if lead > t_interval(0, error, 1 + sum(freedom for _, freedom in spreads))[1]:
        return None
    return (
        f"{first} leads {second} by {lead:.2g}, which is within the spread between seeds (a standard deviation of "
        f"{deviation:.2g})."
    )


def points_set_aside(counts: Mapping[str, tuple[int, int]]) -> str | None:
    """`counts` holds how many of each run's points no longer count, and how many it logged."""
    named = [f"{aside:,} of {total:,} in {name}" for name, (aside, total) in counts.items() if aside]
    if not named:
        return None
    more = f", and some in {len(named) - _NAMED_RUNS:,} more runs" if named[_NAMED_RUNS:] else ""
    return (
        f"Points were set aside ({', '.join(named[:_NAMED_RUNS])}{more}), because a restart or another writer logged "
        "their steps again. `tb-losscurves export --superseded` includes them."
    )
