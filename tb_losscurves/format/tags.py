"""The tags that a LossLogger writes. A standard tag is `<metric>/<phase>`."""

LOSS = "loss"
TOP1_ERROR = "top1_error"
SAMPLE_LOSS = "sample_loss"
PREDICTIONS = "predictions"
PARTIAL = "partial"
OF_AN_EPOCH = LOSS, TOP1_ERROR, SAMPLE_LOSS  # the metrics in the event that ends an epoch

# A string tensor that holds the epoch's journal entry. Stock TensorBoard shows nothing for it.
JOURNAL = "_losscurves_/epoch"
JOURNAL_PLUGIN = "loss_curves_journal"


def tag(metric: str, phase: str) -> str:
    return f"{metric}/{phase}"
