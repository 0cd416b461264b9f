"""A site's tables. A released migration never changes: add another."""

from sqlite_utils import Database, Migrations

migrations = Migrations("site")


@migrations(name="001_images_labels_models")
def _images_labels_models(db: Database) -> None:
    db.executescript("""
        CREATE TABLE arrivals (
            name TEXT PRIMARY KEY,
            study_uid TEXT,
            accession TEXT
        );
        CREATE INDEX arrivals_study ON arrivals (study_uid);
        CREATE INDEX arrivals_accession ON arrivals (accession);

        CREATE TABLE patients (
            pseudonym TEXT PRIMARY KEY,
            split TEXT NOT NULL
        );

        CREATE TABLE studies (
            uid TEXT PRIMARY KEY,
            reference TEXT NOT NULL UNIQUE,
            accession TEXT,
            study_date TEXT,
            changed_at TEXT NOT NULL
        );
        CREATE INDEX studies_accession ON studies (accession);

        CREATE TABLE images (
            id INTEGER PRIMARY KEY,
            sop_uid TEXT UNIQUE,
            study_uid TEXT REFERENCES studies,
            patient TEXT REFERENCES patients,
            content_hash TEXT,
            header TEXT,
            reason TEXT,
            picture TEXT,
            voi TEXT,
            render_version INTEGER,
            received_at TEXT NOT NULL
        );
        CREATE INDEX images_study ON images (study_uid, patient, reason);

        CREATE TABLE labels (
            id INTEGER PRIMARY KEY,
            accession TEXT,
            study_uid TEXT,
            density TEXT NOT NULL,
            source TEXT NOT NULL,
            result_available INTEGER NOT NULL,
            recorded_at TEXT NOT NULL
        );
        CREATE INDEX labels_accession ON labels (accession);
        CREATE INDEX labels_study ON labels (study_uid);

        CREATE TABLE results (
            study_uid TEXT NOT NULL REFERENCES studies,
            revision INTEGER NOT NULL,
            status TEXT NOT NULL,
            reason TEXT,
            model_id TEXT,
            format INTEGER NOT NULL,
            body TEXT NOT NULL,
            created_at TEXT NOT NULL,
            PRIMARY KEY (study_uid, revision)
        );

        CREATE TABLE models (
            id TEXT PRIMARY KEY,
            architecture TEXT NOT NULL,
            phantoms INTEGER NOT NULL,
            signed INTEGER NOT NULL,
            job TEXT,
            arrived_at TEXT NOT NULL,
            validation TEXT
        );

        CREATE TABLE promotions (
            id INTEGER PRIMARY KEY,
            model_id TEXT NOT NULL REFERENCES models,
            promoted_at TEXT NOT NULL,
            rolled_back_at TEXT
        );

        CREATE TABLE job_patients (
            job TEXT NOT NULL,
            patient TEXT NOT NULL REFERENCES patients,
            split TEXT NOT NULL,
            PRIMARY KEY (job, patient)
        ) WITHOUT ROWID;

        CREATE TABLE facts (
            name TEXT PRIMARY KEY,
            value TEXT NOT NULL
        );
    """)
