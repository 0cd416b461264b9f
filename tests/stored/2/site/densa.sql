BEGIN TRANSACTION;
CREATE TABLE "_sqlite_migrations" (
   "id" INTEGER PRIMARY KEY,
   "migration_set" TEXT,
   "name" TEXT,
   "applied_at" TEXT
);
INSERT INTO "_sqlite_migrations" VALUES(1,'store','001_queue_and_audit','2026-12-26 04:52:09.811519+00:00');
INSERT INTO "_sqlite_migrations" VALUES(2,'site','001_images_labels_models','2026-12-26 04:52:09.818955+00:00');
INSERT INTO "_sqlite_migrations" VALUES(3,'site','002_outbox_backfill','2026-12-26 04:52:09.826572+00:00');
INSERT INTO "_sqlite_migrations" VALUES(4,'enrollment','001_sites_and_tokens','2026-12-26 04:52:09.829096+00:00');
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
INSERT INTO "audit" VALUES(1,'2026-12-26T04:52:10.076+00:00','model_arrived','{"model": "4bf5a6e79abda3f7", "signed": false, "job": null}','b8fbf452a89f8f8ae67de76b0d9e9ddb0c1504f390dc20f596d7befa58089106');
INSERT INTO "audit" VALUES(2,'2026-12-26T04:52:10.122+00:00','model_promoted','{"model": "4bf5a6e79abda3f7", "objection": "this site has not validated it", "force": "a test"}','60ec8ae57ab6493c132c7ae14e3259c0780bf038442b607b4edf4343a40bf71f');
INSERT INTO "audit" VALUES(3,'2026-12-26T04:52:13.328+00:00','result_sent','{"study": "9ee7c06be013df83", "revision": 1, "kind": "report", "to": "SHELF@localhost:34013"}','c76261cb6ff007c6a47a38a901c5494af0f1184b558a670e333eeb2ca30fe8c0');
INSERT INTO "audit" VALUES(4,'2026-12-26T04:52:13.356+00:00','result_sent','{"study": "9ee7c06be013df83", "revision": 1, "kind": "summary", "to": "SHELF@localhost:34013"}','cca1a56d52e70f3b20effda2a9d6598e6acb412b662f013daf170a235c2389c4');
CREATE TABLE backfill_queries (
            id INTEGER PRIMARY KEY,
            backfill INTEGER NOT NULL REFERENCES backfills ON DELETE CASCADE,
            query TEXT NOT NULL,
            state TEXT NOT NULL
        );
INSERT INTO "backfill_queries" VALUES(1,1,'{"days":["2024-01-30","2024-02-29"]}','waiting');
INSERT INTO "backfill_queries" VALUES(2,1,'{"days":["2024-01-01","2024-01-29"]}','waiting');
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
INSERT INTO "backfill_studies" VALUES(1,'1.2.3','OLD1','2024-02-01','waiting',0,NULL);
CREATE TABLE backfills (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            request TEXT NOT NULL,
            state TEXT NOT NULL,
            note TEXT,
            largest_answer INTEGER NOT NULL DEFAULT 0,
            created_at TEXT NOT NULL
        );
INSERT INTO "backfills" VALUES(1,'{"format":1,"title":"2024-01-01 to 2024-02-29","digest":"","pacs":null,"method":"get","dry_run":false}','searching',NULL,0,'2026-12-26T04:52:13.432+00:00');
CREATE TABLE facts (
            name TEXT PRIMARY KEY,
            value TEXT NOT NULL
        );
INSERT INTO "facts" VALUES('device_uid','"2.25.228748183861508578732717054388903826803"');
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
INSERT INTO "identities" VALUES('1.2.826.0.1.3680043.8.498.22935828957848429618022683994212780032','b74f6c532d4fd4ed7b2b919aeec58c51','{"character_set":["ISO_IR 100"],"attributes":{"PatientName":"Sample^Phantom","PatientID":"WRONG","IssuerOfPatientID":"","AccessionNumber":"ACC1","StudyID":"","StudyDescription":"","ReferringPhysicianName":"","PatientBirthDate":"","StudyDate":"20261226","StudyTime":"","PatientSex":"F"}}','2026-12-26T04:52:10.990+00:00');
INSERT INTO "identities" VALUES('1.2.826.0.1.3680043.8.498.22935828957848429618022683994212780032','9d9613bd307610dced7e4536c32daa42','{"character_set":["ISO_IR 100"],"attributes":{"PatientName":"Sample^Phantom","PatientID":"RIGHT","IssuerOfPatientID":"","AccessionNumber":"ACC1","StudyID":"","StudyDescription":"","ReferringPhysicianName":"","PatientBirthDate":"","StudyDate":"20261226","StudyTime":"","PatientSex":"F"}}','2026-12-26T04:52:13.411+00:00');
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
INSERT INTO "images" VALUES(1,'1.2.826.0.1.3680043.8.498.12058033213547776611075686414625892524','1.2.826.0.1.3680043.8.498.22935828957848429618022683994212780032','9d9613bd307610dced7e4536c32daa42','f417a4861e0a73fff9ebd1b5c61f98b4','{"sop_instance_uid":"1.2.826.0.1.3680043.8.498.12058033213547776611075686414625892524","series_instance_uid":"1.2.826.0.1.3680043.8.498.12064158513977657480238578519623960244","study_instance_uid":"1.2.826.0.1.3680043.8.498.22935828957848429618022683994212780032","accession_number":"ACC1","study_date":"20261226","manufacturer":"Densa phantom","device":"crisp","software_version":"","acquisition":{"sop_class_uid":"1.2.840.10008.5.1.4.1.1.1.2","modality":"MG","intent":"FOR PRESENTATION","image_type":["DERIVED","PRIMARY",""],"frames":1,"rows":352,"columns":272,"laterality":"L","view":"CC","view_modifiers":[],"sex":"F","implant":false,"partial_view":false,"quality_control":false,"synthetic_2d":false,"lossy":false,"signed":false,"detector":"digital","of_breast":true,"specimen":false,"private_tomosynthesis":false}}',NULL,'f417a4861e0a73fff9ebd1b5c61f98b4','linear',2,'2026-12-26T04:52:13.413+00:00','235c80c261bd7514e672791198f40dbf',NULL,'1.2.840.10008.1.2.1',70732,2);
CREATE TABLE invitations (
            secret_hash TEXT PRIMARY KEY,
            site TEXT NOT NULL,
            expires_at TEXT NOT NULL,
            used_by TEXT
        );
