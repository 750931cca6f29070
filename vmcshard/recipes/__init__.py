"""Chooses whatever the user leaves open. The main tuned numbers stand in `numbers.py`."""
