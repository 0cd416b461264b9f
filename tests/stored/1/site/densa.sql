BEGIN TRANSACTION;
CREATE TABLE "_sqlite_migrations" (
   "id" INTEGER PRIMARY KEY,
   "migration_set" TEXT,
   "name" TEXT,
   "applied_at" TEXT
);
INSERT INTO "_sqlite_migrations" VALUES(1,'store','001_queue_and_audit','2026-12-25 22:29:49.921592+00:00');
INSERT INTO "_sqlite_migrations" VALUES(2,'site','001_images_labels_models','2026-12-25 22:29:49.935762+00:00');
INSERT INTO "_sqlite_migrations" VALUES(3,'enrollment','001_sites_and_tokens','2026-12-25 22:29:49.945085+00:00');
CREATE TABLE arrivals (
            name TEXT PRIMARY KEY,
            study_uid TEXT,
            accession TEXT
        );
CREATE TABLE audit (
            id INTEGER PRIMARY KEY,
            at TEXT NOT NULL,
            event TEXT NOT NULL,
            details TEXT NOT NULL,
            hash TEXT NOT NULL
        );
INSERT INTO "audit" VALUES(1,'2026-12-25T22:29:51.064+00:00','token_created','{"name": "viewer", "scopes": ["read"]}','79ae8e03cfaa7668390b0a93d9ce50bf64be65b19280b59e7c265cb5927b2ce3');
INSERT INTO "audit" VALUES(2,'2026-12-25T22:29:51.074+00:00','model_validated','{"model": "0709677a1aed2840", "patients": 40, "kappa": 1.0}','62edf5cf69706aeb2adcd75104821d49a9264567fc625df70ea64714e3033fee');
INSERT INTO "audit" VALUES(3,'2026-12-25T22:29:51.074+00:00','model_promoted','{"model": "0709677a1aed2840", "objection": null, "force": null}','56a39017f01a43f772f53dc47564502066595b4f5e33d21fad267e317b3b7e59');
CREATE TABLE facts (
            name TEXT PRIMARY KEY,
            value TEXT NOT NULL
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
        );
INSERT INTO "images" VALUES(1,'1.2.826.0.1.3680043.8.498.27398329400774743683556050649375744549','1.2.826.0.1.3680043.8.498.11716516155345970900323283471894327491','0eccd04ac4ef220f093bb1329164cc5c','4e8112fe0fe8c42dd7ee727e1c1f2f67','{"sop_instance_uid":"1.2.826.0.1.3680043.8.498.27398329400774743683556050649375744549","series_instance_uid":"1.2.826.0.1.3680043.8.498.33890839432144234614306714343465431741","study_instance_uid":"1.2.826.0.1.3680043.8.498.11716516155345970900323283471894327491","accession_number":"A1","study_date":"20260101","manufacturer":"Densa phantom","device":"soft","software_version":"","acquisition":{"sop_class_uid":"1.2.840.10008.5.1.4.1.1.1.2","modality":"MG","intent":"FOR PRESENTATION","image_type":["DERIVED","PRIMARY",""],"frames":1,"rows":352,"columns":272,"laterality":"L","view":"CC","view_modifiers":[],"sex":"F","implant":false,"partial_view":false,"quality_control":false,"synthetic_2d":false,"lossy":false}}',NULL,'15aeb7cbe2619481f7248eb3f89b963d','linear',1,'2026-12-25T22:29:50.923+00:00');
INSERT INTO "images" VALUES(2,'1.2.826.0.1.3680043.8.498.43389963720118921380626327513244440770','1.2.826.0.1.3680043.8.498.11716516155345970900323283471894327491','0eccd04ac4ef220f093bb1329164cc5c','ff7b0840376e474696287627c100dcb1','{"sop_instance_uid":"1.2.826.0.1.3680043.8.498.43389963720118921380626327513244440770","series_instance_uid":"1.2.826.0.1.3680043.8.498.33890839432144234614306714343465431741","study_instance_uid":"1.2.826.0.1.3680043.8.498.11716516155345970900323283471894327491","accession_number":"A1","study_date":"20260101","manufacturer":"Densa phantom","device":"crisp","software_version":"","acquisition":{"sop_class_uid":"1.2.840.10008.5.1.4.1.1.1.2","modality":"MG","intent":"FOR PRESENTATION","image_type":["DERIVED","PRIMARY",""],"frames":1,"rows":352,"columns":272,"laterality":"L","view":"MLO","view_modifiers":[],"sex":"M","implant":false,"partial_view":false,"quality_control":false,"synthetic_2d":false,"lossy":false}}','male_patient',NULL,NULL,NULL,'2026-12-25T22:29:51.024+00:00');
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
INSERT INTO "labels" VALUES(1,'A1',NULL,'c','export',0,'2026-12-25T22:29:51.049+00:00');
CREATE TABLE models (
            id TEXT PRIMARY KEY,
            architecture TEXT NOT NULL,
            phantoms INTEGER NOT NULL,
            signed INTEGER NOT NULL,
            job TEXT,
            arrived_at TEXT NOT NULL,
            validation TEXT
        );
