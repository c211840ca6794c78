"""`samebits transfers`. `simulation/` and `watch/` run in the user's process, the rest in the launcher."""
