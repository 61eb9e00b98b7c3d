"""Exchanging and merging the ranks' shares of a pass."""
