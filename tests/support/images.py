"""DICOM files for tests."""

import numpy as np

from agent.demo.phantoms import SITES, phantom_study
from birads.density import Density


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
