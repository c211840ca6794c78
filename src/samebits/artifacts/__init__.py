"""Turns what a command printed and wrote into fields, which two runs are compared by."""
