"""Kernels, intrinsics, threads and the cache."""
