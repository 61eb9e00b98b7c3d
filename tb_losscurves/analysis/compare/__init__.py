"""Which run is better: experiments, rankings, groups of seeds, and two runs sample by sample."""