INSERT INTO "models" VALUES('0709677a1aed2840','resnet18',1,1,NULL,'2026-12-25T22:29:51.072+00:00','{"format":1,"validated_at":"2026-12-25T22:29:51.073+00:00","backend":"onnxruntime-cpu","agreement":{"patients":40,"studies":40,"kappa":1.0,"confusion":[[10,0,0,0],[0,10,0,0],[0,0,10,0],[0,0,0,10]]}}');
CREATE TABLE patients (
            pseudonym TEXT PRIMARY KEY,
            split TEXT NOT NULL
        );
INSERT INTO "patients" VALUES('0eccd04ac4ef220f093bb1329164cc5c','validation');
CREATE TABLE promotions (
            id INTEGER PRIMARY KEY,
            model_id TEXT NOT NULL REFERENCES models,
            promoted_at TEXT NOT NULL,
            rolled_back_at TEXT
        );
INSERT INTO "promotions" VALUES(1,'0709677a1aed2840','2026-12-25T22:29:51.074+00:00',NULL);
CREATE TABLE queue (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            kind TEXT NOT NULL,
            key TEXT NOT NULL,
            priority INTEGER NOT NULL,
            due_at REAL NOT NULL,
            attempts INTEGER NOT NULL DEFAULT 0,
            UNIQUE (kind, key)
        );
INSERT INTO "queue" VALUES(2,'assess','1.2.826.0.1.3680043.8.498.11716516155345970900323283471894327491',1,1.79823781102474808697e+09,0);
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
INSERT INTO "results" VALUES('1.2.826.0.1.3680043.8.498.11716516155345970900323283471894327491',1,'not_assessed','no_model',NULL,1,'{"study_instance_uid":"1.2.826.0.1.3680043.8.498.11716516155345970900323283471894327491","accession_number":"A1","revision":1,"status":"not_assessed","reason":"no_model","detail":"No model serves at this site yet. Train or import one, then run `densa model promote`.","density":null,"dense":null,"borderline":null,"probabilities":null,"description":null,"breasts":{},"images":[{"sop_instance_uid":"1.2.826.0.1.3680043.8.498.27398329400774743683556050649375744549","laterality":"L","view":"CC","used":false,"reason":"no_model","detail":"No model serves at this site yet. Train or import one, then run `densa model promote`.","warnings":[],"probabilities":null},{"sop_instance_uid":"1.2.826.0.1.3680043.8.498.43389963720118921380626327513244440770","laterality":"L","view":"MLO","used":false,"reason":"male_patient","detail":"Density is not assessed for male patients.","warnings":[],"probabilities":null}],"model":null,"notice":"Research software, not a cleared medical device. Not for clinical decisions."}','2026-12-25T22:29:51.061+00:00');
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
INSERT INTO "studies" VALUES('1.2.826.0.1.3680043.8.498.11716516155345970900323283471894327491','e4dc9156a7b9c3f1','A1','20260101','2026-12-25T22:29:51.024+00:00');
CREATE TABLE tokens (
            secret_hash TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            scopes TEXT NOT NULL,
            created_at TEXT NOT NULL,
            expires_at TEXT,
            revoked_at TEXT
        );
INSERT INTO "tokens" VALUES('af2bdbe1aa9b6ec1e2ade1d694f41fc71a831d0268e9891562113d8a62add1bf','viewer','read','2026-12-25T22:29:51.064+00:00',NULL,NULL);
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
CREATE UNIQUE INDEX sites_name ON sites (name) WHERE revoked_at IS NULL;
CREATE UNIQUE INDEX tokens_name ON tokens (name) WHERE revoked_at IS NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('queue',2);
COMMIT;
