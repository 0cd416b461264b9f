"""A site that is told of patients directly, and the RIS's files as its messages leave them."""

from dataclasses import dataclass
from datetime import date

import numpy as np
from pydicom.uid import generate_uid

from agent.pipeline.image_storage import store_image
from agent.privacy import erasure
from agent.privacy.patient_lookup import pseudonyms_by_patient_id
from birads.decoded_image import DecodedImage
from birads.header import Acquisition, ImageHeader, PatientId, PatientStudyAttributes
from store.queue import Priority
from store.site.spool import Arrival
from tests.support.ris import header, segment

TODAY = f"{date.today():%Y%m%d}"
LAST_YEAR = f"{date.today().year - 1}{date.today():%m}01"


@dataclass(frozen=True)
class Woman:
    id: str
    name: str = ""
    born: str = ""

    @property
    def attributes(self):
        return {"PatientID": self.id, "PatientName": self.name, "PatientBirthDate": self.born}


def send(
    site, woman, accession, study=None, image=None, day=TODAY, picture=None, issuer="", **fields
):
    """Store one image as if it had been read from a file, and return its study's UID."""
    study = study or generate_uid(entropy_srcs=[woman.id, woman.name, accession])
    image = image or generate_uid()
    header = ImageHeader(
        sop_instance_uid=image,
        study_instance_uid=study,
        accession_number=accession,
        study_date=day,
        patient=PatientId(id=woman.id, issuer=issuer),
        **{"acquisition": Acquisition(laterality="L", view="CC")} | fields,
    )
    stated = {"IssuerOfPatientID": issuer, "StudyDate": day, "StudyTime": "", "PatientSex": "F"}
    identity = PatientStudyAttributes(
        character_set=("ISO_IR 192",), attributes=woman.attributes | stated
    )
    if picture is None:
        picture = np.random.default_rng(list(image.encode())).integers(0, 9, (4, 4), np.uint16)
    store_image(site, DecodedImage(header, picture, identity=identity), Priority.LIVE, Arrival())
    return study


def erase(site, patient_id):
    erasure.erase_patients(
        site,
        [pseudonyms_by_patient_id(site.patients, site.withdrawals, PatientId(id=patient_id))],
        "test",
    )


def report(woman, accession, text, day=TODAY, status="F", changed="", ids=None):
    pid = segment("PID", f3=ids or woman.id, f5=woman.name, f7=woman.born)
    order = segment("OBR", f1="1", f3=accession, f7=day, f22=changed, f25=status)
    return "\r".join([header("ORU^R01"), pid, order, f"OBX|1|TX|REP^Report||{text}"]) + "\r"


def filed(message):
    """A message's patient ID, accession number and category. A withdrawal has no category."""
    rows = [line.split("|") for line in message.split("\r")]
    pid, order, density = (next(r for r in rows if r[0] == name) for name in ("PID", "OBR", "OBX"))
    return pid[3].split("^")[0], order[3], density[5].split("^")[3] if density[5] else None


def in_ris(messages):
    """The category that stands for each patient ID and accession number."""
    last = {(patient, order): density for patient, order, density in map(filed, messages)}
    return {key: density for key, density in last.items() if density}
