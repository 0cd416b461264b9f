"""What a user can say about an export, on the command line or in the console."""

from dataclasses import dataclass

from birads.dates import DateOrder
from birads.errors import InputError
from birads.label import Language
from ris_bridge.exports.headings import SIDE_COLUMNS
from ris_bridge.exports.layout import ExportLayout
from ris_bridge.tables.files import DEFAULT_ENCODING


@dataclass(frozen=True)
class ExportOptions:
    """A column is named by its heading. Two ``density_columns`` are one for each breast."""

    accession_column: str | None = None
    study_column: str | None = None
    density_columns: tuple[str, ...] = ()
    side_column: str | None = None
    report_column: str | None = None
    race_column: str | None = None
    patient_column: str | None = None
    date_column: str | None = None
    date_order: DateOrder | None = None
    language: Language | None = None
    sheet: str | None = None
    encoding: str = DEFAULT_ENCODING

    def __post_init__(self) -> None:
        if self.density_columns and self.report_column:
            raise InputError(
                "Labels come from densities or from reports, and not from both.",
                "Give either --density-column or --report-column.",
            )
        if len(self.density_columns) > len(SIDE_COLUMNS):
            raise InputError(
                "There are too many columns of densities.",
                "Give --density-column once, or once for each breast.",
            )

    def layout(self) -> ExportLayout:
        density_names = SIDE_COLUMNS if len(self.density_columns) > 1 else ["density"]
        columns = {
            "accession_number": self.accession_column,
            "study_instance_uid": self.study_column,
            **dict(zip(density_names, self.density_columns, strict=False)),
            "laterality": self.side_column,
            "report": self.report_column,
            "race": self.race_column,
            "patient_id": self.patient_column,
            "study_date": self.date_column,
        }
        named = {name: heading for name, heading in columns.items() if heading}
        return ExportLayout(self.encoding, self.sheet, named, self.language, self.date_order)
