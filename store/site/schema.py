"""A site's tables. A released migration never changes: add another."""

from sqlite_utils import Database, Migrations

from birads.name_search import search_terms
from store.site import schema_010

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


@migrations(name="002_outbox_backfill")
def _outbox_backfill(db: Database) -> None:
    db.executescript("""
        ALTER TABLE arrivals ADD COLUMN sop_uid TEXT;
        ALTER TABLE arrivals ADD COLUMN sender TEXT;
        ALTER TABLE arrivals ADD COLUMN fetched INTEGER NOT NULL DEFAULT 0;

        ALTER TABLE images ADD COLUMN likeness TEXT;
        ALTER TABLE images ADD COLUMN sender TEXT;
        ALTER TABLE images ADD COLUMN syntax TEXT;
        ALTER TABLE images ADD COLUMN bytes INTEGER;
        ALTER TABLE images ADD COLUMN version INTEGER NOT NULL DEFAULT 1;
        CREATE INDEX images_reason ON images (reason) WHERE reason NOT NULL;

        CREATE TABLE retired_images (
            sop_uid TEXT NOT NULL,
            patient TEXT NOT NULL,
            PRIMARY KEY (sop_uid, patient)
        ) WITHOUT ROWID;

        ALTER TABLE results ADD COLUMN patient TEXT;

        CREATE TABLE growth (
            day TEXT PRIMARY KEY,
            bytes INTEGER NOT NULL
        );

        CREATE TABLE identities (
            study_uid TEXT NOT NULL,
            patient TEXT NOT NULL,
            body TEXT NOT NULL,
            kept_at TEXT NOT NULL,
            PRIMARY KEY (study_uid, patient)
        );

        CREATE TABLE outbox (
            id INTEGER PRIMARY KEY,
            study_uid TEXT NOT NULL,
            revision INTEGER NOT NULL,
            patient TEXT,
            gist TEXT NOT NULL,
            kind TEXT NOT NULL,
            sop_class TEXT NOT NULL,
            series_uid TEXT NOT NULL,
            sop_uid TEXT NOT NULL,
            state TEXT NOT NULL,
            note TEXT,
            created_at TEXT NOT NULL,
            changed_at TEXT NOT NULL,
            FOREIGN KEY (study_uid, revision) REFERENCES results
        );
        CREATE INDEX outbox_study ON outbox (study_uid);
        CREATE INDEX outbox_state ON outbox (state);

        CREATE TABLE backfills (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            request TEXT NOT NULL,
            state TEXT NOT NULL,
            note TEXT,
            largest_answer INTEGER NOT NULL DEFAULT 0,
            created_at TEXT NOT NULL
        );

        CREATE TABLE backfill_queries (
            id INTEGER PRIMARY KEY,
            backfill INTEGER NOT NULL REFERENCES backfills ON DELETE CASCADE,
            query TEXT NOT NULL,
            state TEXT NOT NULL
        );
        CREATE INDEX backfill_queries_state ON backfill_queries (backfill, state);

        CREATE TABLE backfill_studies (
            backfill INTEGER NOT NULL REFERENCES backfills ON DELETE CASCADE,
            uid TEXT NOT NULL,
            accession TEXT,
            study_date TEXT,
            state TEXT NOT NULL,
            attempts INTEGER NOT NULL DEFAULT 0,
            note TEXT,
            PRIMARY KEY (backfill, uid)
        );
        CREATE INDEX backfill_studies_order
            ON backfill_studies (backfill, state, attempts, study_date DESC);
    """)


