"""Hamiltonians with known answers, for benchmarks/survey.py."""
