"""Stored results with a chosen category, for tests that need no model to run."""

import hashlib

from agent.home.job_kinds import JobKind
from birads.result import ImageResult, ModelReference, Result
from tests.support.records import Woman, send


def assess(site, uid, density="b", model="unknown-model", **fields):
    """Do what the study's queued assessment would, with this outcome."""
    used = [ImageResult(sop_instance_uid=each, used=True) for each in site.images.contents(uid)]
    fields = {
        "status": "assessed" if density else "not_assessed",
        "density": density,
        "accession_number": site.studies.get(uid).accession,
        "images": used if density else (),
        "model": model and ModelReference(id=model, backend="test"),
    } | fields
    with site.db.transaction():
        site.studies.add_result(
            uid, Result(study_instance_uid=uid, **fields), site.patients.of_study(uid)
        )
        site.db.execute("DELETE FROM queue WHERE kind = ? AND key = ?", [JobKind.ASSESS, uid])
    return uid


def assessed(site, accession, density="b", woman=None, *, result=(), **image):
    """Store a one-image study with its result, and return its UID."""
    woman = woman or Woman(f"ID{hashlib.sha256(accession.encode()).hexdigest()[:8]}")
    with site.db.transaction():
        return assess(site, send(site, woman, accession, **image), density, **dict(result))
