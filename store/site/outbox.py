"""What is to go to PACS or the RIS, and what became of it: an entry per object and revision."""

import json
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from store.database import Database, Row, timestamp
from store.site.hold_reasons import HoldReason
from store.site.row_counts import row_counts
from store.site.studies import StudyStore

WITHDRAWAL = "withdrawal"
"""The fingerprint of a message that takes a result back from an order that its study has left."""
WRONG_PRIOR = "wrong prior"
"""The fingerprint of a summary that lists an earlier density which may be another patient's."""
MAY_HAVE_ARRIVED = (
    f"(state IN ('sending', 'sent', 'unconfirmed') OR hold_reason IS '{HoldReason.DUE_AT_BACKUP}')"
)
"""`OutboxEntry.may_have_arrived` as an SQL condition."""


class DeliveryState(StrEnum):
    WAITING = "waiting"
    SENDING = "sending"  # offered, with no answer yet: it is offered again under the same UID
    SENT = "sent"
    UNCONFIRMED = "unconfirmed"  # given up while sending, so PACS may have it
    SUPERSEDED = "superseded"
    HELD = "held"


@dataclass(frozen=True)
class OutboxEntry:
    """One DICOM object or HL7 message, for one revision of a study's result.

    ``fingerprint`` is a hash of what a reader would see; its column is named ``gist``.
    ``note`` is the error of the last attempt to send it.
    A message to the RIS goes to one ``accession``, which is its order.
    """

    id: int
    study_uid: str
    revision: int
    patient: str | None
    fingerprint: str
    kind: str
    sop_class: str
    series_uid: str
    sop_uid: str
    state: DeliveryState
    hold_reason: HoldReason | None
    note: str | None
    created_at: str
    changed_at: str
    accession: str | None

    @property
    def is_due(self) -> bool:
        return self.state in (DeliveryState.WAITING, DeliveryState.SENDING)

    @property
    def may_have_arrived(self) -> bool:
        sent = (DeliveryState.SENDING, DeliveryState.SENT, DeliveryState.UNCONFIRMED)
        return self.state in sent or self.hold_reason is HoldReason.DUE_AT_BACKUP

    @property
    def is_withdrawal(self) -> bool:
        return self.fingerprint == WITHDRAWAL

    @property
    def has_wrong_prior(self) -> bool:
        return self.fingerprint == WRONG_PRIOR

    @property
    def explanation(self) -> str | None:
        """A sentence that says why the entry has not been sent."""
        return self.hold_reason.sentence if self.hold_reason else self.note


@dataclass(frozen=True)
class StudyDeliveries:
    """A study is ``waiting`` while any of its objects is. Otherwise its latest revision decides."""

    sent: int
    waiting: int
    held: int


def _entry_from_row(row: Row) -> OutboxEntry:
    state, reason, fingerprint = row.pop("state"), row.pop("hold_reason"), row.pop("gist")
    return OutboxEntry(
        state=DeliveryState(state),
        hold_reason=HoldReason(reason) if reason else None,
        fingerprint=fingerprint,
        **row,
    )


def new_uid() -> str:
    """A UID that needs no registered root (PS3.5 B.2)."""
    return f"2.25.{uuid.uuid4().int}"


