"""Assess files, with no site and nothing stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent.workflows.assess import Scored, assess, score
from birads.reasons import Reason
from birads.result import Result
from dicom_bridge.decoders import Decoders
from inference.model import Model


@dataclass(frozen=True)
class Predictions:
    """``unreadable`` has the files that could not be assigned to any study."""

    results: list[Result]
    unreadable: dict[Path, Reason]


def predict_files(files: Sequence[Path], model: Model, decoders: Decoders) -> Predictions:
    studies: dict[str, list[Scored]] = {}
    unreadable = {}
    for file, reading in zip(files, decoders.read_all(files), strict=True):
        if reading.header is None:
            unreadable[file] = reading.reason or Reason.UNREADABLE
        else:
            studies.setdefault(reading.header.study_instance_uid, []).append(score(reading, model))
    return Predictions([assess(images, model) for images in studies.values()], unreadable)
