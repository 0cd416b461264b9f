"""Take images into the store, and decide when their study is complete."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from agent.home.site import Site
from agent.workflows.kinds import ASSESS
from birads.reading import Reading
from dicom_bridge.decoders import Decoders
from store.queue import Priority

_STANDARD_VIEWS = {(side, view) for side in "LR" for view in ("CC", "MLO")}


def ingest_spooled(site: Site, decoders: Decoders, name: str) -> None:
    """A crash at any point repeats this harmlessly."""
    path = site.spool.folder / name
    if path.exists():
        _store(site, decoders.read(path), Priority.LIVE)
    site.spool.remove(name)


def import_files(
    site: Site, decoders: Decoders, files: Sequence[Path]
) -> Iterator[tuple[Path, Reading, bool]]:
    """Yield each file with its reading and whether that was news. The files stay where they are."""
    for file, reading in zip(files, decoders.read_all(files), strict=True):
        is_news = reading.header is not None and _store(site, reading, Priority.BACKGROUND)
        yield file, reading, is_news


def _store(site: Site, reading: Reading, priority: Priority) -> bool:
    def schedule(study: str) -> None:
        complete = site.images.views(study) >= _STANDARD_VIEWS
        site.queue.put(
            ASSESS, study, priority, 0 if complete else site.settings.dicom.quiet_seconds
        )

    return site.images.add(reading, schedule)
