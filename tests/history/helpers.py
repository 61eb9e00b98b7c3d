"""Small runs for the tests, written by the real logger."""

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from tb_losscurves import LossLogger, load_run


def cross_entropy(logits, targets):
    return -log_softmax(logits, axis=1)[np.arange(len(targets)), targets]


def classified(logits, targets, ids):
    """The arguments of `add_batch` for a classifier."""
    logits, targets = np.asarray(logits, np.float32), np.asarray(targets)
    return {"losses": cross_entropy(logits, targets), "outputs": logits, "targets": targets, "ids": ids}


def log_epochs(folder, epochs, *, flush_every=None, first=None, **options):
    """Log one batch an epoch in the phase "train", and load the run."""
    with LossLogger(folder, figure_every=0, **options) as log:
        for number, batch in enumerate(epochs):
            log.add_batch("train", **batch)
            log.end_epoch(None if first is None else first + number)
            if flush_every and (number + 1) % flush_every == 0:
                log.flush()
    return load_run(log.log_dir)


def random_epochs(samples=40, epochs=6, classes=4, choose=None, name=None, seed=0):
    """`choose(rng)` gives an epoch's samples, and `name(sample)` their ids."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=samples)
    batches = []
    for _ in range(epochs):
        seen = choose(rng) if choose else rng.permutation(samples)
        logits = rng.normal(size=(len(seen), classes)) + 1.5 * np.eye(classes)[labels[seen]]
        batches.append(classified(logits, labels[seen], [name(each) for each in seen] if name else seen))
    return batches


def dynamics_by_pandas(rows):
    """What `dynamics` should give, from the rows of `samples`."""
    right = rows["margin"] > 0
    rows = rows.assign(
        wrong=~right,
        probability=np.exp(-rows["loss"]),
        learned=rows["epoch"].where(right),
        forgot=right.groupby(rows["id"]).shift(fill_value=False) & ~right,
    )
    groups = rows.groupby("id")
    columns = {
        "target": groups["target"].last(),
        "visits": groups.size(),
        "mean_loss": groups["loss"].mean(),
        "loss_std": groups["loss"].std(ddof=0),
        "mean_margin": groups["margin"].mean(),
        "confidence": groups["probability"].mean(),
        "variability": groups["probability"].std(ddof=0),
        "error": groups["wrong"].mean(),
        "first_learned": groups["learned"].min(),
        "forgotten": groups["forgot"].sum(),
        "never_learned": groups["wrong"].all(),
    }
    return pd.DataFrame(columns).reset_index()


def assert_dynamics(actual, expected):
    assert actual["id"].tolist() == expected["id"].tolist()
    for name in expected.columns.drop("id"):
        values = actual[name].to_numpy(float, na_value=np.nan)
        np.testing.assert_allclose(values, expected[name].to_numpy(float), atol=1e-5, err_msg=name)
