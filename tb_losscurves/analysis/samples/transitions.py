"""Which classes are systematically labelled as which others, told apart from classes that only look alike.

Only the pairs that occur are counted, so the cost does not grow with the square of the number of classes.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

# How these were chosen, and how they fare on other data, is in docs/wrong-labels.md.
_RANK_POWER = 3  # a sample counts as its confidence rank within its class, to this power
_ASYMMETRY = 1.5  # honest confusion can be this much commoner one way than the other
_FADING = 0.5  # or leave this share of what it loses among confident samples
_NO_TRUST, _FULL_TRUST = 1, 7  # standard errors by which a pair exceeds honest confusion
_SOME, _MUCH = 0.28, 0.38  # shares of the firm rejections that lie in trusted pairs
_REAL_FROM = 1 / 3  # the trust from which a pair's errors all count as wrong labels


class Transitions(NamedTuple):
    # An entry for each sample, about the pair "belongs to its rival class, but carries its label":
    lift: np.ndarray  # how much likelier that is than a label picked at random, less one
    systematic: np.ndarray  # from 0 to 1, how far `wrong_labels` already covers the sample
    wrong_labels: float  # how many labels the systematic pairs have changed
    prevalence: float  # from 0 to 1, how far such pairs are the main source of wrong labels


def estimate_transitions(
    labels: np.ndarray, rivals: np.ndarray, outvoted: np.ndarray, confidence: np.ndarray, classes: int
) -> Transitions:
    """`outvoted` marks samples that the model puts in their rival class. `confidence` is in its choice.

    A wrong label is as common among a class's most typical samples as among the rest, and often runs one way.
    Honest confusion fades as confidence rises, and runs both ways. A pair of classes is trusted as far as it
    breaks either rule.
    """
    codes, present = pd.factorize(np.concatenate([labels, rivals]))
    labels, rivals, width = codes[: len(labels)], codes[len(labels) :], len(present)
    believed = np.where(outvoted, rivals, labels)
    sizes = np.bincount(believed, minlength=width)
    weights = _ranks_within(believed, sizes, confidence) ** _RANK_POWER
    mass = np.bincount(believed, weights, minlength=width)

    keys = rivals * width + labels
    cells, pairs = pd.factorize(keys[outvoted])
    source, given = np.divmod(pairs, width)
    count, share = np.bincount(cells), weights[outvoted] / mass[rivals[outvoted]]
    rate, error = np.bincount(cells, share), np.sqrt(np.bincount(cells, share**2))
    background = np.average(outvoted, weights=weights) / (classes - 1) + 1e-4 / classes

    lookup = pd.Index(pairs)
    both_ways = _ASYMMETRY * np.append(rate, 0)[lookup.get_indexer(given * width + source)]
    faded = _FADING * np.maximum(count / sizes[source] - rate, 0) + 2 * (background + error)
    excess = (rate - np.minimum(both_ways, faded)) / error
    trust = np.clip((excess - _NO_TRUST) / (_FULL_TRUST - _NO_TRUST), 0, 1)

    # Where trusted pairs explain few of the errors, the noise is mostly random and they may be chance.
    errors = rate * mass[source]
    unexplained = 1 - np.average(trust, weights=errors) if len(pairs) else 1
    firmness = np.bincount(cells, confidence[outvoted] ** 4)
    covered = np.minimum(trust / _REAL_FROM, 1) @ firmness / (firmness.sum() or 1)
    # People's mistakes run a little one way in many pairs. Lifting a few of those would bury the others.
    prevalence = float(np.clip((covered - _SOME) / (_MUCH - _SOME), 0, 1))
    trust = trust * prevalence
    lift = trust * rate / (background * (0.05 + unexplained**4))
    systematic = np.minimum(trust / _REAL_FROM, 1)
    # A barely trained model errs one way too, but without conviction.
    firm_rate = np.bincount(cells, share * (confidence[outvoted] > 0.5))
    wrong_labels = float(np.sum(systematic * firm_rate * sizes[source]))
    own = lookup.get_indexer(keys)
    return Transitions(np.append(lift, 0)[own], np.append(systematic, 0)[own], wrong_labels, prevalence)


def _ranks_within(groups: np.ndarray, sizes: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Each value's rank within its group, in (0, 1]. One sort is faster than pandas' grouped rank."""
    places = np.empty(len(groups))
    places[np.argsort(2.0 * groups + fractions)] = np.arange(1, len(groups) + 1)
    return (places - (np.cumsum(sizes) - sizes)[groups]) / sizes[groups]
