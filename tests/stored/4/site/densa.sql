BEGIN TRANSACTION;
CREATE TABLE "_sqlite_migrations" (
   "id" INTEGER PRIMARY KEY,
   "migration_set" TEXT,
   "name" TEXT,
   "applied_at" TEXT
);
INSERT INTO "_sqlite_migrations" VALUES(1,'store','001_queue_and_audit','2026-12-26 06:57:42.763076+00:00');
INSERT INTO "_sqlite_migrations" VALUES(2,'site','001_images_labels_models','2026-12-26 06:57:42.782129+00:00');
INSERT INTO "_sqlite_migrations" VALUES(3,'site','002_outbox_backfill','2026-12-26 06:57:42.795220+00:00');
INSERT INTO "_sqlite_migrations" VALUES(4,'site','003_labels_merges','2026-12-26 06:57:42.811296+00:00');
INSERT INTO "_sqlite_migrations" VALUES(5,'enrollment','001_sites_and_tokens','2026-12-26 06:57:42.814850+00:00');
INSERT INTO "_sqlite_migrations" VALUES(6,'site','004_frozen_cohorts','2026-12-26 20:34:04.160956+00:00');
INSERT INTO "_sqlite_migrations" VALUES(7,'site','005_shadows_and_trials','2026-12-26 20:34:04.167038+00:00');
CREATE TABLE aliases (
            patient TEXT PRIMARY KEY,
            person TEXT NOT NULL
        ) WITHOUT ROWID;
INSERT INTO "aliases" VALUES('469d255209f36fa14f9e07913d5b186a','f63756a0e6ee6dd1c5e1a8bc98fb037b');
INSERT INTO "aliases" VALUES('f63756a0e6ee6dd1c5e1a8bc98fb037b','f63756a0e6ee6dd1c5e1a8bc98fb037b');
CREATE TABLE arrivals (
            name TEXT PRIMARY KEY,
            study_uid TEXT,
            accession TEXT
        , sop_uid TEXT, sender TEXT, fetched INTEGER NOT NULL DEFAULT 0);
CREATE TABLE audit (
            id INTEGER PRIMARY KEY,
            at TEXT NOT NULL,
            event TEXT NOT NULL,
            details TEXT NOT NULL,
            hash TEXT NOT NULL
        );
INSERT INTO "audit" VALUES(1,'2026-12-26T06:57:42.924+00:00','patients_merged','{"source": "hl7"}','e2c3f3d32172d3da6f6705a610c038560252e385b1697d5b72266983d7a5c0f4');
INSERT INTO "audit" VALUES(2,'2026-12-26T20:34:04.175+00:00','model_promoted','{"model": "aaaaaaaaaaaaaaaa", "objection": "this site has not validated it", "force": "sample"}','aeb9fa0caf71870893b3bf2199b9f3d9a699d98ff479f9ff07be93a3782d0739');
INSERT INTO "audit" VALUES(3,'2026-12-26T20:34:04.177+00:00','model_validated','{"model": "bbbbbbbbbbbbbbbb", "patients": 40, "kappa": 0.5}','c4805b8279116c9983adbf2b37df1e67e97a77c8c3c4ef946a2151da70a41629');
INSERT INTO "audit" VALUES(4,'2026-12-26T20:34:04.185+00:00','model_tuned','{"model": "aaaaaaaaaaaaaaaa", "backends": {"onnxruntime-cpu-int8": "passed"}}','ebed38d35fac102f6261ca2d377f6722bde0867359111e81c966259e07a588f5');
INSERT INTO "audit" VALUES(5,'2026-12-26T20:34:04.189+00:00','model_in_shadow','{"model": "bbbbbbbbbbbbbbbb"}','c9f562b5105d86598355c08f98cef0c7bba578f3f71ad6ca4584469e26f3d0c5');
CREATE TABLE backfill_queries (
            id INTEGER PRIMARY KEY,
            backfill INTEGER NOT NULL REFERENCES backfills ON DELETE CASCADE,
            query TEXT NOT NULL,
            state TEXT NOT NULL
        );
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
CREATE TABLE backfills (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            request TEXT NOT NULL,
            state TEXT NOT NULL,
            note TEXT,
            largest_answer INTEGER NOT NULL DEFAULT 0,
            created_at TEXT NOT NULL
        );
CREATE TABLE facts (
            name TEXT PRIMARY KEY,
            value TEXT NOT NULL
        );
CREATE TABLE frozen_cohorts (
            name TEXT NOT NULL,
            split TEXT NOT NULL,
            study_uid TEXT NOT NULL,
            picture TEXT NOT NULL,
            density TEXT NOT NULL,
            PRIMARY KEY (name, split, study_uid, picture)
        ) WITHOUT ROWID;
