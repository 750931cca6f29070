"""The optimisation loop and the run directory."""
