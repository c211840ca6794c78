"""Starts, watches and stops the user's command, and guards the user's files."""
