"""Reads files by content, and compares two of them. Nothing in a file is ever run."""
