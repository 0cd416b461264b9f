"""How an export is to be read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from birads.dates import DateOrder
from birads.label import Label, Language, ReportStatus
from ris_bridge.exports.patients import PatientLinker
from ris_bridge.report_text.custom_phrases import CustomPhrases
from ris_bridge.report_text.parsed_density import Abstention
from ris_bridge.tables.files import DEFAULT_ENCODING


@dataclass(frozen=True)
class ExportLayout:
    """``columns`` gives a heading in place of the usual ones, by the names of `HEADINGS`.

    Without ``identify``, the columns about the patient are not read. ``on_abstention`` gets each
    report without a density, with the sentences that may hold one.
    """

    encoding: str = DEFAULT_ENCODING
    sheet: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    language: Language | None = None
    date_order: DateOrder | None = None
    with_race: bool = False
    identify: PatientLinker | None = None
    phrases: CustomPhrases = ()
    statuses: Mapping[str, ReportStatus] = field(default_factory=dict)
    on_abstention: Callable[[Label, Abstention, list[str]], None] = lambda *_: None
