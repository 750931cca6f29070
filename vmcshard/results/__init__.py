"""Measures a final state, judges the numbers, and hands them to the user as a `Result`."""
