"""Cohorts that keep their images and labels under a name, so that jobs compare."""

from dataclasses import replace

from birads.cohort import Cohort
from birads.density import Density
from birads.split import Split
from store.database import Database
from store.site.cohorts import Cohorts


class FrozenCohorts:
    """A frozen cohort never grows. It loses an image that may no longer be used in its split."""

    def __init__(self, db: Database, cohorts: Cohorts) -> None:
        self._db = db
        self._cohorts = cohorts

    def exists(self, name: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM frozen_cohorts WHERE name = ? LIMIT 1", [name]))

    def freeze(self, name: str) -> None:
        """All three splits at once, unless that has been done."""
        if self.exists(name):
            return
        rows = [
            (name, split, example.study, example.picture, example.density)
            for split in Split
            for example in self._cohorts.select(split)
        ]
        with self._db.transaction():
            self._db.execute_many(
                "INSERT OR IGNORE INTO frozen_cohorts VALUES (?, ?, ?, ?, ?)", rows
            )

    def select(self, name: str, split: Split) -> Cohort:
        sql = "SELECT study_uid, picture, density FROM frozen_cohorts WHERE name = ? AND split = ?"
        labels = {
            (uid, picture): label for uid, picture, label in self._db.stream(sql, [name, split])
        }
        return [
            replace(example, density=Density(label))
            for example in self._cohorts.select(split)
            if (label := labels.get((example.study, example.picture)))
        ]
