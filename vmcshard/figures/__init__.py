"""Figures of runs, scans, fits and lattices, which are drawn without running a simulation."""
