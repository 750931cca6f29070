"""Declares every setting once. Nothing here imports JAX, so mistakes show at once."""
