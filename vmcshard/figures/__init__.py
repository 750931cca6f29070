"""Figures, from stored results alone."""
