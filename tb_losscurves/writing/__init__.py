"""A run's session, its thread, and its claim on a folder."""
