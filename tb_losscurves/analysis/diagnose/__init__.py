"""What went wrong in a run."""
