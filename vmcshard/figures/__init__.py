"""Figures of runs, scans, fits, M(h) and lattices, which are drawn without a simulation."""
