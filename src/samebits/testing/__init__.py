"""Checks inside a test's own process: `assert_repeats`, baselines, and the pytest plugin."""
