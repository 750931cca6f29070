"""Compiled kernels for CPUs. Their C++ source is in `cpp/`."""
