"""Runs, comparison, diagnosis and sample history: arrays in, tables out."""
