"""Select the labelled images that a site can train or test on, by split or by a frozen name."""

import json
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

from birads.cohort import UNLABELLED, Cohort, Example
from birads.decoded_image import check_render_version
from birads.density import Density
from birads.header import PHANTOM_MANUFACTURER, UNKNOWN_DEVICE, ImageHeader
from birads.slices import may_be_slice
from birads.split import Split
from store.database import Database, timestamp
from store.site.label_matches import JoinedStudy, LabelMatchStore
from store.site.label_totals import LabelTotals, PersonTotals
from store.site.patients import PatientIndex
from store.site.withdrawals import WithdrawalStore

_IMAGES = """
    SELECT picture, render_version, header, iif(sender IS NULL, '', received_at) FROM images
    WHERE study_uid = ? AND reason IS NULL AND picture NOT IN damaged_pictures ORDER BY sop_uid
"""
_WAIT_FOR_NEXT_SLICE = timedelta(hours=1)


class _LazySplits(Mapping[str, Split]):
    """Patients with their splits. Their number is known without loading them."""

    def __init__(self, count: Callable[[], int], load: Callable[[], dict[str, Split]]) -> None:
        self._count, self._load = count, load

    def __len__(self) -> int:
        return self._count()

    def __iter__(self) -> Iterator[str]:
        return iter(self._splits)

    def __getitem__(self, patient: str) -> Split:
        return self._splits[patient]

    @cached_property
    def _splits(self) -> dict[str, Split]:
        return self._load()


class CohortSelector:
    """Selects cohorts, always without the patients who have opted out or were erased.

    ``allows_influenced_labels`` says whether a split takes labels given after Densa's result.
    """

    def __init__(
        self,
        db: Database,
        patients: PatientIndex,
        withdrawals: WithdrawalStore,
        allows_influenced_labels: Callable[[Split], bool],
    ) -> None:
        self._db = db
        self._patients = patients
        self._withdrawals = withdrawals
        self._allows_influenced_labels = allows_influenced_labels
        self._totals = LabelTotals(db)
        self._local = threading.local()

    def select(self, split: Split) -> Cohort:
        """Return one split's usable, labelled images, in an order independent of arrival."""
        allows_influenced_labels = self._allows_influenced_labels(split)
        return [
            example
            for study in self._not_withdrawn(LabelMatchStore(self._db).studies())
            if study.split is split
            for example in self._examples(study, allows_influenced_labels=allows_influenced_labels)
        ]

    def fit_to_test(self) -> dict[Split, Cohort]:
        """Return every split's cohort, with only the labels that the test split allows."""
        allows_influenced_labels = self._allows_influenced_labels(Split.TEST)
        cohorts: dict[Split, Cohort] = {split: [] for split in Split}
        for study in self._not_withdrawn(LabelMatchStore(self._db).studies()):
            if study.split:
                cohorts[study.split] += self._examples(
                    study, allows_influenced_labels=allows_influenced_labels
                )
        return cohorts

    def unlabelled(self) -> Cohort:
        """Return every usable image of the training patients, without labels."""
        return [
            example
            for study in self._not_withdrawn(LabelMatchStore(self._db).studies())
            if study.split is Split.TRAIN
            for example in self._images(study, UNLABELLED)
        ]

    def latest(self, count: int) -> Cohort:
        """Return the usable images of the latest studies, newest first and without labels."""
        studies = self._not_withdrawn(
            map(LabelMatchStore(self._db).study, self.latest_studies(count))
        )
        return [example for study in studies for example in self._images(study, UNLABELLED)]

    def latest_studies(self, count: int) -> list[str]:
        rows = self._db.rows(
            """SELECT uid FROM studies
               WHERE EXISTS (SELECT 1 FROM images WHERE study_uid = uid AND reason IS NULL)
               ORDER BY rowid DESC LIMIT ?""",
            [count],
        )
        return [row["uid"] for row in rows]

    def count(self) -> tuple[int, dict[Split, int]]:
        """Count the labelled studies, and the patients that each split can use."""
        totals = self._person_totals()
        patients = {split: self._usable_in(split, totals)[split] for split in Split}
        return totals.labelled_studies, patients

    def patients_fit_to_test(self) -> Mapping[str, Split]:
        """Return the patients of `fit_to_test`, each with her split."""
        only_independent = not self._allows_influenced_labels(Split.TEST)
        return _LazySplits(
            lambda: self._usable_in(Split.TEST, self._person_totals()).total(),
            lambda: self._totals.splits(only_independent=only_independent),
        )

    def surely_has_unseen_patients(self, count: int) -> bool:
        """Whether so many test patients can validate any model. False decides nothing."""
        only_independent = not self._allows_influenced_labels(Split.TEST)
        return self._totals.has_untrained_test_persons(count, only_independent=only_independent)

    @contextmanager
    def counting_once(self) -> Iterator[None]:
        """Within the block, this thread counts the patients only once."""
        self._local.totals = self._totals.persons()
        try:
            yield
        finally:
            self._local.totals = None

    def _person_totals(self) -> PersonTotals:
        return getattr(self._local, "totals", None) or self._totals.persons()

    def _usable_in(self, split: Split, totals: PersonTotals) -> Counter[str]:
        """Count each split's patients who have a label that ``split`` would allow."""
        return totals.labelled if self._allows_influenced_labels(split) else totals.independent

    def withdrawn(self) -> set[str]:
        return self._withdrawals.patients("opted_out") | self._withdrawals.patients("erased")

    def _not_withdrawn(self, studies: Iterable[JoinedStudy | None]) -> Iterator[JoinedStudy]:
        withdrawn = self.withdrawn()
        return (study for study in studies if study and study.person not in withdrawn)

    def record(self, job: str, split: Split, cohort: Cohort) -> None:
        """Record which patients a job used, under each of their IDs."""
        with self._db.transaction():
            for person in {example.patient for example in cohort}:
                for patient in filter(self._patients.is_known, self._patients.identities(person)):
                    self._db.execute(
                        "INSERT OR IGNORE INTO job_patients VALUES (?, ?, ?)", [job, patient, split]
                    )

    def used_by(self, job: str, splits: Sequence[Split]) -> set[str]:
        """Return the patients that a job used in these splits, with later merges applied."""
        rows = self._db.stream(
            """SELECT coalesce(person, patient) FROM job_patients LEFT JOIN aliases USING (patient)
               WHERE job = ? AND split IN (SELECT value FROM json_each(?))""",
            [job, json.dumps(splits)],
        )
        return {person for (person,) in rows}

    def _examples(self, study: JoinedStudy, *, allows_influenced_labels: bool) -> Iterator[Example]:
        chosen = study.labels.chosen
        label = chosen.label if chosen and allows_influenced_labels else study.labels.independent
        if label and label.density:
            yield from self._images(study, label.density)

    def _images(self, study: JoinedStudy, density: Density | int) -> Iterator[Example]:
        if person := study.person:
            for picture, render_version, stored, sent_at in self._db.stream(_IMAGES, [study.uid]):
                check_render_version(render_version)
                header = ImageHeader.model_validate_json(stored)
                acquisition, device = header.acquisition, header.device_name
                if may_be_slice(acquisition) and sent_at > timestamp(
                    datetime.now(UTC) - _WAIT_FOR_NEXT_SLICE
                ):
                    continue
                assert acquisition.laterality  # screening has checked it
                yield Example(
                    picture=picture,
                    patient=person,
                    study=study.uid,
                    laterality=acquisition.laterality,
                    density=density,
                    phantom=header.manufacturer == PHANTOM_MANUFACTURER,
                    age=study.age,
                    race=study.labels.race,
                    device=None if device == UNKNOWN_DEVICE else device,
                    kind=acquisition.kind,
                    view=acquisition.view,
                )


