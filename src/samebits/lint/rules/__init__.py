"""A file for each family of rules. `selection.py` lists them."""
