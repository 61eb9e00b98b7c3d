"""The tags that a LossLogger writes. A standard tag is `<metric>/<phase>`."""

LOSS = "loss"
TOP1_ERROR = "top1_error"
SAMPLE_LOSS = "sample_loss"
PREDICTIONS = "predictions"
PARTIAL = "partial"
LEARNING_RATE, GRAD_NORM = "lr", "grad_norm"
BY_STEP = "step_"  # before a metric whose points are at training steps
STEP_LOSS = BY_STEP + LOSS
RANK_0_LOSS = STEP_LOSS + "_rank0"  # live points of one rank, until the exact ones come

# A string tensor that holds journal records. Stock TensorBoard shows nothing for it.
JOURNAL_PREFIX = "_losscurves_/"
JOURNAL = JOURNAL_PREFIX + "records"
JOURNAL_1 = JOURNAL_PREFIX + "epoch"  # in format 1
JOURNAL_PLUGIN = "loss_curves_journal"


def tag(metric: str, phase: str) -> str:
    return f"{metric}/{phase}"


def term(name: str) -> str:
    return f"{LOSS}.{name}"


def is_term(metric: str) -> bool:
    return metric.startswith(f"{LOSS}.")
