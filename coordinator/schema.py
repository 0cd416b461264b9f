"""The coordinator's tables. A released migration never changes: add another."""

from sqlite_utils import Database, Migrations

migrations = Migrations("coordinator")


@migrations(name="001_jobs")
def _jobs(db: Database) -> None:
    db.executescript("""
        CREATE TABLE jobs (
            id TEXT PRIMARY KEY,
            job TEXT NOT NULL,
            state TEXT NOT NULL,
            submitted_at TEXT NOT NULL,
            model_id TEXT,
            problem TEXT,
            remedy TEXT
        );

        CREATE TABLE job_notes (
            id INTEGER PRIMARY KEY,
            job_id TEXT NOT NULL REFERENCES jobs,
            at TEXT NOT NULL,
            text TEXT NOT NULL
        );
        CREATE INDEX job_notes_job ON job_notes (job_id);
    """)
