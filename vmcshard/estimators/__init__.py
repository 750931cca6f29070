"""Local values of operators and their statistics."""
