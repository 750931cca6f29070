"""Markov chains over spin configurations."""