@migrations(name="003_labels_merges")
def _labels_merges(db: Database) -> None:
    # match_key is birads.label.accession_key.
    match_key = """match_key TEXT AS (CASE
        WHEN length(accession) != length(CAST(accession AS BLOB)) THEN accession
        WHEN accession GLOB '*[^0-9]*' THEN upper(accession)
        ELSE ltrim(accession, '0') END)"""
    db.executescript(f"""
        ALTER TABLE studies ADD COLUMN {match_key};
        ALTER TABLE studies ADD COLUMN shown_at TEXT;
        ALTER TABLE studies ADD COLUMN age INTEGER;
        CREATE INDEX studies_match ON studies (match_key);
        CREATE INDEX studies_age ON studies (age) WHERE age NOT NULL;
        UPDATE studies SET shown_at = (
            SELECT min(changed_at) FROM outbox
            WHERE study_uid = uid AND state IN ('sending', 'sent', 'unconfirmed')
        );

        ALTER TABLE labels RENAME TO earlier_labels;
        DROP INDEX labels_accession;
        DROP INDEX labels_study;
        CREATE TABLE labels (
            id INTEGER PRIMARY KEY,
            density TEXT,
            source TEXT NOT NULL,
            accession TEXT,
            study_uid TEXT,
            loose INTEGER NOT NULL DEFAULT 0,
            edition INTEGER,
            race TEXT,
            status TEXT,
            patient TEXT,
            changed_at TEXT,
            sent_at TEXT,
            influenced INTEGER NOT NULL,
            recorded_at TEXT NOT NULL,
            import INTEGER,
            {match_key}
        );
        INSERT INTO labels (id, density, source, accession, study_uid, influenced, recorded_at)
            SELECT id, density, source, accession, study_uid, result_available, recorded_at
            FROM earlier_labels;
        DROP TABLE earlier_labels;
        CREATE INDEX labels_match ON labels (match_key);
        CREATE INDEX labels_study ON labels (study_uid) WHERE study_uid NOT NULL;
        CREATE INDEX labels_import ON labels (import) WHERE import NOT NULL;
        CREATE INDEX labels_reports ON labels (id) WHERE patient NOT NULL;
        CREATE INDEX labels_race ON labels (id) WHERE race NOT NULL;

        CREATE TABLE unfinished_imports (id INTEGER PRIMARY KEY AUTOINCREMENT);

        CREATE TABLE message_counts (
            outcome TEXT PRIMARY KEY,
            count INTEGER NOT NULL,
            last_at TEXT NOT NULL
        );

        CREATE INDEX images_patient ON images (patient);
        CREATE INDEX job_patients_patient ON job_patients (patient);
        CREATE TABLE issuers (name TEXT PRIMARY KEY) WITHOUT ROWID;
        CREATE TABLE merges (
            retired TEXT NOT NULL,
            survivor TEXT NOT NULL,
            source TEXT NOT NULL,
            merged_at TEXT NOT NULL,
            PRIMARY KEY (retired, survivor)
        );
        CREATE INDEX merges_survivor ON merges (survivor);
        CREATE TABLE aliases (
            patient TEXT PRIMARY KEY,
            person TEXT NOT NULL
        ) WITHOUT ROWID;
        CREATE INDEX aliases_person ON aliases (person);
    """)


@migrations(name="004_frozen_cohorts")
def _frozen_cohorts(db: Database) -> None:
    db.executescript("""
        CREATE TABLE frozen_cohorts (
            name TEXT NOT NULL,
            split TEXT NOT NULL,
            study_uid TEXT NOT NULL,
            picture TEXT NOT NULL,
            density TEXT NOT NULL,
            PRIMARY KEY (name, split, study_uid, picture)
        ) WITHOUT ROWID;
    """)


@migrations(name="005_shadows_and_trials")
def _shadows_and_trials(db: Database) -> None:
    db.executescript("""
        ALTER TABLE models ADD COLUMN parent TEXT;
        CREATE TABLE trials (
            model_id TEXT NOT NULL REFERENCES models,
            host TEXT NOT NULL,
            backend TEXT NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (model_id, backend)
        );
        CREATE TABLE shadows (
            id INTEGER PRIMARY KEY,
            model_id TEXT NOT NULL REFERENCES models,
            started_at TEXT NOT NULL,
            ended_at TEXT
        );
        CREATE TABLE shadow_results (
            model_id TEXT NOT NULL REFERENCES models,
            study_uid TEXT NOT NULL REFERENCES studies,
            density TEXT,
            served TEXT,
            scored_at TEXT NOT NULL,
            PRIMARY KEY (model_id, study_uid)
        ) WITHOUT ROWID;
    """)


