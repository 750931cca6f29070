"""Short trials before a run, which choose its model, its start, its sector and its stages."""
