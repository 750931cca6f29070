"""Spin operators: their algebra, their term tables, what they conserve, and sign rules."""