@migrations(name="006_policy_withdrawals_monitor")
def _policy_withdrawals_monitor(db: Database) -> None:
    # A site that already takes part goes on doing so: the row without a policy accepts any.
    db.executescript("""
        CREATE TABLE acceptances (
            id INTEGER PRIMARY KEY,
            policy TEXT,
            accepted_by TEXT NOT NULL,
            accepted_at TEXT NOT NULL,
            withdrawn_at TEXT
        );
        INSERT INTO acceptances (accepted_by, accepted_at)
            SELECT 'enrolment', at FROM audit WHERE event = 'enrolled' ORDER BY id LIMIT 1;
        INSERT INTO facts SELECT 'last_pushed', json_quote(received_at) FROM images
            WHERE sender NOT NULL ORDER BY id DESC LIMIT 1;
        CREATE TABLE job_requests (
            hash TEXT PRIMARY KEY,
            job TEXT NOT NULL,
            asked_at TEXT NOT NULL,
            decision TEXT,
            decided_by TEXT,
            decided_at TEXT,
            refusal TEXT
        );
        CREATE TABLE disclosed_cohorts (
            digest TEXT PRIMARY KEY,
            split TEXT NOT NULL,
            patients INTEGER NOT NULL,
            members BLOB NOT NULL
        );
        CREATE TABLE disclosing_jobs (
            job TEXT NOT NULL,
            digest TEXT NOT NULL REFERENCES disclosed_cohorts,
            PRIMARY KEY (job, digest)
        ) WITHOUT ROWID;
        CREATE TABLE withdrawals (
            kind TEXT NOT NULL,
            token TEXT NOT NULL,
            PRIMARY KEY (kind, token)
        ) WITHOUT ROWID;
        CREATE TABLE applied_wishes (id TEXT PRIMARY KEY) WITHOUT ROWID;
        CREATE TABLE damaged_pictures (picture TEXT PRIMARY KEY) WITHOUT ROWID;
        CREATE TABLE observations (
            id INTEGER PRIMARY KEY,
            study_uid TEXT NOT NULL UNIQUE REFERENCES studies,
            device TEXT NOT NULL,
            software TEXT NOT NULL,
            validates INTEGER NOT NULL,
            grade INTEGER,
            signature BLOB,
            seen_at TEXT NOT NULL
        );
        CREATE INDEX observations_device ON observations (device, validates);
        CREATE INDEX observations_software ON observations (device, software, validates);
        ALTER TABLE studies ADD COLUMN day TEXT AS (CASE
            WHEN study_date GLOB '[12][0-9][0-9][0-9][01][0-9][0-3][0-9]' THEN study_date
            ELSE replace(substr(changed_at, 1, 10), '-', '') END);
        CREATE INDEX studies_day ON studies (day, changed_at);
        ALTER TABLE identities ADD COLUMN name TEXT COLLATE NOCASE
            AS (json_extract(body, '$.attributes.PatientName'));
        CREATE INDEX identities_name ON identities (name);
        CREATE INDEX labels_patient ON labels (patient) WHERE patient NOT NULL;
        CREATE INDEX studies_changed ON studies (changed_at);
        CREATE INDEX identities_patient ON identities (patient);
        CREATE INDEX shadow_results_study ON shadow_results (study_uid);
        CREATE INDEX frozen_cohorts_study ON frozen_cohorts (study_uid);
    """)


