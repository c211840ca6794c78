"""All that runs inside the user's process. It never imports NumPy or a framework before the user does."""
