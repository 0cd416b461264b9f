"""`densa trace`: the history of one study."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.options import HomeOption, JsonOption, current_user, open_site
from agent.terminal import format_timestamp, print_json, print_table, say
from birads.plurals import count_of

if TYPE_CHECKING:
    from agent.results.trace import (
        StudyTrace,
        TracedDelivery,
        TracedImage,
        TracedLabel,
        TracedRevision,
    )

app = typer.Typer()


@app.command()
def trace(
    accession: Annotated[str, typer.Argument(help="An accession number, or a study's UID.")],
    home: HomeOption,
    *,
    as_json: JsonOption = False,
) -> None:
    """Show a study's history: the images received and used, its results, deliveries and labels."""
    from agent.results.trace import trace_studies
    from agent.results.visibility import audit_result_access

    site = open_site(home)
    studies = trace_studies(site, accession)
    with_results = [study.study_instance_uid for study in studies if study.results]
    audit_result_access(site, with_results, current_user())
    if as_json:
        print_json(studies)
        return
    for study in studies:
        _print_trace(study, has_destination=site.settings.results.has_destination)


def _print_trace(study: "StudyTrace", *, has_destination: bool) -> None:
    number, day = study.accession_number or "none", study.study_date or "unknown"
    say(f"Study {study.study_instance_uid}, accession {number}, date {day}")
    _print_section(
        ("Received", "From", "View", "Instance", "Outcome"), map(_image_row, study.images)
    )
    _print_section(("Assessed", "Revision", "Model", "Result"), map(_result_row, study.results))
    _print_section(
        ("Delivery", "Revision", "Object", "Instance", "State"),
        map(_delivery_row, study.deliveries),
    )
    _print_section(
        ("Labelled", "Source", "Density", "Influenced by Densa", "Current label"),
        map(_label_row, study.labels),
    )
    if study.label_conflict:
        say(study.label_conflict.sentence)
    say("")
    if study.shown_at:
        say(
            f"Its density was first shown, exported or sent at {format_timestamp(study.shown_at)}. "
            "`densa audit --accession NUMBER` says to whom."
        )
    if study.pending:
        say(f"A result is still to come. DICOM objects waiting to be decoded: {study.arriving}.")
    elif not study.deliveries and has_destination:
        say(
            "Nothing was sent, since results.pacs or results.ris was not set then. "
            "To have a result sent, send the study again."
        )
    elif not study.deliveries:
        say("Nothing was sent, since results.pacs or results.ris is not set.")


def _image_row(image: "TracedImage") -> Sequence[object]:
    if image.reason:
        outcome = f"{image.reason}: {image.detail}"
    else:
        outcome = "used" if image.used else "usable"
    if image.admitted_by:
        outcome += f" See {image.admitted_by}."
    if image.version > 1:
        outcome += f" (version {image.version}, which replaced different content)"
    return (
        format_timestamp(image.received_at),
        image.sender or "import",
        " ".join(filter(None, (image.laterality, image.view))) or None,
        image.sop_instance_uid,
        outcome,
    )


def _result_row(result: "TracedRevision") -> Sequence[object]:
    if result.density:
        outcome = f"density {result.density} from {count_of(result.images_used, 'image')}"
    else:
        outcome = f"not assessed, {result.reason}: {result.detail}"
    return format_timestamp(result.made_at), result.revision, result.model, outcome


def _delivery_row(delivery: "TracedDelivery") -> Sequence[object]:
    number = delivery.accession_number
    return (
        format_timestamp(delivery.changed_at),
        delivery.revision,
        f"{delivery.kind} withdrawal" if delivery.withdraws else delivery.kind,
        f"accession {number}" if number else delivery.sop_instance_uid,
        f"{delivery.state}: {delivery.note}" if delivery.note else delivery.state,
    )


def _label_row(label: "TracedLabel") -> Sequence[object]:
    return (
        format_timestamp(label.recorded_at),
        " ".join(filter(None, (label.source, label.status))),
        label.density or "withdrawn",
        "yes" if label.influenced else "no",
        "yes" if label.counts else "no",
    )


def _print_section(header: tuple[str, ...], rows: Iterable[Sequence[object]]) -> None:
    if rows := list(rows):
        say("")
        print_table(header, rows)