@migrations(name="007_patient_matching")
def _patient_matching(db: Database) -> None:
    db.executescript("""
        ALTER TABLE images ADD COLUMN evidence TEXT;
        ALTER TABLE labels ADD COLUMN evidence TEXT;
        DROP INDEX labels_reports;
        CREATE INDEX labels_identified ON labels (source, id) WHERE patient NOT NULL;

        CREATE TABLE accessions (
            study_uid TEXT NOT NULL REFERENCES studies ON DELETE CASCADE,
            accession TEXT NOT NULL,
            match_key TEXT AS (CASE
                WHEN length(accession) != length(CAST(accession AS BLOB)) THEN accession
                WHEN accession GLOB '*[^0-9]*' THEN upper(accession)
                ELSE ltrim(accession, '0') END),
            PRIMARY KEY (study_uid, accession)
        );
        CREATE INDEX accessions_number ON accessions (accession);
        CREATE INDEX accessions_match ON accessions (match_key);
        INSERT INTO accessions
            SELECT uid, accession FROM studies WHERE accession NOT NULL
            UNION SELECT study_uid, json_extract(header, '$.accession_number') AS number FROM images
            WHERE study_uid NOT NULL AND number NOT NULL AND reason IS NOT 'own_result';
        DROP INDEX studies_accession;
        DROP INDEX studies_match;

        ALTER TABLE outbox ADD COLUMN accession TEXT;
        UPDATE outbox SET accession = (
            SELECT json_extract(body, '$.accession_number') FROM results
            WHERE study_uid = outbox.study_uid AND revision = outbox.revision
        ) WHERE kind = 'hl7';
        CREATE INDEX outbox_accession ON outbox (accession) WHERE accession NOT NULL;
        CREATE INDEX outbox_withdrawals ON outbox (state) WHERE gist = 'withdrawal';

        CREATE TABLE emptied_studies (
            study_uid TEXT PRIMARY KEY REFERENCES studies ON DELETE CASCADE
        ) WITHOUT ROWID;
        CREATE TABLE restored_studies (
            study_uid TEXT PRIMARY KEY REFERENCES studies ON DELETE CASCADE
        ) WITHOUT ROWID;
        CREATE TABLE restored_arrivals (
            name TEXT PRIMARY KEY REFERENCES arrivals ON DELETE CASCADE
        ) WITHOUT ROWID;
        INSERT INTO facts SELECT 'placeholders_due', 'true' FROM patients LIMIT 1;
    """)


@migrations(name="008_unread_reports")
def _unread_reports(db: Database) -> None:
    db.executescript("""
        CREATE TABLE unknown_statuses (
            status TEXT PRIMARY KEY,
            count INTEGER NOT NULL,
            last_at TEXT NOT NULL
        );
        CREATE TABLE unread_sentences (
            token TEXT PRIMARY KEY,
            reason TEXT NOT NULL,
            reports INTEGER NOT NULL,
            patient_buckets TEXT NOT NULL,
            text TEXT,
            last_at TEXT NOT NULL
        );
        CREATE INDEX unread_sentences_age ON unread_sentences (last_at);
    """)


@migrations(name="009_hold_reasons")
def _hold_reasons(db: Database) -> None:
    # Earlier releases stored the reason as a sentence, in the note. Any other note stays a note.
    sentences = {
        "switched_off": [
            "The site has switched this off. See results.pacs.",
            "The site has switched this off. See results.pacs and results.ris.",
        ],
        "no_promoted_model": ["No promoted model stands behind this result."],
        "study_too_old": ["The study is older than dicom.old_after_days."],
        "no_single_patient": ["The study does not name exactly one patient."],
        "withheld": ["The result is withheld. See labels.withhold_share."],
        "no_mammogram": ["The study holds no mammogram."],
        "no_identity": ["The patient's name and ID are not kept. Send the study again."],
        "no_accession": ["The study has no accession number, so the RIS could not file a result."],
        "study_restored": [
            "The study came from a backup, and PACS may have corrected it since. Send it again."
        ],
        "due_at_backup": [
            "It came from a backup, and PACS may have corrected the study since. Send it again."
        ],
    }
    db.execute("ALTER TABLE outbox ADD COLUMN hold_reason TEXT")
    for code, notes in sentences.items():
        for note in notes:
            db.execute(
                "UPDATE outbox SET hold_reason = ?, note = NULL WHERE note = ?", [code, note]
            )


