"""Unit cells, the finite lattices that are cut from them, and distances on these."""
