BEGIN TRANSACTION;
CREATE TABLE "_sqlite_migrations" (
   "id" INTEGER PRIMARY KEY,
   "migration_set" TEXT,
   "name" TEXT,
   "applied_at" TEXT
);
INSERT INTO "_sqlite_migrations" VALUES(1,'store','001_queue_and_audit','2026-12-25 22:29:51.103393+00:00');
INSERT INTO "_sqlite_migrations" VALUES(2,'enrollment','001_sites_and_tokens','2026-12-25 22:29:51.109199+00:00');
INSERT INTO "_sqlite_migrations" VALUES(3,'coordinator','001_jobs','2026-12-25 22:29:51.110400+00:00');
CREATE TABLE audit (
            id INTEGER PRIMARY KEY,
            at TEXT NOT NULL,
            event TEXT NOT NULL,
            details TEXT NOT NULL,
            hash TEXT NOT NULL
        );
INSERT INTO "audit" VALUES(1,'2026-12-25T22:29:51.112+00:00','site_invited','{"site": "south", "expires_at": "2026-12-26T22:29:51.112+00:00"}','38ce91a708d8a601276a06235ea2e3a0756b1bc4b0af439cc45aa049f4288016');
INSERT INTO "audit" VALUES(2,'2026-12-25T22:29:51.116+00:00','job_submitted','{"job": "0a1aa3ee9bd0", "name": "job"}','ca51de19ad749e4db3aa9e8b12c7cf084fce825b31e78f5d71fbb182758fe172');
CREATE TABLE invitations (
            secret_hash TEXT PRIMARY KEY,
            site TEXT NOT NULL,
            expires_at TEXT NOT NULL,
            used_by TEXT
        );
INSERT INTO "invitations" VALUES('b89b6c01327bfab52aedfa7504a43e75f976af1901225069db269593c618d592','south','2026-12-26T22:29:51.112+00:00',NULL);
CREATE TABLE job_notes (
            id INTEGER PRIMARY KEY,
            job_id TEXT NOT NULL REFERENCES jobs,
            at TEXT NOT NULL,
            text TEXT NOT NULL
        );
CREATE TABLE jobs (
            id TEXT PRIMARY KEY,
            job TEXT NOT NULL,
            state TEXT NOT NULL,
            submitted_at TEXT NOT NULL,
            model_id TEXT,
            problem TEXT,
            remedy TEXT
        );
INSERT INTO "jobs" VALUES('0a1aa3ee9bd0','{"format":1,"name":"job","architecture":"resnet18","stages":3,"weights":"imagenet","seed":0,"ridge":0.4,"rounds":7,"quorum":null,"round_seconds":3600,"recipe":{"name":"breast-crop","version":1,"height":288,"width":160},"fine_tuning":{"epochs":1,"batch_size":16,"learning_rate":0.00002,"weight_decay":0.01,"frozen_stages":1,"augmentation":1.0}}','queued','2026-12-25T22:29:51.116+00:00',NULL,NULL,NULL);
CREATE TABLE queue (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            kind TEXT NOT NULL,
            key TEXT NOT NULL,
            priority INTEGER NOT NULL,
            due_at REAL NOT NULL,
            attempts INTEGER NOT NULL DEFAULT 0,
            UNIQUE (kind, key)
        );
CREATE TABLE sites (
            public_key TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            enrolled_at TEXT NOT NULL,
            revoked_at TEXT,
            seen_at TEXT
        );
CREATE TABLE tokens (
            secret_hash TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            scopes TEXT NOT NULL,
            created_at TEXT NOT NULL,
            expires_at TEXT,
            revoked_at TEXT
        );
CREATE UNIQUE INDEX "idx__sqlite_migrations_migration_set_name"
    ON "_sqlite_migrations" ("migration_set", "name");
CREATE INDEX queue_order ON queue (kind, priority, due_at);
CREATE INDEX audit_event ON audit (event);
CREATE UNIQUE INDEX sites_name ON sites (name) WHERE revoked_at IS NULL;
CREATE UNIQUE INDEX tokens_name ON tokens (name) WHERE revoked_at IS NULL;
CREATE INDEX job_notes_job ON job_notes (job_id);
DELETE FROM "sqlite_sequence";
COMMIT;
