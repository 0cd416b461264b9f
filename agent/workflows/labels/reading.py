"""The category that a reader gives a study."""

from agent.home.site import Site
from birads.density import Density
from birads.errors import NotFoundError
from birads.label import Label, Source


def set_label(site: Site, uid: str, density: Density, **who: str) -> None:
    arriving, study = site.spool.waiting(uid), site.studies.get(uid)
    if study is None and not arriving:
        raise unknown_study()
    with site.db.transaction():
        site.labels.add(Label(density, Source.READER, study_uid=uid, edition=5))
        site.audit.record("label_set", study=study and study.reference, **who)


def unknown_study() -> NotFoundError:
    return NotFoundError(
        "No study with this UID has reached Densa.",
        "Check the UID, and send the study from PACS. An upload is not stored.",
    )
