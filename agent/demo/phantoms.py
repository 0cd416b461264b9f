"""Phantom studies as DICOM files, with a different scanner for each site."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from agent.demo.phantom_pixels import Pixels, draw_breast, glandular_share
from birads.density import Density
from birads.header import PHANTOM_MANUFACTURER

_VIEWS = {"CC": ("399162004", "cranio-caudal"), "MLO": ("399368009", "medio-lateral oblique")}
_FOUR_VIEWS = (("L", "CC"), ("L", "MLO"), ("R", "CC"), ("R", "MLO"))
_TWO_VIEWS = (("L", "CC"), ("R", "MLO"))  # half the work, and a model still sees both views


@dataclass(frozen=True)
class PhantomScanner:
    """How a scanner's pictures look, and how it stores them."""

    name: str
    gamma: float
    blur: float
    noise: float
    encoding: Literal["linear", "sigmoid", "inverse"]
    synthetic_2d: bool = False


@dataclass(frozen=True)
class PhantomSite:
    name: str
    patients: int
    mix: tuple[float, float, float, float]
    scanner: PhantomScanner


SITES = (
    PhantomSite(
        "north", 60, (0.2, 0.35, 0.3, 0.15), PhantomScanner("crisp", 1.0, 0.3, 0.01, "linear")
    ),
    PhantomSite(
        "west", 45, (0.35, 0.45, 0.15, 0.05), PhantomScanner("grainy", 0.7, 0.3, 0.04, "sigmoid")
    ),
    PhantomSite(
        "south", 55, (0.1, 0.2, 0.4, 0.3), PhantomScanner("soft", 1.4, 1.2, 0.005, "inverse")
    ),
)
LATE_SITE = PhantomSite(
    "east",
    40,
    (0.2, 0.3, 0.3, 0.2),
    PhantomScanner("tomo", 2.2, 0.6, 0.03, "linear", synthetic_2d=True),
)
LATER_PATIENTS = 35
"""How many patients each site gets after the job, so that it can validate the model."""


def write_phantom_site(site: PhantomSite, folder: Path, *, later: bool = False) -> None:
    """Write two views of each patient and labels.csv. The same site always gives the same files."""
    first, count = (2001, LATER_PATIENTS) if later else (1001, site.patients)
    random = np.random.default_rng([*site.name.encode(), first])
    lines = ["accession_number,density"]
    for number in range(first, first + count):
        accession = f"{site.name.upper()}{number}"
        density = Density.of_grade(random.choice(4, p=site.mix))
        (folder / accession).mkdir(parents=True)
        for image in phantom_study(accession, density, site.scanner, random, _TWO_VIEWS):
            name = f"{image.ImageLaterality}{image.ViewPosition}.dcm"
            image.save_as(folder / accession / name, enforce_file_format=True)
        lines.append(f"{accession},{density}")
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")


def phantom_study(
    accession: str,
    density: Density,
    scanner: PhantomScanner,
    random: np.random.Generator,
    views: Iterable[tuple[str, str]] = _FOUR_VIEWS,
) -> Iterator[Dataset]:
    share = glandular_share(density, random)
    for side, view in views:
        breast = draw_breast(share, oblique=view == "MLO", random=random)
        picture = cv2.GaussianBlur(breast**scanner.gamma, (0, 0), scanner.blur)
        picture = picture + random.normal(0, scanner.noise, breast.shape) * (breast > 0)
        if scanner.synthetic_2d:
            picture = _as_synthetic_2d(picture.astype(np.float32)) * (breast > 0)
        image = _header(accession, side, view, scanner)
        shown = np.clip(picture if side == "L" else picture[:, ::-1], 0, 1).astype(np.float32)
        _set_pixels(image, shown, scanner)
        yield image


def _as_synthetic_2d(picture: Pixels) -> Pixels:
    """Imitate a view made from slices: smeared along the tube's sweep, with its edges enhanced."""
    smeared = cv2.GaussianBlur(picture, (1, 0), 0.1, sigmaY=1.5)
    return np.asarray(1.6 * smeared - 0.6 * cv2.GaussianBlur(smeared, (0, 0), 4), np.float32)


def _header(accession: str, side: str, view: str, scanner: PhantomScanner) -> Dataset:
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    image.SOPClassUID = uid.DigitalMammographyXRayImageStorageForPresentation
    image.StudyInstanceUID = uid.generate_uid(entropy_srcs=[accession])
    image.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[accession, "series"])
    image.SOPInstanceUID = uid.generate_uid(entropy_srcs=[accession, side, view])
    image.PatientID, image.PatientName, image.PatientSex = accession, f"Phantom^{accession}", "F"
    image.AccessionNumber, image.StudyDate = accession, "20260101"
    image.Modality, image.PresentationIntentType = "MG", "FOR PRESENTATION"
    image.Manufacturer, image.ManufacturerModelName = PHANTOM_MANUFACTURER, scanner.name
    image.ImageType = [
        "DERIVED",
        "PRIMARY",
        *(["TOMOSYNTHESIS", "GENERATED_2D"] if scanner.synthetic_2d else [""]),
    ]
    image.ImageLaterality, image.ViewPosition = side, view
    code = Dataset()
    code.CodingSchemeDesignator = "SCT"
    code.CodeValue, code.CodeMeaning = _VIEWS[view]
    image.ViewCodeSequence = [code]
    return image


def _set_pixels(image: Dataset, shown: Pixels, scanner: PhantomScanner) -> None:
    """Store values that the image's own window turns back into ``shown``."""
    image.WindowCenter, image.WindowWidth = 2048, 4096
    stored = 4095 * (1 - shown if scanner.encoding == "inverse" else shown)
    if scanner.encoding == "sigmoid":
        image.WindowWidth, image.VOILUTFunction = 1000, "SIGMOID"
        stored = 2048 + 500 * np.arctanh(0.998 * (2 * shown - 1))
    photometric = "MONOCHROME1" if scanner.encoding == "inverse" else "MONOCHROME2"
    pixels = np.rint(stored).astype(np.uint16)
    image.set_pixel_data(pixels, photometric, 12, generate_instance_uid=False)
