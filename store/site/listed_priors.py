"""The earlier densities that each summary image lists, so that a retry shows the same ones."""

import json
from collections.abc import Collection
from dataclasses import asdict

from birads.dates import parse_date
from birads.density import Density
from birads.prior_density import PriorDensities, PriorDensity
from store.database import Database, Row
from store.site.outbox import MAY_HAVE_ARRIVED, Outbox, OutboxEntry

_AMONG = "study_uid IN (SELECT value FROM json_each(?))"


class ListedPriorStore:
    """A row is deleted with its outbox entry, and with the study that it describes."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def of_entry(self, entry: OutboxEntry) -> PriorDensities | None:
        """None unless they have been fixed."""
        total = self._db.value("SELECT total FROM prior_lists WHERE entry = ?", [entry.id])
        if total is None:
            return None
        rows = self._db.rows("SELECT * FROM listed_priors WHERE entry = ? ORDER BY id", [entry.id])
        return PriorDensities(tuple(map(_prior, rows)), total)

    def fix(self, entry: OutboxEntry, priors: PriorDensities) -> None:
        self.forget(entry)
        self._db.insert("prior_lists", {"entry": entry.id, "total": priors.total})
        for prior in priors.listed:
            day = prior.day and f"{prior.day:%Y%m%d}"
            self._db.insert("listed_priors", asdict(prior) | {"entry": entry.id, "day": day})

    def forget(self, entry: OutboxEntry) -> None:
        self._db.execute("DELETE FROM prior_lists WHERE entry = ?", [entry.id])

    def summaries_listing(self, studies: Collection[str]) -> list[OutboxEntry]:
        """The summaries in PACS that list one of these studies, and that none has replaced."""
        rows = self._db.stream(
            f"""SELECT id, study_uid FROM outbox AS summary
                WHERE id IN (SELECT entry FROM listed_priors WHERE {_AMONG})
                AND id = (SELECT max(id) FROM outbox WHERE study_uid = summary.study_uid
                          AND kind = summary.kind AND {MAY_HAVE_ARRIVED})""",
            [json.dumps([*studies])],
        )
        outbox = Outbox(self._db)
        return [
            each for number, uid in [*rows] for each in outbox.entries(uid) if each.id == number
        ]

    def erase(self, studies: Collection[str]) -> set[str]:
        """Take studies off every list. Return the studies whose summary must be replaced."""
        summaries = self.summaries_listing(studies)
        for entry in summaries:
            Outbox(self._db).mark_wrong_prior(entry)
        self._db.execute(f"DELETE FROM listed_priors WHERE {_AMONG}", [json.dumps([*studies])])
        return {entry.study_uid for entry in summaries}


def _prior(row: Row) -> PriorDensity:
    density, label = (row[key] and Density(row[key]) for key in ("density", "label"))
    day = parse_date(row["day"])
    return PriorDensity(
        row["study_uid"], day, row["status"], row["revision"], density, row["score"], label
    )
