"""Processes, devices and everything that passes between them."""
