"""Kernels for CPUs, compiled by Numba. Vectors, tiles and threads change their speed, never their bits."""