INSERT INTO "frozen_cohorts" VALUES('first','train','1.2.826.0.1.3680043.8.498.10462175039374251198904550224562075578','75203ecbb68694cbc7761f4c33ce2287','c');
INSERT INTO "frozen_cohorts" VALUES('first','train','1.2.826.0.1.3680043.8.498.29141342035711979697056971676908410895','2ab7d92c708f58547600e7a3a8607058','a');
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
        , likeness TEXT, sender TEXT, syntax TEXT, bytes INTEGER, version INTEGER NOT NULL DEFAULT 1);
INSERT INTO "images" VALUES(1,'1.2.826.0.1.3680043.8.498.81960705686460941677383228837430972960','1.2.826.0.1.3680043.8.498.29141342035711979697056971676908410895','469d255209f36fa14f9e07913d5b186a','2ab7d92c708f58547600e7a3a8607058','{"sop_instance_uid":"1.2.826.0.1.3680043.8.498.81960705686460941677383228837430972960","series_instance_uid":"","study_instance_uid":"1.2.826.0.1.3680043.8.498.29141342035711979697056971676908410895","accession_number":"007","study_date":null,"manufacturer":"","device":"","software_version":"","acquisition":{"sop_class_uid":"","modality":"","intent":"","image_type":[],"frames":1,"rows":0,"columns":0,"laterality":"L","view":"CC","view_modifiers":[],"sex":"","implant":false,"partial_view":false,"quality_control":false,"synthetic_2d":false,"lossy":false,"signed":false,"detector":"digital","of_breast":false,"specimen":false,"private_tomosynthesis":false}}',NULL,'2ab7d92c708f58547600e7a3a8607058',NULL,NULL,'2026-12-26T06:57:42.832+00:00','6273628ec2f2c658e1f87b4bd2d7c919',NULL,NULL,92,1);
INSERT INTO "images" VALUES(2,'1.2.826.0.1.3680043.8.498.52463763012713563269366064336601964271','1.2.826.0.1.3680043.8.498.10462175039374251198904550224562075578','f63756a0e6ee6dd1c5e1a8bc98fb037b','75203ecbb68694cbc7761f4c33ce2287','{"sop_instance_uid":"1.2.826.0.1.3680043.8.498.52463763012713563269366064336601964271","series_instance_uid":"","study_instance_uid":"1.2.826.0.1.3680043.8.498.10462175039374251198904550224562075578","accession_number":"ACC2","study_date":null,"manufacturer":"","device":"","software_version":"","acquisition":{"sop_class_uid":"","modality":"","intent":"","image_type":[],"frames":1,"rows":0,"columns":0,"laterality":"L","view":"CC","view_modifiers":[],"sex":"","implant":false,"partial_view":false,"quality_control":false,"synthetic_2d":false,"lossy":false,"signed":false,"detector":"digital","of_breast":false,"specimen":false,"private_tomosynthesis":false}}',NULL,'75203ecbb68694cbc7761f4c33ce2287',NULL,NULL,'2026-12-26T06:57:42.859+00:00','a64e322e45c69f8e273ea5901b2d7b6e',NULL,NULL,92,1);
CREATE TABLE invitations (
            secret_hash TEXT PRIMARY KEY,
            site TEXT NOT NULL,
            expires_at TEXT NOT NULL,
            used_by TEXT
        );
CREATE TABLE issuers (name TEXT PRIMARY KEY) WITHOUT ROWID;
INSERT INTO "issuers" VALUES('');
CREATE TABLE job_patients (
            job TEXT NOT NULL,
            patient TEXT NOT NULL REFERENCES patients,
            split TEXT NOT NULL,
            PRIMARY KEY (job, patient)
        ) WITHOUT ROWID;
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
            match_key TEXT AS (CASE
        WHEN length(accession) != length(CAST(accession AS BLOB)) THEN accession
        WHEN accession GLOB '*[^0-9]*' THEN upper(accession)
        ELSE ltrim(accession, '0') END)
        );
INSERT INTO "labels" VALUES(1,'a','export','7',NULL,1,NULL,'asian',NULL,NULL,NULL,NULL,0,'2026-12-26T06:57:42.865+00:00',1);
INSERT INTO "labels" VALUES(2,'b','hl7','ACC2',NULL,0,NULL,NULL,'final','f63756a0e6ee6dd1c5e1a8bc98fb037b',NULL,'2026-01-02T03:04:05',0,'2026-12-26T06:57:42.908+00:00',NULL);
INSERT INTO "labels" VALUES(3,'c','hl7','ACC2',NULL,0,NULL,NULL,'corrected','f63756a0e6ee6dd1c5e1a8bc98fb037b',NULL,'2026-01-02T03:04:05',1,'2026-12-26T06:57:42.915+00:00',NULL);
CREATE TABLE merges (
            retired TEXT NOT NULL,
            survivor TEXT NOT NULL,
            source TEXT NOT NULL,
            merged_at TEXT NOT NULL,
            PRIMARY KEY (retired, survivor)
        );
