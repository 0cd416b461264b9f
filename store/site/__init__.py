"""A site's tables and pictures."""
