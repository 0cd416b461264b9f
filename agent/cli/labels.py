"""Import and manage the radiologists' labels, which training and validation use."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent.cli.options import HomeOption, JsonOption, OptionalHomeOption, current_user, open_site
from agent.terminal import ProgressCounter, print_json, print_table, say, warn
from birads.dates import DateOrder
from birads.density import Density
from birads.errors import InputError, NotFoundError, RefusedError
from birads.label import Language
from birads.plurals import count_of, first_few

if TYPE_CHECKING:
    from agent.home.settings.labels import LabelSettings
    from agent.labels.file_import import LabelImportSummary
    from agent.labels.label_status import LabelStatus
    from store.site.label_totals import CountWithExamples
    from store.site.unparsed_sentences import UnparsedSentence

app = typer.Typer(no_args_is_help=True)

_ROWS_SHOWN = 50

EncodingOption = Annotated[
    str, typer.Option(metavar="NAME", help="The text encoding, such as cp1252.")
]


def _column_option(content: str) -> Any:
    return typer.Option(metavar="HEADING", help=f"The column with {content}.")


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="A CSV, TSV or xlsx file.")],
    home: HomeOption,
    *,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only check the file, and store nothing.")
    ] = False,
    accession_column: Annotated[str | None, _column_option("accession numbers")] = None,
    study_column: Annotated[str | None, _column_option("study UIDs")] = None,
    density_column: Annotated[
        list[str] | None,
        _column_option("densities. Give it twice for the left and the right breast"),
    ] = None,
    side_column: Annotated[str | None, _column_option("the breast that a row is about")] = None,
    report_column: Annotated[str | None, _column_option("whole reports")] = None,
    race_column: Annotated[str | None, _column_option("race or ethnicity")] = None,
    patient_column: Annotated[str | None, _column_option("patient IDs")] = None,
    date_column: Annotated[str | None, _column_option("the studies' dates")] = None,
    date_order: Annotated[
        DateOrder | None, typer.Option(help="How to read 01/02/2025. Default: as either day.")
    ] = None,
    language: Annotated[Language | None, typer.Option(help="Default: labels.language.")] = None,
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sheet of a workbook to read.")
    ] = None,
    encoding: EncodingOption = "utf-8-sig",
    as_json: JsonOption = False,
) -> None:
    """Import labels by accession number or study UID. Their images may arrive later."""
    from agent.labels.export_options import ExportOptions
    from agent.labels.file_import import import_labels

    try:
        options = ExportOptions(
            accession_column=accession_column,
            study_column=study_column,
            density_columns=tuple(dict.fromkeys(density_column or ())),
            side_column=side_column,
            report_column=report_column,
            race_column=race_column,
            patient_column=patient_column,
            date_column=date_column,
            date_order=date_order,
            language=language,
            sheet=sheet,
            encoding=encoding,
        )
    except InputError as error:
        raise typer.BadParameter(error.remedy) from None
    imported = import_labels(
        open_site(home),
        file,
        options.layout(),
        dry_run=dry_run,
        progress=ProgressCounter("rows").tick,
        by=current_user(),
    )
    if as_json:
        print_json(imported)
    else:
        _print_import(imported, dry_run=dry_run)
    if not imported.labels:
        raise InputError(f"{file} holds no usable label.", "Give each row a density from a to d.")


@app.command(hidden=True)
def import_upload(
    upload_id: str,
    options: str,
    home: HomeOption,
    *,
    dry_run: Annotated[bool, typer.Option("--dry-run")] = False,
) -> None:
    """Check or import an export that was uploaded in the console, with its options as JSON."""
    from agent.labels import uploads

    uploads.import_upload(
        open_site(home),
        upload_id,
        uploads.OPTIONS_JSON.validate_json(options),
        dry_run=dry_run,
        progress=ProgressCounter("rows").tick,
    )


@app.command()
def undo(home: HomeOption) -> None:
    """Remove the labels that the last import added, so that the earlier ones count again."""
    site = open_site(home)
    count = site.labels.undo_import()
    if not count:
        raise NotFoundError("There is no import to undo.", "See `densa labels status`.")
    site.audit.record("labels_undone", labels=count)
    say(f"Removed the {count_of(count, 'label')} of the last import.")


@app.command()
def parse(
    language: Annotated[Language | None, typer.Option(help="Default: labels.language.")] = None,
    home: OptionalHomeOption = None,
    encoding: EncodingOption = "utf-8-sig",
    *,
    as_json: JsonOption = False,
) -> None:
    """Read the density from a report on standard input. With --home, taught phrases apply."""
    from ris_bridge.report_text.parse import MAX_CHARACTERS, parse_report

    settings = _label_settings(home)
    if not (language := language or settings.language):
        raise typer.BadParameter("Add --language en, de, fr or es, or set labels.language.")
    try:
        with open(sys.stdin.fileno(), encoding=encoding, closefd=False) as stdin:
            text = stdin.read(MAX_CHARACTERS + 1)
    except (UnicodeError, LookupError):
        raise InputError(
            f"The report is not text in the encoding {encoding}.",
            "Name its encoding, as in --encoding cp1252 or utf-16.",
        ) from None
    parsed = parse_report(text, language, settings.taught)
    if as_json:
        print_json({"density": parsed.density, "reason": parsed.reason})
    elif parsed.reason:
        say(f"No density ({parsed.reason}). {parsed.reason.sentence}")
    else:
        say(f"Density {parsed.density}")


def _label_settings(home: Path | None) -> "LabelSettings":
    """Fall back to the defaults, since DENSA_HOME need not name a site for this command."""
    from agent.home.layout import SITE_SETTINGS
    from agent.home.settings.labels import LabelSettings

    if home is None:
        return LabelSettings()
    if not (home / SITE_SETTINGS).exists():
        warn(f"{home} is not a site's home, so no taught phrase is used.")
        return LabelSettings()
    from agent.home.site import site_settings_file

    return site_settings_file(home).load().labels


@app.command()
def abstentions(
    home: HomeOption,
    *,
    clear: Annotated[bool, typer.Option("--clear", help="Delete the stored sentences.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List the most common sentences in reports from which no density could be read."""
    from agent.labels.abstentions import commonest_abstentions

    site = open_site(home)
    if clear:
        site.unparsed_sentences.clear()
    sentences = commonest_abstentions(site)
    if as_json:
        print_json(sentences)
    elif sentences:
        _print_abstentions(sentences)
    else:
        say("No unrecognised sentence has appeared in several patients' reports.")


