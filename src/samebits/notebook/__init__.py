"""Runs a notebook as a command, and lets its cells stand where files do."""
