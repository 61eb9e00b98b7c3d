"""From batches' tensors to per-sample rows, and from rows to the numbers of a step or a pass."""
