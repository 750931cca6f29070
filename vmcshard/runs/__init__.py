"""Carries out a run: checks the request, holds any trials, optimises, and writes the files."""
