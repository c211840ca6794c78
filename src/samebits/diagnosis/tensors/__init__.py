"""Measures the difference between tensors, wherever they come from."""
