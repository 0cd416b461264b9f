"""The labelled images that a site can train or test on."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from birads.density import Density
from birads.header import UNKNOWN_DEVICE, ImageKind, ImageSource, Laterality

UNLABELLED = -1


@dataclass(frozen=True, slots=True)
class Example:
    """One image with its study's label. ``patient`` is a pseudonym and ``picture`` a store key.

    An integer ``density`` is a class index of a data set other than mammograms, or `UNLABELLED`.
    """

    picture: str
    patient: str
    study: str
    laterality: Laterality
    density: Density | int
    phantom: bool = False
    age: int | None = None
    race: str | None = None
    device: str | None = None
    kind: ImageKind = ImageKind.TRUE_2D
    view: str | None = None

    @property
    def source(self) -> ImageSource:
        return ImageSource(self.device or UNKNOWN_DEVICE, self.kind)

    @property
    def grade(self) -> int:
        return self.density.grade if isinstance(self.density, Density) else self.density


Cohort = list[Example]


def count_patients(cohort: Cohort) -> int:
    return len(patients_of(cohort))


def sample_patients(cohort: Cohort, count: int) -> Cohort:
    """Return the images of at most ``count`` patients.

    Pseudonyms are hashes, so the first in sorted order are a random sample.
    """
    chosen = set(sorted(patients_of(cohort))[:count])
    return [example for example in cohort if example.patient in chosen]


def sample_studies(cohorts: Iterable[Cohort], count: int) -> Cohort:
    """Return the images of at most ``count`` studies, ordered by cohort and then by patient.

    A study counts once for each kind of image that it has.
    """
    ordered = [
        example for cohort in cohorts for example in sorted(cohort, key=lambda each: each.patient)
    ]
    studies = studies_of(split_by_kind(ordered))[:count]
    return [ordered[position] for images in studies for position in images]


def patients_of(cohort: Cohort) -> set[str]:
    return {example.patient for example in cohort}


def patient_weights(cohort: Cohort) -> list[float]:
    """Each patient weighs 1, however many images she has."""
    images = Counter(example.patient for example in cohort)
    return [1 / images[example.patient] for example in cohort]


def studies_of(cohort: Cohort) -> list[list[int]]:
    """Group the positions of a cohort's images by study."""
    studies: dict[str, list[int]] = {}
    for position, example in enumerate(cohort):
        studies.setdefault(example.study, []).append(position)
    return list(studies.values())


def served_images(cohort: Cohort) -> list[list[int]]:
    """Like `studies_of`, but as in a result, a synthetic image gives way to a true one."""
    studies = studies_of(cohort)
    synthetic = {row for row, each in enumerate(cohort) if each.kind is ImageKind.SYNTHETIC_2D}
    if not synthetic:
        return studies
    views = [(each.study, each.laterality, each.view) for each in cohort]
    true_views = {view for row, view in enumerate(views) if row not in synthetic}
    return [
        [row for row in images if row not in synthetic or views[row] not in true_views]
        for images in studies
    ]


def split_by_kind(cohort: Cohort) -> Cohort:
    """Return the same images, with each kind of image in a study as a study of its own."""
    return [replace(each, study=f"{each.study} {each.kind}") for each in cohort]
