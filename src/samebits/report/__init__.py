"""One result type, and its views: terminal, JSON and HTML."""
