"""Only what saved models name."""
