"""Chooses whatever the user leaves open. The tuned numbers stand in `numbers.py`."""
