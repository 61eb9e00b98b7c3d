"""Person re-identification on Market-1501. Run it with `python -m examples.market1501 --data DIR`."""
