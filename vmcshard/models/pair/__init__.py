"""The pair product: its Flax module, its fast updates, and its form for the compiled kernels."""
