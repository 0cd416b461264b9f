"""Queries about the stored images that need no pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

from birads.decoded_image import check_render_version
from birads.header import Acquisition, ImageHeader
from birads.reasons import Reason
from birads.slices import may_be_slice
from store.database import Database
from store.site.patients import PatientIndex
from store.site.row_counts import row_counts

_STANDARD_VIEWS = {(side, view) for side in "LR" for view in ("CC", "MLO")}


@dataclass(frozen=True)
class ImageRecord:
    """``version`` counts the different contents that were received for this image."""

    header: ImageHeader
    reason: Reason | None
    sender: str | None
    syntax: str | None
    version: int
    received_at: str
    picture: str | None


class ImageCatalogue:
    def __init__(self, db: Database, patients: PatientIndex) -> None:
        self._db = db
        self._patients = patients

    def of_study(self, study_uid: str) -> list[ImageRecord]:
        rows = self._db.rows(
            """SELECT header, reason, sender, syntax, version, received_at, picture, render_version
               FROM images WHERE study_uid = ? ORDER BY id""",
            [study_uid],
        )
        for row in rows:
            check_render_version(row.pop("render_version"))
            row["header"] = ImageHeader.model_validate_json(row["header"])
            row["reason"] = row["reason"] and Reason(row["reason"])
        return [ImageRecord(**row) for row in rows]

    def usable_acquisitions(self, study_uid: str) -> list[Acquisition]:
        sql = "SELECT header FROM images WHERE study_uid = ? AND reason IS NULL"
        rows = self._db.rows(sql, [study_uid])
        return [ImageHeader.model_validate_json(row["header"]).acquisition for row in rows]

    def is_complete(self, study_uid: str, *, with_synthetic: bool = True) -> bool:
        """Whether the four standard views are stored and usable, and all are of one patient."""
        views = {
            (each.laterality, each.view)
            for each in self.usable_acquisitions(study_uid)
            if not each.synthetic_2d or (with_synthetic and not may_be_slice(each))
        }
        return views >= _STANDARD_VIEWS and self._patients.of_study(study_uid) is not None

    def count_by_reason(self) -> dict[str | None, int]:
        """Count the images by why they are ineligible. Usable ones are counted under None."""
        counts = row_counts(self._db, "images")
        usable = counts.pop("", 0)
        return {**counts, None: usable}

    def studies_with(self, reasons: Sequence[str], rendered_before: int) -> list[str]:
        """Return the studies with an image that has one of these reasons or an older rendering."""
        rows = self._db.rows(
            f"""SELECT DISTINCT study_uid FROM images WHERE study_uid NOT NULL
                AND (render_version < ? OR reason IN ({", ".join("?" * len(reasons))}))""",
            [rendered_before, *reasons],
        )
        return [row["study_uid"] for row in rows]

    def undamaged_uids(self, study_uid: str) -> set[str]:
        """Return the UIDs of a study's usable images whose pictures are not known as damaged."""
        rows = self._db.stream(
            """SELECT sop_uid FROM images WHERE study_uid = ? AND picture NOT NULL
               AND picture NOT IN damaged_pictures""",
            [study_uid],
        )
        return {uid for (uid,) in rows}

    def studies_assessed_without_a_picture(self) -> list[str]:
        """Return the studies whose latest result lists an image as unreadable."""
        rows = self._db.stream(
            """SELECT study_uid FROM results AS r WHERE instr(body, ?)
               AND revision = (SELECT max(revision) FROM results WHERE study_uid = r.study_uid)""",
            [f'"reason":"{Reason.UNREADABLE}"'],
        )
        return [uid for (uid,) in rows]

    def recent_picture_bytes(self) -> list[int]:
        sql = "SELECT bytes FROM images WHERE bytes NOT NULL ORDER BY id DESC LIMIT 1000"
        return [row["bytes"] for row in self._db.rows(sql)]
