"""Symmetries of a Hamiltonian, and projectors onto their sectors."""
