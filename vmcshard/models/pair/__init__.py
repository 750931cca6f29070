"""The pair product: its module, its fast updates, and what the compiled kernels take of it."""
