"""What the drift monitor has recorded of each study under the serving model."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

from birads.header import ImageKind, ImageSource
from store.database import Database, timestamp

MAX_DEVICE_VERSIONS = 100

_MAX_NAME_LENGTH = 100


@dataclass(frozen=True)
class Observation:
    """A study that was not assessed has neither ``grade`` nor ``signature``."""

    id: int
    study_uid: str
    grade: int | None
    signature: list[float] | None


@dataclass(frozen=True)
class DeviceVersion:
    """A device with one version of its software, and one kind of its images."""

    device: str
    software: str
    kind: ImageKind
    studies: int
    last_seen: str

    @property
    def source(self) -> ImageSource:
        return ImageSource(self.device, self.kind)


class ObservationStore:
    """An observation with ``validates`` set belongs to the validation reference.

    It is of a test patient, and was recorded when the model began to serve.
    """

    def __init__(self, db: Database) -> None:
        self._db = db

    def add(
        self,
        uid: str,
        source: tuple[str, str],
        kind: ImageKind | None = None,
        *,
        validates: bool,
        grade: int | None,
        signature: Iterable[float] | None,
    ) -> None:
        """Record a study. One that is recorded again keeps its position in the order.

        A study that was not assessed has no ``kind``, and counts under that of its device's last
        study. So it is noticed when PACS stops sending the kind that is assessed.
        """
        device, software = (each[:_MAX_NAME_LENGTH] for each in source)
        packed = None if signature is None else array("f", signature).tobytes()
        self._db.execute(
            """INSERT INTO observations
                   (study_uid, device, software, kind, validates, grade, signature, seen_at)
               SELECT uid, ?, ?, ?, ?, ?, ?, ? FROM studies WHERE uid = ?
               ON CONFLICT (study_uid) DO UPDATE
               SET device = excluded.device, software = excluded.software, kind = excluded.kind,
                   grade = excluded.grade, signature = excluded.signature""",
            [
                device,
                software,
                kind or self._last_kind(device),
                validates,
                grade,
                packed,
                timestamp(),
                uid,
            ],
        )

    def sources(self) -> list[DeviceVersion]:
        """Return the device versions of live studies, the most recently seen first."""
        rows = self._db.stream(
            """SELECT device, software, kind, count(*), max(seen_at) FROM observations
               WHERE NOT validates GROUP BY device, software, kind ORDER BY 5 DESC LIMIT ?""",
            [MAX_DEVICE_VERSIONS],
        )
        return [
            DeviceVersion(device, software, ImageKind(kind), studies, last_seen)
            for device, software, kind, studies, last_seen in rows
        ]

    def validation_reference(self, source: ImageSource) -> list[Observation]:
        return self._select(source, "validates = 1 AND signature NOT NULL")

    def earliest(self, source: ImageSource, count: int, *, assessed: bool) -> list[Observation]:
        condition = "AND signature NOT NULL" if assessed else ""
        return self._select(source, f"validates = 0 {condition} ORDER BY id LIMIT ?", count)

    def latest(self, version: DeviceVersion, count: int) -> list[Observation]:
        """Return a device version's latest ``count`` observations, oldest first."""
        condition = "software = ? AND validates = 0 ORDER BY id DESC LIMIT ?"
        return self._select(version.source, condition, version.software, count)[::-1]

    def forget(self, device: str | None = None) -> int:
        sql = "DELETE FROM observations WHERE device = coalesce(?, device) COLLATE NOCASE"
        return self._db.execute(sql, [device])

    def _last_kind(self, device: str) -> str:
        sql = """SELECT kind FROM observations WHERE device = ? AND validates = ?
                 ORDER BY id DESC LIMIT 1"""
        kinds = (self._db.value(sql, [device, validates]) for validates in (0, 1))
        return next(filter(None, kinds), ImageKind.TRUE_2D)

    def _select(self, source: ImageSource, condition: str, *values: object) -> list[Observation]:
        rows = self._db.stream(
            f"""SELECT id, study_uid, grade, signature FROM observations
                WHERE device = ? AND kind = ? AND {condition}""",
            [*source, *values],
        )
        return [
            Observation(number, uid, grade, packed and array("f", packed).tolist())
            for number, uid, grade, packed in rows
        ]