CREATE TABLE job_patients (
            job TEXT NOT NULL,
            patient TEXT NOT NULL REFERENCES patients,
            split TEXT NOT NULL,
            PRIMARY KEY (job, patient)
        ) WITHOUT ROWID;
CREATE TABLE labels (
            id INTEGER PRIMARY KEY,
            accession TEXT,
            study_uid TEXT,
            density TEXT NOT NULL,
            source TEXT NOT NULL,
            result_available INTEGER NOT NULL,
            recorded_at TEXT NOT NULL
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
INSERT INTO "models" VALUES('4bf5a6e79abda3f7','resnet18',1,0,NULL,'2026-12-26T04:52:10.076+00:00',NULL);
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
INSERT INTO "outbox" VALUES(1,'1.2.826.0.1.3680043.8.498.22935828957848429618022683994212780032',1,'b74f6c532d4fd4ed7b2b919aeec58c51','bddb093c2e151ca7ab4070dfb0c297fffd7ff83a330ba5e7cdc5a89e7906d653','report','1.2.840.10008.5.1.4.1.1.88.34','2.25.130066947410540446940518028996126677365','2.25.337767994039483439237331476936066020531','sent',NULL,'2026-12-26T04:52:11.072+00:00','2026-12-26T04:52:13.327+00:00');
INSERT INTO "outbox" VALUES(2,'1.2.826.0.1.3680043.8.498.22935828957848429618022683994212780032',1,'b74f6c532d4fd4ed7b2b919aeec58c51','bddb093c2e151ca7ab4070dfb0c297fffd7ff83a330ba5e7cdc5a89e7906d653','summary','1.2.840.10008.5.1.4.1.1.7','2.25.324606718300407603232604599006854560627','2.25.277611696161739053843394193300501158232','sent',NULL,'2026-12-26T04:52:11.072+00:00','2026-12-26T04:52:13.356+00:00');
INSERT INTO "outbox" VALUES(3,'1.2.826.0.1.3680043.8.498.22935828957848429618022683994212780032',2,'9d9613bd307610dced7e4536c32daa42','8ef2937fe01834043e194fe8b08eb4ab054aad1ae3ace1e6a5d75ed2d45ac5d3','report','1.2.840.10008.5.1.4.1.1.88.34','2.25.178150333758860172465398023999780930037','2.25.203506674892048191620739799086180057363','waiting',NULL,'2026-12-26T04:52:13.426+00:00','2026-12-26T04:52:13.426+00:00');
INSERT INTO "outbox" VALUES(4,'1.2.826.0.1.3680043.8.498.22935828957848429618022683994212780032',2,'9d9613bd307610dced7e4536c32daa42','8ef2937fe01834043e194fe8b08eb4ab054aad1ae3ace1e6a5d75ed2d45ac5d3','summary','1.2.840.10008.5.1.4.1.1.7','2.25.179376064070485409035915116648652101451','2.25.227191679648702905101820367764203509697','waiting',NULL,'2026-12-26T04:52:13.426+00:00','2026-12-26T04:52:13.426+00:00');
CREATE TABLE patients (
            pseudonym TEXT PRIMARY KEY,
            split TEXT NOT NULL
        );
INSERT INTO "patients" VALUES('b74f6c532d4fd4ed7b2b919aeec58c51','train');
INSERT INTO "patients" VALUES('9d9613bd307610dced7e4536c32daa42','train');
CREATE TABLE promotions (
            id INTEGER PRIMARY KEY,
            model_id TEXT NOT NULL REFERENCES models,
            promoted_at TEXT NOT NULL,
            rolled_back_at TEXT
        );
INSERT INTO "promotions" VALUES(1,'4bf5a6e79abda3f7','2026-12-26T04:52:10.122+00:00',NULL);
CREATE TABLE queue (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            kind TEXT NOT NULL,
            key TEXT NOT NULL,
            priority INTEGER NOT NULL,
            due_at REAL NOT NULL,
            attempts INTEGER NOT NULL DEFAULT 0,
            UNIQUE (kind, key)
        );
INSERT INTO "queue" VALUES(5,'deliver','1.2.826.0.1.3680043.8.498.22935828957848429618022683994212780032',0,1.79826073342669630044e+09,0);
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
INSERT INTO "results" VALUES('1.2.826.0.1.3680043.8.498.22935828957848429618022683994212780032',1,'assessed',NULL,'4bf5a6e79abda3f7',1,'{"study_instance_uid":"1.2.826.0.1.3680043.8.498.22935828957848429618022683994212780032","accession_number":"ACC1","revision":1,"status":"assessed","reason":null,"detail":null,"density":"c","dense":true,"borderline":false,"probabilities":{"a":0.01397327,"b":0.24201649,"c":0.71275378,"d":0.03125647},"description":"The breasts are heterogeneously dense, which may obscure small masses.","breasts":{"left":{"density":"c","probabilities":{"a":0.01397327,"b":0.24201649,"c":0.71275378,"d":0.03125647}}},"images":[{"sop_instance_uid":"1.2.826.0.1.3680043.8.498.73613090712826278814652994202771381021","laterality":"L","view":"CC","used":true,"reason":null,"detail":null,"warnings":[],"probabilities":{"a":0.01397327,"b":0.24201649,"c":0.71275378,"d":0.03125647}}],"model":{"id":"4bf5a6e79abda3f7","backend":"onnxruntime-cpu"},"notice":"This model was trained on synthetic phantoms and says nothing about real breasts. Research software, not a cleared medical device. Not for clinical decisions."}','2026-12-26T04:52:11.071+00:00','b74f6c532d4fd4ed7b2b919aeec58c51');
INSERT INTO "results" VALUES('1.2.826.0.1.3680043.8.498.22935828957848429618022683994212780032',2,'assessed',NULL,'4bf5a6e79abda3f7',1,'{"study_instance_uid":"1.2.826.0.1.3680043.8.498.22935828957848429618022683994212780032","accession_number":"ACC1","revision":2,"status":"assessed","reason":null,"detail":null,"density":"c","dense":true,"borderline":false,"probabilities":{"a":0.01397327,"b":0.24201649,"c":0.71275378,"d":0.03125647},"description":"The breasts are heterogeneously dense, which may obscure small masses.","breasts":{"left":{"density":"c","probabilities":{"a":0.01397327,"b":0.24201649,"c":0.71275378,"d":0.03125647}}},"images":[{"sop_instance_uid":"1.2.826.0.1.3680043.8.498.12058033213547776611075686414625892524","laterality":"L","view":"CC","used":true,"reason":null,"detail":null,"warnings":[],"probabilities":{"a":0.01397327,"b":0.24201649,"c":0.71275378,"d":0.03125647}}],"model":{"id":"4bf5a6e79abda3f7","backend":"onnxruntime-cpu"},"notice":"This model was trained on synthetic phantoms and says nothing about real breasts. Research software, not a cleared medical device. Not for clinical decisions."}','2026-12-26T04:52:13.426+00:00','9d9613bd307610dced7e4536c32daa42');
CREATE TABLE retired_images (
            sop_uid TEXT NOT NULL,
            patient TEXT NOT NULL,
            PRIMARY KEY (sop_uid, patient)
        ) WITHOUT ROWID;
INSERT INTO "retired_images" VALUES('1.2.826.0.1.3680043.8.498.73613090712826278814652994202771381021','b74f6c532d4fd4ed7b2b919aeec58c51');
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
        );
