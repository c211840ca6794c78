"""`check`: launches one command again and again, until it is known what makes its runs differ."""
