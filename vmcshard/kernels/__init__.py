"""Compiled kernels: those for CPUs, written in C++ in `cpp/`, and those for GPUs in `gpu/`."""
