"""Which classes a confusion matrix shows, and its counts. The logger's figure and the tab share them."""

import numpy as np

MOST_CLASSES = 20
_LARGEST_TABLE = 1 << 20


def most_confused(
    targets: np.ndarray, predictions: np.ndarray, losses: np.ndarray | None = None, most: int = MOST_CLASSES
) -> tuple[np.ndarray, int]:
    """The classes of the commonest mistakes, each pair's two side by side, and how many classes occur.

    `losses` decide between mistakes that are equally common.
    """
    present, wrong = np.union1d(targets, predictions), targets != predictions
    meant, said = (np.searchsorted(present, side[wrong]) for side in (targets, predictions))
    pairs, which, counts = np.unique(meant * len(present) + said, return_inverse=True, return_counts=True)
    cost = counts if losses is None else np.bincount(which, losses[wrong], len(pairs))
    worst = pairs[np.lexsort((-cost, -counts))[: most**2]]
    ranked = np.column_stack(np.divmod(worst, max(len(present), 1))).ravel().tolist()
    chosen = dict.fromkeys(ranked + list(range(min(len(present), most))))
    return present[list(chosen)[:most]], len(present)


def count_confusions(targets: np.ndarray, predictions: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A row for each of these classes, with a last column for predictions of any other."""
    low, high, other = int(classes.min()), int(classes.max()), len(classes)
    if high - low > _LARGEST_TABLE:
        order = classes.argsort()
        nearest = [
            order[np.searchsorted(classes, side, sorter=order) % other] for side in (targets, predictions)
        ]
        rows, columns = (
            np.where(classes[places] == side, places, other)
            for places, side in zip(nearest, (targets, predictions), strict=True)
        )
    else:
        # A look-up table is several times quicker than searching. Its two ends stand for every other class.
        table = np.full(high - low + 3, other, np.int16)
        table[classes - low + 1] = np.arange(other)
        rows, columns = (table.take(side - (low - 1), mode="clip") for side in (targets, predictions))
    return np.bincount(rows * (other + 1) + columns, minlength=(other + 1) ** 2).reshape(other + 1, -1)[:-1]
