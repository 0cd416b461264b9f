"""The PACS side: receive, screen, decode and render."""
