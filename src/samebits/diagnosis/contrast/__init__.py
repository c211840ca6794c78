"""What `compare` and `diff` share: pairs the recordings of two set-ups, and judges the gap between them."""
