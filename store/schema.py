"""The tables of every home. A released migration never changes: add another."""

from sqlite_utils import Database, Migrations

migrations = Migrations("store")


@migrations(name="001_queue_and_audit")
def _queue_and_audit(db: Database) -> None:
    db.executescript("""
        CREATE TABLE queue (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            kind TEXT NOT NULL,
            key TEXT NOT NULL,
            priority INTEGER NOT NULL,
            due_at REAL NOT NULL,
            attempts INTEGER NOT NULL DEFAULT 0,
            UNIQUE (kind, key)
        );
        CREATE INDEX queue_order ON queue (kind, priority, due_at);

        CREATE TABLE audit (
            id INTEGER PRIMARY KEY,
            at TEXT NOT NULL,
            event TEXT NOT NULL,
            details TEXT NOT NULL,
            hash TEXT NOT NULL
        );
        CREATE INDEX audit_event ON audit (event);
    """)


@migrations(name="002_audit_head")
def _audit_head(db: Database) -> None:
    db.executescript("""
        CREATE TABLE audit_head (hash TEXT NOT NULL);
        INSERT INTO audit_head
            VALUES (coalesce((SELECT hash FROM audit ORDER BY id DESC LIMIT 1), ''));
    """)