class FrozenCohorts:
    """A frozen cohort never grows. It loses an image that may no longer be used in its split."""

    def __init__(self, db: Database, cohorts: CohortSelector) -> None:
        self._db = db
        self._cohorts = cohorts

    def exists(self, name: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM frozen_cohorts WHERE name = ? LIMIT 1", [name]))

    def freeze(self, name: str) -> None:
        """Freeze all three splits under a name, unless that name exists."""
        if self.exists(name):
            return
        self.keep(name, {split: self._cohorts.select(split) for split in Split})

    def keep(self, name: str, cohorts: Mapping[Split, Cohort]) -> None:
        rows = [
            (name, split, example.study, example.picture, example.density)
            for split, cohort in cohorts.items()
            for example in cohort
        ]
        with self._db.transaction():
            self._db.execute_many(
                "INSERT OR IGNORE INTO frozen_cohorts VALUES (?, ?, ?, ?, ?)", rows
            )

    def select(self, name: str, split: Split) -> Cohort:
        return self.relabel(name, self._cohorts.select(split), split)

    def relabel(self, name: str, cohort: Cohort, split: Split | None = None) -> Cohort:
        """Keep the images that were frozen, in ``split`` or in any, with their frozen labels."""
        sql = """SELECT study_uid, picture, density FROM frozen_cohorts
                 WHERE name = ? AND split = coalesce(?, split)"""
        labels = {
            (uid, picture): label for uid, picture, label in self._db.stream(sql, [name, split])
        }
        return [
            replace(example, density=Density(label))
            for example in cohort
            if (label := labels.get((example.study, example.picture)))
        ]
