"""Chooses whatever the user leaves open. Every tuned number stands in `numbers.py`."""
