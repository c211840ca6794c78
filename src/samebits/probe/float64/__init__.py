"""Checks an op against float64, whichever framework ran it. `docs/numerics.md` gives the reasons."""