INSERT INTO "studies" VALUES('1.2.826.0.1.3680043.8.498.22935828957848429618022683994212780032','9ee7c06be013df83','ACC1','20261226','2026-12-26T04:52:13.417+00:00');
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
CREATE INDEX arrivals_study ON arrivals (study_uid);
CREATE INDEX arrivals_accession ON arrivals (accession);
CREATE INDEX studies_accession ON studies (accession);
CREATE INDEX images_study ON images (study_uid, patient, reason);
CREATE INDEX labels_accession ON labels (accession);
CREATE INDEX labels_study ON labels (study_uid);
CREATE INDEX images_reason ON images (reason) WHERE reason NOT NULL;
CREATE INDEX outbox_study ON outbox (study_uid);
CREATE INDEX outbox_state ON outbox (state);
CREATE INDEX backfill_queries_state ON backfill_queries (backfill, state);
CREATE INDEX backfill_studies_order
            ON backfill_studies (backfill, state, attempts, study_date DESC);
CREATE UNIQUE INDEX sites_name ON sites (name) WHERE revoked_at IS NULL;
CREATE UNIQUE INDEX tokens_name ON tokens (name) WHERE revoked_at IS NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('queue',5);
INSERT INTO "sqlite_sequence" VALUES('backfills',1);
COMMIT;
