"""Kernels for the CPU, compiled by Numba and called from within XLA's programs."""
