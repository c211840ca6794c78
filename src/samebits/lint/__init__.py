"""Static rules, and the rewrites that `transfers` shares. Imports neither a framework nor what it reads."""
