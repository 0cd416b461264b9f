"""Reports in HTML that need no other file, and model cards."""
