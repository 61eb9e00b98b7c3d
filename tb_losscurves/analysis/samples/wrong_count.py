"""How many labels are wrong: systematically, at random, or as people get them wrong."""

import numpy as np

from tb_losscurves.analysis.samples.transitions import Transitions

# How these were chosen, and how they fare on other data, is in docs/wrong-labels.md.
_HONEST_SHARE = 0.42  # of the rate of honest mistakes, that a sample of middling confidence has
_FIRM, _FLAGS_A_FIRM_REJECTION = -0.5, 3  # a margin, and the most flags for each sample below it
_SUREST = 0.3  # the share of the samples among which even a half-trained model is seldom wrong
_STEEPEST = 20  # the rate of wrong labels, over that among the most confident tenth


def count_wrong_labels(
    margins: np.ndarray, outvoted: np.ndarray, confidence: np.ndarray, transitions: Transitions, classes: int
) -> int:
    samples, systematic = len(margins), transitions.wrong_labels
    scattered = _scattered_errors(margins[outvoted], 1 - transitions.systematic[outvoted], samples, classes)
    plausible = _plausible_errors(outvoted, transitions.systematic, confidence)
    plausible *= np.clip(
        (0.55 - np.mean(margins < 0)) / 0.1, 0, 1
    )  # a model that is mostly wrong is no judge
    # The first two counts are the more exact, and stand wherever they explain most of what the third finds.
    explained = (systematic + scattered) / max(systematic + plausible, 1)
    plausible = min(
        plausible * (1 + plausible / samples), samples / 2
    )  # the more there are, the more get learned
    count = systematic + scattered + max(plausible - scattered, 0) * np.clip((0.6 - explained) / 0.15, 0, 1)
    # A model that learns slowly is wrong for many epochs, but is never sure that a label is.
    return min(round(count), _FLAGS_A_FIRM_REJECTION * int(np.count_nonzero(margins < _FIRM)))


def _plausible_errors(outvoted: np.ndarray, systematic: np.ndarray, confidence: np.ndarray) -> float:
    """How many labels people got wrong. They err most where the model is unsure, so it rejects few of them firmly.

    Their rate rises steadily as confidence falls, so it is about the rate of rejection at the median confidence.
    Honest mistakes are still rare there, and crowd among the least confident samples.
    """
    rejected = outvoted * (1 - systematic)
    low, high, top = np.quantile(confidence, [0.4, 0.6, 0.9], method="nearest")
    middling, overall = rejected[(confidence >= low) & (confidence <= high)].mean(), rejected.mean()
    rate = (middling - _HONEST_SHARE * overall) / (1 - _HONEST_SHARE)
    # A hard task looks much the same, but there the surest tenth errs at no more than about this rate.
    honest = 4 * outvoted.mean() ** 4
    most = min(overall, _STEEPEST * max(rejected[confidence >= top].mean() - honest, 0))
    return float(np.clip(rate, 0, min(most, _extrapolated(rejected, confidence))) * len(rejected))


def _extrapolated(rejected: np.ndarray, confidence: np.ndarray) -> float:
    """The rate of rejection at the median confidence, on the line through the surest samples' rates.

    A model that is still learning makes honest mistakes at the median too, but hardly any among those.
    """
    surest = rejected[np.argsort(-confidence)[: round(_SUREST * len(rejected))]]
    if len(surest) < 2:
        return 0.0
    line = np.polynomial.Polynomial.fit(np.arange(len(surest)), surest, 1)
    return max(float(line(len(rejected) / 2)), 0.0)


def _scattered_errors(margins: np.ndarray, weights: np.ndarray, samples: int, classes: int) -> float:
    """How many labels were changed at random, from the margins of the samples that the model rejects.

    If a share r was, their margins lie near log(r / (1 - r) / (classes - 1)), while honest mistakes lie near
    zero. So the samples past halfway are counted, and the count gives a new r. On clean data it
    dwindles away.
    """
    order = np.argsort(margins)
    margins, beyond = margins[order], np.append(0, np.cumsum(weights[order]))
    count, previous = min(beyond[-1], samples / 2), np.inf
    while 0 < count < previous:
        halfway = np.log(count / (samples - count) / (classes - 1)) / 2
        count, previous = min(count, beyond[np.searchsorted(margins, np.float32(halfway))]), count
    return float(count)
