import numpy as np

from tests.reading.helpers import quiet_logger

TARGETS = np.arange(300) % 3
IDS = np.arange(300)


def classifier(folder, epochs, targets=TARGETS, ids=IDS, weights=None, **options):
    """`epochs` holds each epoch's losses and predictions. Samples are logged in a shuffled order."""
    rng = np.random.default_rng(len(str(folder)))
    with quiet_logger(folder, **options) as log:
        for losses, predictions in epochs:
            order = rng.permutation(len(targets))
            log.add_batch(
                "val",
                losses[order],
                np.eye(3)[predictions[order]],
                targets[order],
                ids=None if ids is None else ids[order].tolist(),
                weights=None if weights is None else weights[order],
            )
            log.end_epoch()
    return folder


def outcome(seed, error=0.3, loss=1.0):
    rng = np.random.default_rng(seed)
    return rng.exponential(loss, len(TARGETS)), (TARGETS + (rng.random(len(TARGETS)) < error)) % 3