@app.command()
def teach(
    phrase: Annotated[str, typer.Argument(help="Words that state one category in your reports.")],
    density: Annotated[Density, typer.Argument(case_sensitive=False, help="That category.")],
    home: HomeOption,
) -> None:
    """Read a phrase as a category from now on, in HL7 reports and exports."""
    from agent.labels import taught_phrases

    taught_phrases.add_density_phrase(open_site(home), phrase, density, current_user())
    say(f"The phrase now gives {density}. Import or send the earlier reports again.")


@app.command()
def unteach(
    phrase: Annotated[str, typer.Argument(help="The phrase, as it was taught.")], home: HomeOption
) -> None:
    """Remove a taught phrase."""
    from agent.labels import taught_phrases

    taught_phrases.remove_density_phrase(open_site(home), phrase, current_user())
    say("The phrase is removed. The labels that were read with it stay.")


@app.command()
def status(home: HomeOption, *, as_json: JsonOption = False) -> None:
    """Show studies without labels, labels without studies, conflicts and the distributions."""
    from agent.labels.label_status import read_label_status
    from agent.labels.summary_refresh import catch_up_if_stopped

    site = open_site(home)
    catch_up_if_stopped(site.db, site.lock)
    label_status = read_label_status(site)
    if as_json:
        print_json(label_status)
    else:
        print_table((), _status_rows(label_status))
        _print_abstentions(label_status.abstentions)


