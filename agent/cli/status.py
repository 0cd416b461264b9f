"""`densa status`: the state of a site or a coordinator."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer

from agent.cli.options import HomeOption, JsonOption
from agent.terminal import format_bytes, format_timestamp, print_json, print_table
from birads.plurals import count_of

if TYPE_CHECKING:
    from agent.health.status import CoordinatorStatus, DeliveryStatus, DiskStatus, SiteStatus

app = typer.Typer()

Rows = Iterator[tuple[str, str]]

_REFUSALS_SHOWN = 5
_MAX_FORECAST_YEARS = 10


@app.command("status")
def status_(home: HomeOption, *, as_json: JsonOption = False) -> None:
    """Show the state of a site, including what it has sent, or the state of a coordinator."""
    from agent.health.status import CoordinatorStatus, read_coordinator_status, read_site_status
    from agent.home.site import Site
    from agent.home.site_or_coordinator import open_like_daemon
    from agent.labels.summary_refresh import catch_up_if_stopped

    opened = open_like_daemon(home)
    if isinstance(opened, Site):
        catch_up_if_stopped(opened.db, opened.lock)
    status = (
        read_site_status(opened) if isinstance(opened, Site) else read_coordinator_status(opened)
    )
    if as_json:
        print_json(status)
        return
    if isinstance(status, CoordinatorStatus):
        rows = list(_coordinator_rows(status))
    else:
        rows = [
            *_listener_rows(status),
            *_image_rows(status),
            *_model_rows(status),
            *_federation_rows(status),
        ]
    print_table((), [*rows, *_problem_rows(status)])


def _coordinator_rows(status: "CoordinatorStatus") -> Rows:
    yield "Coordinator", status.address
    yield "Daemon", _describe_daemon("densa coordinator serve", is_running=status.running)
    yield "Sites", f"{status.sites} enrolled. Online: {', '.join(status.online) or 'none'}"
    yield "Jobs", ", ".join(f"{count} {state}" for state, count in status.jobs.items()) or "none"


def _listener_rows(status: "SiteStatus") -> Rows:
    yield "Site", status.site
    yield "Daemon", _describe_daemon("densa serve", is_running=status.running)
    yield "DICOM", status.dicom or "off (dicom.enabled)"
    yield "DICOMweb", status.dicomweb
    yield "REST", status.http
    yield "Console", f"{status.http}/console/"
    if status.hl7:
        yield "HL7", status.hl7


def _image_rows(status: "SiteStatus") -> Rows:
    from agent.backfill.progress import describe_backfill

    images = status.images
    yield "Images", f"{images.received} received, {images.pending} pending, {images.usable} usable"
    for reason, count in images.set_aside.items():
        setting = status.admitted_by.get(reason)
        yield "", f"{count} set aside: {reason}" + (f" (to admit: {setting})" if setting else "")
    yield "Disk", _describe_disk(status.disk)
    yield from _delivery_rows(status.results)
    if status.backfill:
        yield "Backfill", describe_backfill(status.backfill)


def _delivery_rows(results: "DeliveryStatus") -> Rows:
    if destinations := " and ".join(filter(None, (results.pacs, results.ris))):
        studies = results.studies
        sent = count_of(studies.sent, "study", "studies")
        yield (
            "Results",
            f"to {destinations}: {sent} sent, {studies.waiting:,} waiting, {studies.held:,} held",
        )
        if studies.held:
            yield (
                "",
                "Held results are not sent, for example because the study is old. "
                "`densa trace ACCESSION` gives the reason.",
            )
    else:
        yield "Results", "not sent. See results.pacs."


def _model_rows(status: "SiteStatus") -> Rows:
    studies = status.studies
    yield "Studies", f"{studies.total}, {studies.labelled} labelled, {studies.pending} pending"
    splits = ", ".join(f"{count} {split}" for split, count in status.patients.items())
    yield "Patients", f"{splits} (with a label)"
    if status.patients_needed_in_words:
        yield "", status.patients_needed_in_words
    serving = " on ".join(filter(None, (status.model, status.backend)))
    yield "Model", serving or "none, so studies are not assessed. See `densa model list`."
    for warning in status.model_warnings:
        yield "", f"In its validation, {warning}."
    if status.proposal:
        yield "", status.proposal
    if status.shadow:
        yield "", f"{status.shadow} is in shadow. See `densa model shadow`."


def _federation_rows(status: "SiteStatus") -> Rows:
    if federation := status.federation:
        yield (
            "Federation",
            f"{federation.site} at {federation.coordinator}: {federation.connection}",
        )
        if task := federation.task:
            progress = (
                f", round {task.round} of {task.rounds}" if task.round and task.rounds else ""
            )
            yield "", f"Working on {task.name}{progress}."
        if federation.jobs_waiting:
            waiting = count_of(federation.jobs_waiting, "job waits", "jobs wait")
            yield "", f"{waiting} for approval. See `densa jobs list`."
    else:
        yield "Federation", "not enrolled. Join with `densa enroll INVITATION`."
    yield "To coordinator", format_bytes(sum(totals.bytes for totals in status.sent.values()))
    for kind, totals in status.sent.items():
        messages = count_of(totals.messages, "message")
        if masked := status.sent_masked.get(kind):
            messages += f" ({masked:,} masked)"
        yield "", f"{kind}: {messages}, {format_bytes(totals.bytes)}"
    if status.failing_jobs:
        failing = count_of(
            status.failing_jobs, "delivery or other task is", "deliveries or other tasks are"
        )
        yield "Failing", f"{failing} being retried. See the log."


def _problem_rows(status: "SiteStatus | CoordinatorStatus") -> Rows:
    for port in status.ports:
        if not port.refused:
            continue
        yield "Refused", f"{port.refused} on the {port.name} port, since the daemon started"
        for refusal in port.refusals[:_REFUSALS_SHOWN]:
            last = format_timestamp(refusal.last_at)
            yield "", f"{refusal.count} x {refusal.sender}, last at {last}: {refusal.cause}"
    if status.awaiting_restart:
        yield "Settings", f"changed, and wait for a restart: {', '.join(status.awaiting_restart)}"
    yield "Verdict", status.verdict.summary
    for alert in status.alerts:
        yield "Alert", alert


def _describe_daemon(command: str, *, is_running: bool) -> str:
    return "running" if is_running else f"stopped. Start its service, or `{command}`."


def _describe_disk(disk: "DiskStatus") -> str:
    if not disk.free_bytes:
        return "below dicom.min_free_mb, so images are refused. Free some disk space."
    free = f"{format_bytes(disk.free_bytes)} usable"
    if disk.days_until_full is None:
        return f"{free}. No PACS has sent images recently, so there is no forecast."
    rate = f"at {format_bytes(disk.bytes_per_day)} a day"
    if disk.days_until_full > 365 * _MAX_FORECAST_YEARS:
        return f"{free}, enough for more than {_MAX_FORECAST_YEARS} years {rate}"
    return f"{free}, full in {count_of(disk.days_until_full, 'day')} {rate}"