@migrations(name="010_counts_and_summaries")
def _counts_and_summaries(db: Database) -> None:
    schema_010.migrate(db)


@migrations(name="011_erasure_indexes")
def _erasure_indexes(db: Database) -> None:
    db.executescript("""
        CREATE INDEX results_patient ON results (patient) WHERE patient NOT NULL;
        CREATE INDEX outbox_patient ON outbox (patient) WHERE patient NOT NULL;
        CREATE INDEX retired_images_patient ON retired_images (patient);
        CREATE INDEX images_picture ON images (picture);
        CREATE INDEX labels_recorded ON labels (recorded_at);
        CREATE INDEX backfill_queries_accession
            ON backfill_queries (json_extract(query, '$.accession'));
    """)


@migrations(name="012_releases")
def _releases(db: Database) -> None:
    db.executescript("""
        CREATE TABLE releases (
            model TEXT PRIMARY KEY,
            name TEXT,
            notes TEXT NOT NULL,
            released_at TEXT NOT NULL
        );

        CREATE TABLE recalls (
            model TEXT PRIMARY KEY,
            name TEXT,
            reason TEXT NOT NULL,
            recalled_at TEXT NOT NULL
        );
    """)


@migrations(name="013_change_log")
def _change_log(db: Database) -> None:
    mark = "UPDATE change_log SET marks = marks + 1 WHERE study_uid"
    # changed_studies is told of all that label matching reads, and so of images and merges too.
    db.executescript(f"""
        CREATE TABLE change_log (
            id INTEGER PRIMARY KEY,
            reference TEXT NOT NULL,
            study_uid TEXT UNIQUE,
            position INTEGER UNIQUE,
            digest TEXT,
            withholding_draw REAL,
            marks INTEGER NOT NULL DEFAULT 1,
            checked INTEGER NOT NULL DEFAULT 0
        );
        CREATE INDEX change_log_unchecked ON change_log (id) WHERE marks > checked;
        CREATE INDEX change_log_withheld ON change_log (withholding_draw)
            WHERE withholding_draw NOT NULL;
        INSERT INTO change_log (reference, study_uid)
            SELECT reference, uid FROM studies ORDER BY rowid;

        CREATE TRIGGER log_studies_insert AFTER INSERT ON studies BEGIN
            INSERT INTO change_log (reference, study_uid) VALUES (new.reference, new.uid);
        END;
        CREATE TRIGGER log_studies_delete AFTER DELETE ON studies BEGIN
            DELETE FROM change_log WHERE study_uid = old.uid AND position IS NULL;
            UPDATE change_log SET study_uid = NULL, digest = iif(digest = '', '', NULL),
                withholding_draw = NULL, marks = marks + 1 WHERE study_uid = old.uid;
        END;
        CREATE TRIGGER log_changed_studies INSTEAD OF INSERT ON changed_studies BEGIN
            {mark} = new.uid;
        END;
        CREATE TRIGGER log_results_update AFTER UPDATE ON results BEGIN
            {mark} = new.study_uid;
        END;
    """)
    for event, row in (("insert", "new"), ("delete", "old")):
        for table, column, condition in (
            ("results", "study_uid", "1"),
            ("arrivals", "study_uid", "1"),
            ("queue", "key", f"{row}.kind = 'assess'"),
        ):
            db.executescript(f"""
                CREATE TRIGGER log_{table}_{event} AFTER {event} ON {table} WHEN {condition} BEGIN
                    {mark} = {row}.{column};
                END;
            """)


