"""Radiologists' categories. They are only ever added, and may come before their images."""

from collections.abc import Mapping
from itertools import islice

from birads.density import Density
from store.database import Database, timestamp

_ROWS_PER_TRANSACTION = 2000


class Labels:
    """Each label records whether Densa had already given a density for the study."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add_export(self, labels: Mapping[str, Density]) -> int:
        """Add labels by accession number, and return how many were new or changed.

        Transactions are short, so that images keep arriving. Running it again after an
        interruption adds only what is missing.
        """
        added = 0
        remaining = iter(labels.items())
        while batch := list(islice(remaining, _ROWS_PER_TRANSACTION)):
            now = timestamp()
            with self._db.transaction():
                for accession, density in batch:
                    added += self._db.execute(
                        """INSERT INTO labels
                               (accession, density, source, result_available, recorded_at)
                           SELECT :accession, :density, 'export', EXISTS (
                               SELECT 1 FROM studies JOIN results ON study_uid = uid
                               WHERE accession = :accession AND status = 'assessed'
                           ), :now
                           WHERE :density IS NOT (
                               SELECT density FROM labels WHERE accession = :accession
                               ORDER BY id DESC LIMIT 1
                           )""",
                        {"accession": accession, "density": density.value, "now": now},
                    )
        return added

    def add_reader(self, study_uid: str, density: Density) -> None:
        self._db.execute(
            """INSERT INTO labels (study_uid, density, source, result_available, recorded_at)
               SELECT :uid, :density, 'reader', EXISTS (
                   SELECT 1 FROM results WHERE study_uid = :uid AND status = 'assessed'
               ), :now""",
            {"uid": study_uid, "density": density.value, "now": timestamp()},
        )
