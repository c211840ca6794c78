"""Compares recordings, searches for what makes them differ, and names it. Knows no framework."""
