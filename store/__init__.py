"""SQLite and files: migrations, the durable queue, the audit chain and a site's tables."""
