"""Kernels for NVIDIA GPUs, written in Triton. Importing any of these modules imports Triton."""
