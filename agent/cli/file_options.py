"""What `densa predict` and `densa inspect` share. Both work on files and need no site."""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.terminal import say

if TYPE_CHECKING:
    from dicom_bridge.decoding.pool import DecoderPool


class OptionalKind(StrEnum):
    SYNTHETIC_2D = "synthetic_2d"
    COMPUTED_RADIOGRAPHY = "computed_radiography"
    FILM = "film"


PathsArgument = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="DICOM files or folders.")
]
AdmitOption = Annotated[
    list[OptionalKind] | None,
    typer.Option(
        help="Also accept this kind of image, like the screening setting of that name. Repeatable."
    ),
]


def open_decoders(admit: list[OptionalKind] | None) -> "DecoderPool":
    from birads.screening import EligibilitySettings
    from dicom_bridge.decoding.pool import DecoderPool

    screening = EligibilitySettings.model_validate({kind.value: True for kind in admit or ()})
    return DecoderPool(screening=lambda: screening)


def suggest_admit(reasons: Iterable[str | None]) -> None:
    """These reasons speak of a site's settings, which a command on files does not read."""
    found = set(reasons)
    if options := [f"--admit {kind}" for kind in OptionalKind if kind in found]:
        say(f"This command reads no settings. To admit such images, give {' '.join(options)}.")
