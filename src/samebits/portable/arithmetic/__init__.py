"""The arithmetic that every device carries out. The order of each sum is set by these numbers alone."""

LANES = 16
"""Term i of a `total` is added to partial sum i mod LANES."""
CHUNK = 4096
"""A longer sum is a sum of the totals of chunks of this length."""
DEPTH = 128
"""A dot product is a running sum of chains of this many fused multiply-adds."""
