"""The sources of variation, one to a file. `run` fixes them, and diagnosis turns them into knobs."""
