"""From batches to epoch records: tensors, hooks and ranks."""
