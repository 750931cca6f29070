"""Kernels for NVIDIA GPUs, written in Triton. Importing any of these modules imports Triton.

Every tensor in them has one axis, with one entry for each thread, and a thread keeps further
numbers in tuples. For tiles of several axes Triton would choose which thread holds which entry,
and a poor choice makes a kernel ten times as slow.
"""