INSERT INTO "merges" VALUES('469d255209f36fa14f9e07913d5b186a','f63756a0e6ee6dd1c5e1a8bc98fb037b','hl7','2026-12-26T06:57:42.923+00:00');
CREATE TABLE message_counts (
            outcome TEXT PRIMARY KEY,
            count INTEGER NOT NULL,
            last_at TEXT NOT NULL
        );
INSERT INTO "message_counts" VALUES('label',2,'2026-12-26T06:57:42.915+00:00');
INSERT INTO "message_counts" VALUES('merge',1,'2026-12-26T06:57:42.924+00:00');
CREATE TABLE models (
            id TEXT PRIMARY KEY,
            architecture TEXT NOT NULL,
            phantoms INTEGER NOT NULL,
            signed INTEGER NOT NULL,
            job TEXT,
            arrived_at TEXT NOT NULL,
            validation TEXT
        , parent TEXT);
INSERT INTO "models" VALUES('aaaaaaaaaaaaaaaa','resnet18',1,0,NULL,'2026-01-01T00:00:00Z',NULL,NULL);
INSERT INTO "models" VALUES('bbbbbbbbbbbbbbbb','resnet18',1,0,NULL,'2026-01-01T00:00:00Z','{"agreement":{"patients":40,"studies":40,"kappa":0.5,"confusion":[[10,0,0,0],[5,5,0,0],[0,5,5,0],[0,0,5,5]]},"interval":[0.3,0.7],"dense":{"accuracy":0.875,"sensitivity":0.75,"specificity":1.0},"devices":{"Densa phantom":{"patients":40,"studies":40,"kappa":0.5,"confusion":[[10,0,0,0],[5,5,0,0],[0,5,5,0],[0,0,5,5]]}},"format":1,"validated_at":"2026-01-01T00:00:00Z","backend":"onnxruntime-cpu","serving":"aaaaaaaaaaaaaaaa","beside":{"agreement":{"patients":40,"studies":40,"kappa":0.5,"confusion":[[10,0,0,0],[5,5,0,0],[0,5,5,0],[0,0,5,5]]},"interval":[0.3,0.7],"dense":{"accuracy":0.875,"sensitivity":0.75,"specificity":1.0},"devices":{"Densa phantom":{"patients":40,"studies":40,"kappa":0.5,"confusion":[[10,0,0,0],[5,5,0,0],[0,5,5,0],[0,0,5,5]]}},"id":"aaaaaaaaaaaaaaaa","gain":[-0.1,0.1]}}','aaaaaaaaaaaaaaaa');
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
CREATE TABLE patients (
            pseudonym TEXT PRIMARY KEY,
            split TEXT NOT NULL
        );
INSERT INTO "patients" VALUES('469d255209f36fa14f9e07913d5b186a','train');
INSERT INTO "patients" VALUES('f63756a0e6ee6dd1c5e1a8bc98fb037b','train');
CREATE TABLE promotions (
            id INTEGER PRIMARY KEY,
            model_id TEXT NOT NULL REFERENCES models,
            promoted_at TEXT NOT NULL,
            rolled_back_at TEXT
        );
INSERT INTO "promotions" VALUES(1,'aaaaaaaaaaaaaaaa','2026-12-26T20:34:04.175+00:00',NULL);
CREATE TABLE queue (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            kind TEXT NOT NULL,
            key TEXT NOT NULL,
            priority INTEGER NOT NULL,
            due_at REAL NOT NULL,
            attempts INTEGER NOT NULL DEFAULT 0,
            UNIQUE (kind, key)
        );
CREATE TABLE results (
            study_uid TEXT NOT NULL REFERENCES studies,
            revision INTEGER NOT NULL,
            status TEXT NOT NULL,
            reason TEXT,
            model_id TEXT,
            format INTEGER NOT NULL,
            body TEXT NOT NULL,
            created_at TEXT NOT NULL, patient TEXT,
            PRIMARY KEY (study_uid, revision)
        );
CREATE TABLE retired_images (
            sop_uid TEXT NOT NULL,
            patient TEXT NOT NULL,
            PRIMARY KEY (sop_uid, patient)
        ) WITHOUT ROWID;
CREATE TABLE shadow_results (
            model_id TEXT NOT NULL REFERENCES models,
            study_uid TEXT NOT NULL REFERENCES studies,
            density TEXT,
            served TEXT,
            scored_at TEXT NOT NULL,
            PRIMARY KEY (model_id, study_uid)
        ) WITHOUT ROWID;