@app.command()
def export(
    home: HomeOption,
    file: Annotated[
        Path | None, typer.Argument(help="The file to create. Default: standard output.")
    ] = None,
    *,
    history: Annotated[
        bool, typer.Option("--history", help="Include labels that were replaced.")
    ] = False,
) -> None:
    """Write the labels as CSV that is safe to open in a spreadsheet."""
    from agent.labels.csv_export import write_labels_csv

    site = open_site(home)
    if file is None:
        count = write_labels_csv(site, sys.stdout, history=history)
    else:
        if file.exists():
            raise RefusedError(f"{file} exists, and is untouched.", "Name a new file.")
        file.touch(0o600)
        with file.open("w", encoding="utf-8-sig", newline="") as out:
            count = write_labels_csv(site, out, history=history)
        warn(f"Wrote {count_of(count, 'label')} to {file}. Accession numbers are patient data.")
    site.audit.record("labels_exported", labels=count)


def _print_import(imported: "LabelImportSummary", *, dry_run: bool) -> None:
    from agent.labels.import_report import describe_import

    for rejection in imported.rejected[:_ROWS_SHOWN]:
        say(f"Row {rejection.row}: {rejection.reason}")
    if len(imported.rejected) > _ROWS_SHOWN:
        say("More rows were rejected. --json lists them all.")
    for sentence in describe_import(imported, dry_run=dry_run):
        say(sentence)
    _print_abstentions(imported.abstentions)


def _print_abstentions(sentences: Sequence["UnparsedSentence"]) -> None:
    if sentences:
        say("These sentences recur in reports without a density. See `densa labels teach`.")
        print_table(
            ("Reports", "Reason", "Sentence"),
            ((each.reports, each.reason, each.text) for each in sentences),
        )


def _status_rows(label_status: "LabelStatus") -> Iterator[tuple[str, str]]:
    yield "Labelled studies", str(label_status.labelled)
    yield "Categories", _format_distribution(label_status.categories)
    yield "Sources", _format_distribution(label_status.sources)
    yield "Splits", _format_distribution(label_status.splits)
    for name, counts in label_status.subgroups.items():
        yield name.capitalize(), _format_distribution(counts)
    yield "Influenced", f"{label_status.influenced} labelled after Densa's result was shown or sent"
    yield (
        "Independent",
        f"{label_status.independent} labelled without it, so usable to validate a model",
    )
    yield "Studies without a label", _format_count_with_examples(label_status.studies_without_label)
    yield "Labels without a study", _format_count_with_examples(label_status.labels_without_study)
    yield "Conflicts", str(sum(each.count for each in label_status.conflicts.values()))
    for conflict, studies in label_status.conflicts.items():
        yield f"  {conflict}", _format_count_with_examples(studies)
        yield "", conflict.sentence
    if label_status.hl7:
        last = max(each.last_at for each in label_status.hl7.values())
        counts = {outcome: each.count for outcome, each in label_status.hl7.items()}
        yield (
            "HL7",
            f"{_format_distribution(counts)}; the last at {last[:19].replace('T', ' ')} UTC",
        )
    if unknown := label_status.unknown_statuses:
        yield (
            "Unknown statuses",
            ", ".join(f'"{name}" {each.count}' for name, each in unknown.items()),
        )
        yield "", "Such reports give no label. Add their statuses to labels.statuses."


def _format_distribution(counts: Mapping[Any, int]) -> str:
    total = sum(counts.values()) or 1
    return ", ".join(f"{name} {count} ({count / total:.0%})" for name, count in counts.items())


def _format_count_with_examples(studies: "CountWithExamples") -> str:
    return f"{studies.count}: {first_few(studies.examples)}" if studies.count else "0"
