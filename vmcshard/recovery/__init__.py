"""Keeps a steered optimisation on course: it goes back after a jump, and lowers hidden peaks."""