class Outbox:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(
        self,
        study_uid: str,
        revision: int,
        *,
        kind: str,
        sop_class: str,
        patient: str | None,
        accession: str | None,
        fingerprint: str,
        hold_reason: HoldReason | None,
    ) -> None:
        """Add an entry. It waits to be sent, unless it has a reason to be held."""
        now = timestamp()
        self._db.insert(
            "outbox",
            {
                "study_uid": study_uid,
                "revision": revision,
                "patient": patient,
                "gist": fingerprint,
                "kind": kind,
                "sop_class": sop_class,
                "series_uid": new_uid(),
                "sop_uid": new_uid(),
                "state": DeliveryState.HELD if hold_reason else DeliveryState.WAITING,
                "hold_reason": hold_reason,
                "created_at": now,
                "changed_at": now,
                "accession": accession,
            },
        )

    def entries(self, study_uid: str) -> list[OutboxEntry]:
        rows = self._db.rows("SELECT * FROM outbox WHERE study_uid = ? ORDER BY id", [study_uid])
        return [_entry_from_row(row) for row in rows]

    def hold(self, entry: OutboxEntry, reason: HoldReason) -> None:
        self._stop_sending(entry, DeliveryState.HELD, reason)

    def supersede(self, entry: OutboxEntry) -> None:
        self._stop_sending(entry, DeliveryState.SUPERSEDED, None)

    def mark_wrong_prior(self, entry: OutboxEntry) -> None:
        """The entry is not offered again, and the study's next assessment replaces it."""
        self.supersede(entry)
        self._db.execute("UPDATE outbox SET gist = ? WHERE id = ?", [WRONG_PRIOR, entry.id])

    def _stop_sending(
        self, entry: OutboxEntry, state: DeliveryState, reason: HoldReason | None
    ) -> None:
        """Give up an entry that is due. One that was offered with no answer becomes unconfirmed."""
        self._db.execute(
            """UPDATE outbox SET state = iif(state = 'sending', 'unconfirmed', ?), hold_reason = ?,
               note = NULL, changed_at = ? WHERE id = ? AND state IN ('waiting', 'sending')""",
            [state, reason, timestamp(), entry.id],
        )

    def hold_restored(self) -> int:
        """Hold every entry that is due, and return the number of their studies."""
        due = "state IN ('waiting', 'sending')"
        studies = self._db.value(f"SELECT count(DISTINCT study_uid) FROM outbox WHERE {due}")
        self._db.execute(
            f"""UPDATE outbox SET state = 'held', hold_reason = ?, note = NULL, changed_at = ?
                WHERE {due}""",
            [HoldReason.DUE_AT_BACKUP, timestamp()],
        )
        return int(studies)

    def readdress(self, entry: OutboxEntry, patient: str) -> None:
        self._db.execute("UPDATE outbox SET patient = ? WHERE id = ?", [patient, entry.id])

    def last_sent_to(self, accession: str | None) -> OutboxEntry | None:
        """The message that the RIS got last for this order, from any study."""
        row = self._db.row(
            """SELECT * FROM outbox WHERE accession = ? AND +state = 'sent'
               ORDER BY changed_at DESC, id DESC LIMIT 1""",
            [accession],
        )
        return _entry_from_row(row) if row else None

    def readdress_all(self, study_uid: str, patient: str, to: str) -> None:
        sql = "UPDATE outbox SET patient = ? WHERE study_uid = ? AND patient = ?"
        self._db.execute(sql, [to, study_uid, patient])

    def readdressed_studies(self, patient: str) -> list[str]:
        """The patient's studies that have an entry under another ID."""
        rows = self._db.stream(
            """SELECT DISTINCT study_uid FROM images WHERE patient = ? AND EXISTS (
                   SELECT 1 FROM outbox WHERE study_uid = images.study_uid
                   AND patient != images.patient)""",
            [patient],
        )
        return [uid for (uid,) in rows]

    def studies_sent_to(self, accession: str) -> list[str]:
        sql = "SELECT DISTINCT study_uid FROM outbox WHERE accession = ?"
        return [uid for (uid,) in self._db.stream(sql, [accession])]

    def owed_withdrawals(self, patients: Collection[str]) -> list[str]:
        """Their orders in the RIS that may still show another patient's result."""
        rows = self._db.stream(
            f"""SELECT DISTINCT accession FROM outbox AS owed INDEXED BY outbox_withdrawals
                WHERE gist = '{WITHDRAWAL}' AND state IN ('waiting', 'sending', 'held')
                AND patient IN (SELECT value FROM json_each(?)) AND NOT EXISTS (
                    SELECT 1 FROM outbox WHERE accession = owed.accession AND id > owed.id
                    AND +state = 'sent')""",
            [json.dumps([*patients])],
        )
        return [each for (each,) in rows]

    def unsendable_withdrawals(self) -> list[str]:
        """The references of the studies with a withdrawal that was held in the past week."""
        since = datetime.now(UTC) - timedelta(weeks=1)
        sql = f"""SELECT DISTINCT reference FROM outbox AS held INDEXED BY outbox_withdrawals
                  JOIN studies ON uid = study_uid
                  WHERE gist = '{WITHDRAWAL}' AND state = 'held' AND held.changed_at > ?
                  AND NOT EXISTS (
                      SELECT 1 FROM outbox WHERE study_uid = uid AND id > held.id
                      AND accession = held.accession AND +state != 'held')"""
        return [each for (each,) in self._db.stream(sql, [timestamp(since)])]

    def mark_sending(self, entry: OutboxEntry, sop_class: str) -> bool:
        """Record that an entry is about to be offered. Return False if it is no longer due."""
        sql = """UPDATE outbox SET state = 'sending', sop_class = ?
                 WHERE id = ? AND state IN ('waiting', 'sending')"""
        with self._db.transaction():
            is_due = bool(self._db.execute(sql, [str(sop_class), entry.id]))
            if (
                is_due
                and not entry.is_withdrawal
                and self._db.value(
                    "SELECT status = 'assessed' FROM results WHERE study_uid = ? AND revision = ?",
                    [entry.study_uid, entry.revision],
                )
            ):
                StudyStore(self._db).mark_shown(entry.study_uid)
            return is_due

    def mark_sent(self, entry: OutboxEntry) -> None:
        self._db.execute(
            """UPDATE outbox SET state = 'sent', hold_reason = NULL, note = NULL, changed_at = ?
               WHERE id = ?""",
            [timestamp(), entry.id],
        )

    def mark_refused(self, entry: OutboxEntry) -> None:
        """The peer has refused the entry, so it returns to its state before `mark_sending`."""
        self._db.execute(
            "UPDATE outbox SET state = ? WHERE id = ? AND state = 'sending'",
            [entry.state, entry.id],
        )

    def record_error(self, entry: OutboxEntry, note: str) -> None:
        self._db.execute(
            """UPDATE outbox SET note = ?, changed_at = ?
               WHERE id = ? AND state IN ('waiting', 'sending')""",
            [note, timestamp(), entry.id],
        )

    def held_corrections(self, reason: HoldReason) -> list[str]:
        """The studies with a result in PACS whose latest revision is held for this reason."""
        rows = self._db.rows(
            """SELECT DISTINCT study_uid FROM outbox AS held
               WHERE state IN ('held', 'unconfirmed') AND hold_reason = ?
               AND revision = (SELECT max(revision) FROM results WHERE study_uid = held.study_uid)
               AND EXISTS (SELECT 1 FROM outbox WHERE study_uid = held.study_uid
                           AND +state IN ('sent', 'unconfirmed'))""",
            [reason],
        )
        return [row["study_uid"] for row in rows]

    def count(self) -> dict[DeliveryState, int]:
        counts = row_counts(self._db, "outbox")
        return {state: counts[state] for state in DeliveryState}

    def count_studies(self) -> StudyDeliveries:
        counts = row_counts(self._db, "outbox studies")
        return StudyDeliveries(
            counts["sent"], counts["waiting"] + counts["sending"], counts["held"]
        )

    def waiting_since(self) -> str | None:
        sql = "SELECT min(created_at) FROM outbox WHERE state IN ('waiting', 'sending')"
        moment: str | None = self._db.value(sql)
        return moment

    def last_failure(self) -> str | None:
        note: str | None = self._db.value(
            """SELECT note FROM outbox WHERE state IN ('waiting', 'sending') AND note NOT NULL
               ORDER BY changed_at DESC LIMIT 1"""
        )
        return note
