"""DICOM files for tests."""

from copy import deepcopy
from datetime import date

import numpy as np
from pydicom.uid import generate_uid

from agent.demo.phantoms import SITES, phantom_study
from birads.decoded_image import DecodedImage
from birads.density import Density
from birads.header import Acquisition, ImageHeader, PatientId

GENERATED_2D = ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"]


def study(accession="ACC1", density="c", scanner=0, **attributes):
    """The four views of a phantom. An attribute of None is removed."""
    random = np.random.default_rng(list(accession.encode()))
    images = list(phantom_study(accession, Density(density), SITES[scanner].scanner, random))
    for image in images:
        for keyword, value in attributes.items():
            if value is None:
                image.pop(keyword, None)
            else:
                setattr(image, keyword, value)
        image.file_meta.MediaStorageSOPClassUID = image.SOPClassUID
    return images


def save(images, folder):
    folder.mkdir(parents=True, exist_ok=True)
    start = len(list(folder.iterdir()))
    paths = [folder / f"{start + number}.dcm" for number in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save_as(path, enforce_file_format=True)
    return paths


def write_site(folder, patients, scanner=0):
    """Labelled patients with one CC view each, in the layout of `demo --data`."""
    rows = ["accession_number,density"]
    for number in range(patients):
        accession, density = f"S{scanner}P{number}", "abcd"[number % 4]
        random = np.random.default_rng([scanner, number])
        views = phantom_study(accession, Density(density), SITES[scanner].scanner, random)
        save([next(views)], folder / accession)
        rows.append(f"{accession},{density}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


def today(accession="ACC1", **attributes):
    return study(accession, **{"StudyDate": f"{date.today():%Y%m%d}"} | attributes)


def copies(image, count, name="P", **attributes):
    """One-image studies of different patients, without the time that drawing each would take."""
    for number in range(count):
        copy = deepcopy(image)
        copy.PatientID = copy.AccessionNumber = f"{name}{number}"
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
            setattr(copy, keyword, generate_uid(entropy_srcs=[copy.PatientID, keyword]))
        for keyword, value in attributes.items():
            setattr(copy, keyword, value(number) if callable(value) else value)
        yield copy


def another(image, name, **attributes):
    """A further image of the same study, in a series of its own."""
    copy = deepcopy(image)
    for keyword in ("SeriesInstanceUID", "SOPInstanceUID"):
        setattr(copy, keyword, generate_uid(entropy_srcs=[image.SOPInstanceUID, name, keyword]))
    for keyword, value in attributes.items():
        setattr(copy, keyword, value)
    return copy


def synthetic(image, **attributes):
    """The synthetic 2D view that a tomosynthesis unit makes beside this image."""
    return another(image, "synthetic", **{"ImageType": GENERATED_2D} | attributes)


def slices(image, count, **attributes):
    """A volume as Fujifilm may send it: one series, each slice with a synthetic view's header."""
    bare = {"ImageType": ["DERIVED", "PRIMARY"], "ManufacturerModelName": "FDR-3000AWS"}
    series = another(image, "slices").SeriesInstanceUID
    return [
        another(image, f"slice {number}", **bare | attributes, SeriesInstanceUID=series)
        for number in range(count)
    ]


def enter(site, accession, patient, uid=None, issuer="", picture=None):
    """Put a one-image study straight into the store, and return its UID."""
    uid = uid or generate_uid(entropy_srcs=[accession, patient, issuer])
    header = ImageHeader(
        sop_instance_uid=generate_uid(),
        study_instance_uid=uid,
        accession_number=accession,
        patient=PatientId(id=patient, issuer=issuer),
        acquisition=Acquisition(laterality="L", view="CC"),
    )
    if picture is None:
        picture = np.random.default_rng(list(patient.encode())).integers(0, 9, (4, 4), np.uint16)
    site.images.add(DecodedImage(header, picture), lambda _: None)
    return uid
