"""Read and verify the audit log of messages sent, approvals, promotions and results read."""

import fnmatch
import json
from pathlib import Path
from typing import Annotated

import typer

from agent.cli.options import HomeOption, JsonOption, OptionalHomeOption, open_home, open_site
from agent.terminal import print_json, say, warn
from birads.dates import parse_date
from birads.errors import DensaError, InputError

app = typer.Typer(invoke_without_command=True)

_MAX_LISTED = 10

EventsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--event", metavar="NAME", help="Only this event, such as sent or 'model_*'. Repeatable."
    ),
]
SinceOption = Annotated[
    str | None, typer.Option(metavar="YYYY-MM-DD", help="Only entries from this day on, in UTC.")
]
AccessionOption = Annotated[
    str | None, typer.Option(metavar="NUMBER", help="Only entries about this accession number.")
]


@app.callback()
def _list_by_default(
    context: typer.Context,
    home: OptionalHomeOption = None,
    event: EventsOption = None,
    since: SinceOption = None,
    accession: AccessionOption = None,
    *,
    as_json: JsonOption = False,
) -> None:
    if context.invoked_subcommand is None:
        if home is None:
            raise typer.BadParameter("Give it, or set DENSA_HOME.", param_hint="--home")
        list_(home, event, since, accession, as_json=as_json)


@app.command("list")
def list_(
    home: HomeOption,
    event: EventsOption = None,
    since: SinceOption = None,
    accession: AccessionOption = None,
    *,
    as_json: JsonOption = False,
) -> None:
    """Print the entries, oldest first. `densa audit` alone does the same."""
    if since and not parse_date(since):
        raise InputError("--since is not a date.", "Write it as 2026-03-31.")
    audit = open_home(home).audit
    events = _match_event_names(event, list(audit.counts())) if event else []
    entries = audit.search(events, str(parse_date(since) or ""))
    if accession:
        references = _study_references(home, accession)
        entries = (
            entry
            for entry in entries
            if any(reference in str(entry["details"]) for reference in references)
        )
    if as_json:
        print_json(list(entries))
        return
    say(f"{'Entry':>6}  {'Time':29}  {'Event':18}  Details")
    for entry in entries:
        details = json.dumps(_abridged(entry["details"]))
        say(f"{entry['id']:6}  {entry['at']}  {entry['event']:18}  {details}")


@app.command()
def verify(
    home: HomeOption,
    head: Annotated[
        str | None,
        typer.Option(
            metavar="HASH", help="A hash that an earlier run printed. It must still be in the log."
        ),
    ] = None,
) -> None:
    """Check the log's hash chain, which shows whether an entry was changed or removed."""
    audit = open_home(home).audit
    remedy = "Compare it with a backup."
    if (broken := audit.first_broken_entry()) is not None:
        raise DensaError(f"The audit log was changed at or just before entry {broken}.", remedy)
    if head and not audit.holds(head.strip(" .").lower()):
        raise DensaError("No entry has that hash: the log was rewritten or restored since.", remedy)
    say("The audit log's hash chain is intact.")
    if audit.head():
        say(f"Its newest hash is {audit.head()}")


def _abridged(details: object) -> object:
    """Count a long list of references, as an export leaves. --json has all of them."""
    if isinstance(details, dict) and isinstance(studies := details.get("studies"), list):
        return (
            details | {"studies": f"{len(studies):,} studies"} if studies[_MAX_LISTED:] else details
        )
    return details


def _match_event_names(patterns: list[str], known: list[str]) -> list[str]:
    """Expand wildcards. A pattern without a match is kept, since no event would mean all."""
    events = []
    for pattern in patterns:
        if not (matches := fnmatch.filter(known, pattern.strip().lower())):
            warn(f"No entry has the event {pattern}. The log has: {', '.join(known) or 'none'}.")
        events += matches or [pattern]
    return events


def _study_references(home: Path, accession: str) -> list[str]:
    site = open_site(home)
    studies = map(site.studies.get, site.studies.with_accession(accession.strip()))
    return [study.reference for study in studies if study]