INSERT INTO "shadow_results" VALUES('bbbbbbbbbbbbbbbb','1.2.826.0.1.3680043.8.498.10462175039374251198904550224562075578','c','b','2026-12-26T20:34:04.191+00:00');
CREATE TABLE shadows (
            id INTEGER PRIMARY KEY,
            model_id TEXT NOT NULL REFERENCES models,
            started_at TEXT NOT NULL,
            ended_at TEXT
        );
INSERT INTO "shadows" VALUES(1,'bbbbbbbbbbbbbbbb','2026-12-26T20:34:04.189+00:00',NULL);
CREATE TABLE sites (
            public_key TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            enrolled_at TEXT NOT NULL,
            revoked_at TEXT,
            seen_at TEXT
        );
CREATE TABLE studies (
            uid TEXT PRIMARY KEY,
            reference TEXT NOT NULL UNIQUE,
            accession TEXT,
            study_date TEXT,
            changed_at TEXT NOT NULL
        , match_key TEXT AS (CASE
        WHEN length(accession) != length(CAST(accession AS BLOB)) THEN accession
        WHEN accession GLOB '*[^0-9]*' THEN upper(accession)
        ELSE ltrim(accession, '0') END), shown_at TEXT, age INTEGER);
INSERT INTO "studies" VALUES('1.2.826.0.1.3680043.8.498.29141342035711979697056971676908410895','816aaeeb878cc2c0','007',NULL,'2026-12-26T06:57:42.852+00:00',NULL,61);
INSERT INTO "studies" VALUES('1.2.826.0.1.3680043.8.498.10462175039374251198904550224562075578','68cce9170aa2ddd7','ACC2',NULL,'2026-12-26T06:57:42.862+00:00','2026-12-26T06:57:42.910+00:00',NULL);
CREATE TABLE tokens (
            secret_hash TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            scopes TEXT NOT NULL,
            created_at TEXT NOT NULL,
            expires_at TEXT,
            revoked_at TEXT
        );
CREATE TABLE trials (
            model_id TEXT NOT NULL REFERENCES models,
            host TEXT NOT NULL,
            backend TEXT NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (model_id, backend)
        );
INSERT INTO "trials" VALUES('aaaaaaaaaaaaaaaa','sample','onnxruntime-cpu-int8','{"format":1,"backend":"onnxruntime-cpu-int8","tried_at":"2026-01-01T00:00:00Z","studies":200,"same":199,"deviation":0.01,"seconds":0.1,"fault":null}');
CREATE TABLE unfinished_imports (id INTEGER PRIMARY KEY AUTOINCREMENT);
CREATE UNIQUE INDEX "idx__sqlite_migrations_migration_set_name"
    ON "_sqlite_migrations" ("migration_set", "name");
CREATE INDEX queue_order ON queue (kind, priority, due_at);
CREATE INDEX audit_event ON audit (event);
CREATE INDEX arrivals_study ON arrivals (study_uid);
CREATE INDEX arrivals_accession ON arrivals (accession);
CREATE INDEX studies_accession ON studies (accession);
CREATE INDEX images_study ON images (study_uid, patient, reason);
CREATE INDEX images_reason ON images (reason) WHERE reason NOT NULL;
CREATE INDEX outbox_study ON outbox (study_uid);
CREATE INDEX outbox_state ON outbox (state);
CREATE INDEX backfill_queries_state ON backfill_queries (backfill, state);
CREATE INDEX backfill_studies_order
            ON backfill_studies (backfill, state, attempts, study_date DESC);
CREATE INDEX studies_match ON studies (match_key);
CREATE INDEX studies_age ON studies (age) WHERE age NOT NULL;
CREATE INDEX labels_match ON labels (match_key);
CREATE INDEX labels_study ON labels (study_uid) WHERE study_uid NOT NULL;
CREATE INDEX labels_import ON labels (import) WHERE import NOT NULL;
CREATE INDEX labels_reports ON labels (id) WHERE patient NOT NULL;
CREATE INDEX labels_race ON labels (id) WHERE race NOT NULL;
CREATE INDEX images_patient ON images (patient);
CREATE INDEX job_patients_patient ON job_patients (patient);
CREATE INDEX merges_survivor ON merges (survivor);
CREATE INDEX aliases_person ON aliases (person);
CREATE UNIQUE INDEX sites_name ON sites (name) WHERE revoked_at IS NULL;
CREATE UNIQUE INDEX tokens_name ON tokens (name) WHERE revoked_at IS NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('unfinished_imports',1);
COMMIT;
