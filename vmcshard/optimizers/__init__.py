"""Parameter updates: stochastic reconfiguration and its solvers, or any optax rule."""