@migrations(name="014_image_kinds")
def _image_kinds(db: Database) -> None:
    # The second update is birads.slices.find_slices, for the images that may be slices.
    db.executescript("""
        ALTER TABLE observations ADD COLUMN kind TEXT NOT NULL DEFAULT '2d';
        UPDATE observations SET kind = coalesce((
            SELECT CASE WHEN json_extract(header, '$.acquisition.synthetic_2d') THEN 'synthetic_2d'
                ELSE CASE json_extract(header, '$.acquisition.detector')
                    WHEN 'plate' THEN 'computed_radiography' WHEN 'film' THEN 'film' END END
            FROM images WHERE study_uid = observations.study_uid AND reason IS NULL
            ORDER BY json_extract(header, '$.acquisition.synthetic_2d') LIMIT 1
        ), '2d');

        UPDATE images SET reason = 'tomosynthesis' WHERE id IN (
            SELECT id FROM (
                SELECT id, count(*) OVER (PARTITION BY study_uid, json_extract(
                    header, '$.series_instance_uid', '$.acquisition.sop_class_uid',
                    '$.acquisition.laterality', '$.acquisition.view',
                    '$.acquisition.view_modifiers', '$.acquisition.image_type'
                )) AS slices
                FROM images WHERE coalesce(reason, 'synthetic_2d') = 'synthetic_2d'
                AND instr(header, '"synthetic_2d":true')
                AND NOT instr(json_extract(header, '$.acquisition.image_type'), '_2D"')
            ) WHERE slices > 1
        );
    """)


@migrations(name="015_label_authors_name_search")
def _label_authors_name_search(db: Database) -> None:
    db.conn.create_function("search_terms_of", 2, search_terms)
    db.executescript("""
        ALTER TABLE labels ADD COLUMN author TEXT;
        ALTER TABLE labels ADD COLUMN withdrawn_author TEXT;

        DROP INDEX identities_name;
        ALTER TABLE identities ADD COLUMN search_terms TEXT;
        UPDATE identities SET search_terms = search_terms_of(
            coalesce(name, ''), coalesce(json_extract(body, '$.attributes.PatientID'), ''));
        CREATE INDEX identities_search ON identities (kept_at, search_terms);
    """)


@migrations(name="016_listed_priors")
def _listed_priors(db: Database) -> None:
    db.executescript("""
        CREATE TABLE prior_lists (
            entry INTEGER PRIMARY KEY REFERENCES outbox ON DELETE CASCADE,
            total INTEGER NOT NULL
        );
        CREATE TABLE listed_priors (
            id INTEGER PRIMARY KEY,
            entry INTEGER NOT NULL REFERENCES prior_lists ON DELETE CASCADE,
            study_uid TEXT NOT NULL REFERENCES studies ON DELETE CASCADE,
            day TEXT,
            status TEXT NOT NULL,
            revision INTEGER NOT NULL,
            density TEXT,
            score REAL,
            label TEXT
        );
        CREATE INDEX listed_priors_entry ON listed_priors (entry);
        CREATE INDEX listed_priors_study ON listed_priors (study_uid);
    """)


@migrations(name="017_deliveries_by_study")
def _deliveries_by_study(db: Database) -> None:
    # A study leaves its count before one of its entries changes, and is counted again afterwards.
    state = """(SELECT state FROM outbox WHERE study_uid = {uid}
                AND +state IN ('waiting', 'sending', 'sent', 'held')
                ORDER BY state IN ('waiting', 'sending') DESC, revision DESC, state DESC LIMIT 1)"""
    db.execute(f"""
        INSERT INTO row_counts SELECT 'outbox studies', value, count(*) FROM (
            SELECT {state.format(uid="uid")} AS value
            FROM (SELECT DISTINCT study_uid AS uid FROM outbox))
        WHERE value NOT NULL GROUP BY value
    """)
    for event, row in (("INSERT", "new"), ("UPDATE OF state", "new"), ("DELETE", "old")):
        for when, by in (("BEFORE", -1), ("AFTER", 1)):
            db.executescript(f"""
                CREATE TRIGGER count_outbox_studies_{when.lower()}_{event.split()[0].lower()}
                {when} {event} ON outbox BEGIN
                    INSERT INTO row_counts SELECT 'outbox studies', value, {by}
                    FROM (SELECT {state.format(uid=f"{row}.study_uid")} AS value)
                    WHERE value NOT NULL
                    ON CONFLICT (name, value) DO UPDATE SET count = count + excluded.count;
                END;
            """)
