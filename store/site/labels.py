"""Store density labels. A newer one never overwrites an older, and may precede its images."""

import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import fields
from itertools import islice
from operator import attrgetter
from pathlib import Path

from birads.errors import RefusedError
from birads.label import Label, LabelSource, accession_key
from store import lock
from store.database import YIELD_SECONDS, Database, timestamp
from store.site.withdrawals import WithdrawalStore

COLUMNS = tuple(field.name for field in fields(Label))
IS_STORED = "(import IS NULL OR import NOT IN unfinished_imports)"

_ROWS_PER_TRANSACTION = 10_000
_CHANGES_PER_TRANSACTION = 2_500  # each also marks summaries as stale
_values = attrgetter(*COLUMNS)
_INSERT = f"""
    INSERT INTO labels ({", ".join(COLUMNS)}, recorded_at, import, influenced)
    VALUES ({", ".join("?" * len(COLUMNS))}, ?, ?, EXISTS (
        SELECT 1 FROM studies WHERE shown_at NOT NULL AND uid IN (
            SELECT study_uid FROM accessions WHERE match_key = ? UNION ALL SELECT ?)))
"""
# The last label from a file about the same study, under any of its names.
_LAST_EXPORTED = f"""
    SELECT density, accession, study_uid, loose, patient, evidence, race FROM labels WHERE id = (
        SELECT max(id) FROM labels WHERE source = 'export' AND {IS_STORED}
        AND coalesce(study_uid = :uid, true) AND coalesce(+patient = :patient, true) AND (
            match_key = :key AND (accession = :accession OR loose OR :loose) OR study_uid = :uid
            OR match_key IN (SELECT match_key FROM accessions WHERE study_uid = :uid)
               AND (loose OR accession IN (SELECT accession FROM accessions WHERE study_uid = :uid))
            OR study_uid IN (SELECT study_uid FROM accessions WHERE accession = :accession)))
"""


class LabelStore:
    """Each label records whether Densa's result for its study had been shown or sent by then.

    A label of an erased patient is dropped.
    """

    def __init__(self, db: Database, withdrawals: WithdrawalStore, import_lock: Path) -> None:
        self._withdrawals = withdrawals
        self._db = db
        self._import_lock = import_lock

    def add(self, label: Label) -> None:
        if self._withdrawals.admits(label):
            self._db.execute(_INSERT, _parameters(label, timestamp(), None))

    def reports(self, accession: str) -> list[Label]:
        rows = self._db.rows(
            f"""SELECT {", ".join(COLUMNS)} FROM labels
                WHERE match_key = ? AND accession = ? AND source = ? ORDER BY id""",
            [accession_key(accession), accession, LabelSource.HL7],
        )
        return [Label.stored(*row.values()) for row in rows]

    def last_recorded(self) -> str | None:
        """Return when the last label from the RIS arrived, by HL7 or in an export."""
        moment: str | None = self._db.value(
            "SELECT recorded_at FROM labels WHERE source != 'reader' ORDER BY id DESC LIMIT 1"
        )
        return moment

    def has(self, accession: str) -> bool:
        sql = f"SELECT 1 FROM labels WHERE match_key = ? AND {IS_STORED} LIMIT 1"
        return bool(self._db.value(sql, [accession_key(accession)]))

    def add_export(self, labels: Iterable[Label]) -> int:
        """Store all of the labels or none, and return how many were new or changed.

        They are written in short transactions, so that images keep arriving, and count only
        once the last is in. What an interrupted import has left is removed by the next.
        """
        with self._importing():
            self._remove_unfinished()
            import_id = self._db.insert("unfinished_imports", {"id": None})
            added = 0
            changed = filter(
                self._is_new_or_changed, filter(self._withdrawals.label_filter(), labels)
            )
            next_write_at = 0.0
            while batch := list(islice(changed, _ROWS_PER_TRANSACTION)):
                time.sleep(max(next_write_at - time.monotonic(), 0))
                now = timestamp()
                with self._db.transaction():
                    self._db.execute_many(
                        _INSERT, (_parameters(each, now, import_id) for each in batch)
                    )
                added += len(batch)
                next_write_at = time.monotonic() + YIELD_SECONDS
            self._db.execute("DELETE FROM unfinished_imports WHERE id = ?", [import_id])
            return added

    def undo_import(self) -> int:
        """Remove the labels of the last import that added any, and return how many."""
        with self._importing():
            self._remove_unfinished()
            last = self._db.value("SELECT max(import) FROM labels WHERE import NOT NULL")
            count = int(self._db.value("SELECT count(*) FROM labels WHERE import = ?", [last]))
            if count:
                self._db.insert("unfinished_imports", {"id": last})
                self._remove_unfinished()
            return count

    def forget_subgroups(self) -> None:
        """Erase all races and ages, in batches."""
        for table, column in (("labels", "race"), ("studies", "age")):
            batch_of_rows = f"""SELECT rowid FROM {table} WHERE {column} NOT NULL
                                LIMIT {_CHANGES_PER_TRANSACTION}"""
            while self._db.value(batch_of_rows):
                self._db.execute(
                    f"UPDATE {table} SET {column} = NULL WHERE rowid IN ({batch_of_rows})"
                )
                time.sleep(YIELD_SECONDS)
                self._db.truncate_wal()  # the WAL holds them too

    def _importing(self) -> AbstractContextManager[None]:
        busy = RefusedError("Another import of labels is running.", "Wait until it has ended.")
        return lock.exclusive(self._import_lock, busy=busy)

    def _is_new_or_changed(self, label: Label) -> bool:
        key = label.accession and accession_key(label.accession)
        names = {"accession": label.accession, "uid": label.study_uid, "loose": label.loose}
        last = self._db.first(_LAST_EXPORTED, {"key": key, "patient": label.patient, **names})
        current = (label.density, *names.values(), label.patient, label.evidence)
        return last is None or last[:-1] != current or label.race not in (None, last[-1])

    def _remove_unfinished(self) -> None:
        batch_of_rows = f"""SELECT id FROM labels WHERE import IN unfinished_imports
                            LIMIT {_CHANGES_PER_TRANSACTION}"""
        while self._db.execute(f"DELETE FROM labels WHERE id IN ({batch_of_rows})"):
            time.sleep(YIELD_SECONDS)
        self._db.execute("DELETE FROM unfinished_imports")


def _parameters(label: Label, now: str, import_id: int | None) -> tuple[object, ...]:
    key = label.accession and accession_key(label.accession)
    return (*_values(label), now, import_id, key, label.study_uid)
