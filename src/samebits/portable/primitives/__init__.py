"""The four things that portable ops do to tensors. Only these reach a device's kernels."""
