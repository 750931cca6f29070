"""Checks the problem, turns a complete recipe into a plan, and records that for a resume."""
