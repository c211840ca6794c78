"""`compare` and `sweep`: experiments in which the knobs are settings."""
