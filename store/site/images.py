"""Store images with their studies and patients, and load their pictures."""

import hashlib
import secrets
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from birads.decoded_image import DecodedImage, check_render_version
from birads.header import ImageHeader, PatientId
from birads.patient_matching import PatientEvidence
from birads.reasons import DAMAGED_REASONS, MAX_STUDY_IMAGES, Reason
from birads.slices import find_slices, is_slice, min_slices
from birads.split import pseudonym
from birads.transient_faults import TransientError
from store.database import Database, Row, timestamp
from store.site.accessions import AccessionStore
from store.site.disk_growth import DiskGrowth
from store.site.patients import PatientIndex, PatientKeys
from store.site.pictures import DamagedPictureError, PictureStore
from store.site.spool import Arrival

_IMPORTED = Arrival(fetched=True)
_INDEX_BYTES = 3000  # an image's rows and its share of the results

OnChange = Callable[[str], None]
"""Runs inside the transaction, with the UID of each study that changed."""


class ImageStore:
    """One row for each SOP instance. A resend changes nothing; other content replaces the old."""

    def __init__(self, db: Database, pictures: PictureStore, keys: PatientKeys) -> None:
        self._db = db
        self._pictures = pictures
        self._keys = keys
        self._patients = PatientIndex(db, keys)

    def add(self, image: DecodedImage, on_change: OnChange, arrival: Arrival = _IMPORTED) -> bool:
        """Store an image that has a header, and return whether it changed anything."""
        header = image.header
        assert header is not None
        row = self._row(image, header, arrival)
        if image.reason is Reason.OWN_RESULT:
            return self._add_own_result(row)
        if image.reason is None and self._exceeds_image_limit(row):
            image = replace(image, picture=None, voi=None, reason=Reason.TOO_MANY_IMAGES)
            row = self._row(image, header, arrival)
        if self._is_redundant(row):
            return self._correct_evidence(row, on_change)
        for old in self._rows_replaced_by(row):
            check_render_version(old["render_version"])
        if image.reason is None and image.picture is not None:
            row["picture"] = row["content_hash"]
            row["bytes"] = self._pictures.save(row["picture"], image.picture)
        with self._db.transaction():
            replaced = list(filter(None, (self._find(row), self._retire_duplicate(row))))
            for old in replaced:
                self._db.execute("DELETE FROM images WHERE id = ?", [old["id"]])
            self._patients.enter(header, [old["patient"] for old in replaced if old["patient"]])
            self._upsert_study(header)
            version = max((old["version"] for old in replaced), default=0) + 1
            self._db.insert("images", row | {"version": version})
            slice_pictures = self._set_slices_aside(header)
            if not arrival.fetched and not replaced:
                kept = 0 if row.get("picture") in slice_pictures else row.get("bytes", 0)
                DiskGrowth(self._db).add(kept + _INDEX_BYTES)
            for old in replaced:
                self._apply_correction(old, row)
            for study in filter(None, {each["study_uid"] for each in (row, *replaced)}):
                on_change(study)
        obsolete = {old["picture"] for old in replaced} - {None, row.get("picture")}
        for picture in obsolete | slice_pictures:
            self._pictures.delete(picture)
        return True

    def add_unreadable(
        self, name: str, reason: Reason, on_change: OnChange, arrival: Arrival
    ) -> None:
        """Record an object without a usable header. It never replaces an image."""
        row = {"sop_uid": arrival.sop_uid or name, "reason": reason, "sender": arrival.sender}
        with self._db.transaction():
            if self._find(row):
                return
            if study := arrival.study_uid:
                header = ImageHeader(
                    sop_instance_uid=arrival.sop_uid or name,
                    study_instance_uid=study,
                    accession_number=arrival.accession,
                )
                self._upsert_study(header)
                row |= {"study_uid": study, "header": header.model_dump_json(exclude={"patient"})}
            self._db.insert("images", row | {"received_at": timestamp()})
            if study:
                on_change(study)

    def decoded_images(self, study_uid: str) -> list[DecodedImage]:
        """Load all of a study's images, with a pseudonym as each patient's ID."""
        return list(self.iter_decoded_images(study_uid))

    def iter_decoded_images(
        self, study_uid: str, pictures_of: Collection[str | None] | None = None
    ) -> Iterator[DecodedImage]:
        """Load a study's images one at a time, with a pseudonym as each patient's ID.

        With ``pictures_of``, only the images with those UIDs get their pictures.
        """
        rows = self._db.rows(
            "SELECT * FROM images WHERE study_uid = ? AND reason IS NOT ? ORDER BY id",
            [study_uid, Reason.OWN_RESULT],
        )
        for row in rows:
            check_render_version(row["render_version"])
        any_patient = next(filter(None, (row["patient"] for row in rows)), "")
        person = self._patients.of_study(study_uid)
        for row in [each for each in rows if not each["reason"]][MAX_STUDY_IMAGES:]:
            row["reason"] = Reason.TOO_MANY_IMAGES  # it was stored before there was a limit
        for row in rows:
            if person not in (None, row["patient"]):  # a merge overrules her earlier name
                row["evidence"] = None
            with_picture = pictures_of is None or row["sop_uid"] in pictures_of
            yield self._decoded_image(
                row, person or row["patient"] or any_patient, with_picture=with_picture
            )

    def replaced_by(self, image: DecodedImage) -> list[Row]:
        """Return the rows of the stored images that this one would replace."""
        assert image.header is not None
        return self._rows_replaced_by(self._row(image, image.header, _IMPORTED))

    def mark_mismatched(self, study_uid: str) -> None:
        """Mark a study's images as unusable until PACS sends them again.

        Call it when the study also has an image of an erased patient, since these may be hers too.
        """
        self._db.execute(
            """UPDATE images SET reason = ?, content_hash = ''
               WHERE study_uid = ? AND +reason IS NULL""",
            [Reason.PATIENT_MISMATCH, study_uid],
        )

    def may_correct(self, header: ImageHeader) -> bool:
        """Whether its UID or its study is stored under another patient."""
        sql = "SELECT 1 FROM images WHERE (sop_uid = ? OR study_uid = ?) AND +patient != ?"
        names = header.sop_instance_uid, header.study_instance_uid
        return bool(self._db.value(sql, [*names, self._patients.of_header(header)]))

    def others_evidence(self, image: DecodedImage) -> list[PatientEvidence]:
        """Return the patient evidence of the study's other images with the same patient ID.

        Images that this one would replace are left out.
        """
        assert image.header is not None
        rows = self._db.stream(
            """SELECT DISTINCT evidence FROM images WHERE study_uid = :study_uid
               AND +patient = :patient AND sop_uid != :sop_uid AND likeness != :likeness
               AND evidence NOT NULL""",
            self._row(image, image.header, _IMPORTED),
        )
        return [PatientEvidence.stored(text) for (text,) in rows]

    def contents(self, study_uid: str) -> dict[str | None, str]:
        """Return the content hash of each of a study's images, by its UID."""
        sql = "SELECT sop_uid, content_hash FROM images WHERE study_uid = ?"
        return {row["sop_uid"]: row["content_hash"] for row in self._db.rows(sql, [study_uid])}

    def _row(self, image: DecodedImage, header: ImageHeader, arrival: Arrival) -> Row:
        """Build an image's row. The hashes are keyed, since the header names the patient."""
        pixels = hashlib.sha256(b"" if image.picture is None else image.picture.tobytes())
        likeness = f"{header.acquisition.model_dump_json(exclude={'sex'})}{pixels.hexdigest()}"
        content = f"{header.model_dump_json()}{image.reason}{image.render_version}{likeness}"
        return {
            "sop_uid": header.sop_instance_uid,
            "study_uid": header.study_instance_uid,
            "patient": self._patients.of_header(header),
            "content_hash": pseudonym(self._keys.pseudonym, content.encode()),
            "evidence": self._patients.keyed(evidence).text
            if (evidence := image.evidence)
            else None,
            "likeness": pseudonym(self._keys.pseudonym, likeness.encode()),
            "header": header.model_dump_json(exclude={"patient"}),
            "reason": image.reason,
            "voi": image.voi,
            "render_version": image.render_version,
            "sender": arrival.sender,
            "syntax": image.syntax,
            "received_at": timestamp(),
        }

    def _set_slices_aside(self, header: ImageHeader) -> set[str]:
        """If this image shows its series to be a volume, mark the slices. Return their pictures.

        Their content hashes stay, so a slice that is sent again changes nothing.
        """
        if not min_slices(header.acquisition):
            return set()
        rows = self._db.rows(
            """SELECT id, header, picture, reason FROM images
               WHERE study_uid = ? AND json_extract(header, '$.series_instance_uid') = ?
               ORDER BY id DESC LIMIT ?""",
            [header.study_instance_uid, header.series_instance_uid, MAX_STUDY_IMAGES],
        )
        headers = [ImageHeader.model_validate_json(row["header"]) for row in rows]
        slices = find_slices(headers)
        found = [
            row
            for row, stored in zip(rows, headers, strict=True)
            if row["reason"] != Reason.TOMOSYNTHESIS and is_slice(stored, row["reason"], slices)
        ]
        self._db.execute_many(
            """UPDATE images SET reason = ?, picture = NULL, bytes = NULL, voi = NULL,
               render_version = NULL WHERE id = ?""",
            [(Reason.TOMOSYNTHESIS, row["id"]) for row in found],
        )
        return {row["picture"] for row in found if row["picture"]}

    def _find(self, row: Row) -> Row | None:
        return self._db.row("SELECT * FROM images WHERE sop_uid = ?", [row["sop_uid"]])

    def _rows_replaced_by(self, row: Row) -> list[Row]:
        return list(filter(None, (self._find(row), self._find_duplicate(row))))

    def _exceeds_image_limit(self, row: Row) -> bool:
        """Whether the study is full, and this image replaces none of its pictures."""
        sql = "SELECT count(*) FROM images WHERE study_uid = ? AND +reason IS NULL"
        if self._db.value(sql, [row["study_uid"]]) < MAX_STUDY_IMAGES:
            return False
        replaced = self._rows_replaced_by(row)
        return not any(old["picture"] and old["study_uid"] == row["study_uid"] for old in replaced)

    def _is_redundant(self, row: Row) -> bool:
        """Whether it is a resend, a damaged copy of a good image, or predates a correction."""
        retired = "SELECT 1 FROM retired_images WHERE sop_uid = ? AND patient = ?"
        if self._db.value(retired, [row["sop_uid"], row["patient"]]):
            return True
        known = self._find(row)
        if known is None:
            return False
        is_same_study_and_patient = all(known[key] == row[key] for key in ("study_uid", "patient"))
        is_damaged_copy = (
            bool(known["picture"])
            and row["reason"] in DAMAGED_REASONS
            and is_same_study_and_patient
        )
        if known["content_hash"] != row["content_hash"] and not is_damaged_copy:
            return False
        try:
            return known["picture"] is None or self._pictures.is_intact(known["picture"])
        except TransientError:  # a good copy may be written again, whatever the fault was
            return is_damaged_copy

    def _retire_duplicate(self, row: Row) -> Row | None:
        """Find the same picture in the same study under another patient, and block its return.

        Some PACS give a corrected image a new UID.
        """
        if duplicate := self._find_duplicate(row):
            sql = "INSERT OR IGNORE INTO retired_images VALUES (?, ?)"
            self._db.execute(sql, [duplicate["sop_uid"], duplicate["patient"]])
        return duplicate

    def _find_duplicate(self, row: Row) -> Row | None:
        return self._db.row(
            """SELECT * FROM images WHERE study_uid = :study_uid AND likeness = :likeness
               AND (patient != :patient OR evidence != :evidence) AND sop_uid != :sop_uid""",
            row,
        )

    def _correct_evidence(self, row: Row, on_change: OnChange) -> bool:
        """Update the evidence of an image that was resent with another name or birth date."""
        where = """WHERE sop_uid = :sop_uid AND content_hash = :content_hash
                   AND evidence IS NOT :evidence AND :evidence NOT NULL"""
        if (known := self._db.row(f"SELECT * FROM images {where}", row)) is None:
            return False
        with self._db.transaction():
            self._db.execute(f"UPDATE images SET evidence = :evidence {where}", row)
            self._apply_correction(known, row)
            if known["evidence"] or self._patients.of_study(row["study_uid"]) is None:
                on_change(row["study_uid"])
        return known["evidence"] is not None

    def _apply_correction(self, old: Row, new: Row) -> None:
        """Move readers' labels to the corrected patient, and refresh the accession numbers.

        A reader's label is about the pictures, whichever patient they turn out to be of.
        """
        if (study := old["study_uid"]) is None:
            return
        if study == new["study_uid"]:
            self._db.execute(
                """UPDATE labels SET patient = ?, evidence = ? WHERE study_uid = ?
                   AND +source = 'reader' AND +patient = ? AND evidence IS ? AND NOT EXISTS (
                       SELECT 1 FROM images WHERE study_uid = labels.study_uid
                       AND +patient = labels.patient AND evidence IS labels.evidence)""",
                [new["patient"], new["evidence"], study, old["patient"], old["evidence"]],
            )
        if self._db.value("SELECT 1 FROM images WHERE study_uid = ? LIMIT 1", [study]):
            AccessionStore(self._db).refresh(study)

    def _add_own_result(self, row: Row) -> bool:
        """Record a result of Densa's that came back. It causes no revision of its study."""
        with self._db.transaction():
            if self._find(row):
                return False
            study = self._db.value("SELECT uid FROM studies WHERE uid = ?", [row["study_uid"]])
            self._db.insert("images", row | {"study_uid": study, "patient": None})
        return True

    def _upsert_study(self, header: ImageHeader) -> None:
        """Create or update the study's row. One with no images left loses its old accessions."""
        uid = header.study_instance_uid
        if not self._db.value("SELECT 1 FROM images WHERE study_uid = ? LIMIT 1", [uid]):
            AccessionStore(self._db).refresh(uid)
        self._db.execute(
            """INSERT INTO studies (uid, reference, accession, study_date, changed_at)
               VALUES (?, ?, ?, ?, ?) ON CONFLICT (uid) DO UPDATE SET
               accession = coalesce(excluded.accession, accession),
               study_date = coalesce(excluded.study_date, study_date),
               changed_at = excluded.changed_at""",
            [
                header.study_instance_uid,
                secrets.token_hex(8),
                header.accession_number,
                header.study_date,
                timestamp(),
            ],
        )
        if header.accession_number:
            AccessionStore(self._db).add(header.study_instance_uid, header.accession_number)

    def _decoded_image(self, row: Row, patient: str, *, with_picture: bool) -> DecodedImage:
        header = ImageHeader.model_validate_json(row["header"])
        header = header.model_copy(update={"patient": PatientId(id=patient)})
        evidence = PatientEvidence.stored(row["evidence"]) if row["evidence"] else None
        image = DecodedImage(header, stored_evidence=evidence)
        if row["reason"]:
            return replace(image, reason=Reason(row["reason"]))
        try:
            picture = self._pictures.load(row["picture"]) if with_picture else None
        except DamagedPictureError:
            return replace(image, reason=Reason.UNREADABLE)
        return replace(image, picture=picture, voi=row["voi"], render_version=row["render_version"])
