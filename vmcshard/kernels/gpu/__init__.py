"""Kernels for NVIDIA GPUs, written in Triton. Importing any of these modules imports Triton.

Whatever they read or write is a tensor of one axis, with at most one entry for each thread, and a
thread keeps further numbers in tuples. For tiles of several axes Triton would choose which thread
holds which entry, and a poor choice makes a kernel several times as slow.
"""
