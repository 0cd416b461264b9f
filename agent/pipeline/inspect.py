"""Show what Densa makes of files, without a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import imagecodecs

from birads.header import ImageHeader, ImageKind, Laterality
from birads.reasons import Reason
from birads.screening import reported_kind
from birads.slices import find_slices, reason_among
from dicom_bridge.decoding.pool import DecoderPool


@dataclass(frozen=True)
class FileInspection:
    path: Path
    eligible: bool
    reason: Reason | None
    detail: str | None
    laterality: Laterality | None
    view: str | None
    kind: ImageKind | None
    png: Path | None


def inspect_files(
    files: Sequence[Path], png_folder: Path | None, decoders: DecoderPool
) -> list[FileInspection]:
    """With a folder, also save every picture that can be rendered, eligible or not."""
    screened, taken = [], set[str]()
    for file, decoded in zip(
        files, decoders.read_all(files, always_render=bool(png_folder)), strict=True
    ):
        png = None
        if png_folder and decoded.picture is not None:
            png_folder.mkdir(parents=True, exist_ok=True)
            png = png_folder / _unique_png_name(file.stem, taken)
            png.write_bytes(imagecodecs.png_encode(decoded.picture))
        screened.append((file, decoded.header, decoded.reason, png))
    slices = find_slices(header for _, header, _, _ in screened)
    return [
        _inspection(file, header, reason_among(slices, header, reason), png)
        for file, header, reason, png in screened
    ]


def _inspection(
    file: Path, header: ImageHeader | None, reason: Reason | None, png: Path | None
) -> FileInspection:
    view = header.acquisition.view if header else None
    return FileInspection(
        path=file,
        eligible=reason is None,
        reason=reason,
        detail=reason.sentence_for(view) if reason else None,
        laterality=header.acquisition.laterality if header else None,
        view=view,
        kind=reported_kind(header, reason),
        png=png,
    )


def _unique_png_name(stem: str, taken: set[str]) -> str:
    """Files in different folders often share a name. The later ones get -2, -3 and so on."""
    names = (f"{stem}-{number}.png" if number > 1 else f"{stem}.png" for number in count(1))
    name = next(name for name in names if name not in taken)
    taken.add(name)
    return name
