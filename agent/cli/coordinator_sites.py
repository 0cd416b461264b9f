"""`densa coordinator sites`: the fleet view."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.options import HomeOption, JsonOption, open_coordinator
from agent.terminal import print_json, print_table, say
from birads.dates import format_local_time
from birads.errors import NotFoundError

if TYPE_CHECKING:
    from coordinator.fleet_view import FleetSite

app = typer.Typer()


@app.command()
def sites(
    home: HomeOption,
    name: Annotated[
        str | None, typer.Argument(metavar="[SITE]", help="Show only this site, with its dates.")
    ] = None,
    *,
    as_json: JsonOption = False,
) -> None:
    """List the sites, with their state, their reports and why any is not taking part."""
    fleet = [site for site in open_coordinator(home).fleet() if name in (None, site.name)]
    if name is not None and not fleet:
        raise NotFoundError(f"No site named {name} has enrolled.", "See `densa coordinator sites`.")
    if as_json:
        print_json(fleet)
        return
    if not fleet:
        say("No site has enrolled. Invite one with `densa coordinator invite SITE`.")
        return
    header = ("Site", "State", "Last contact", "Densa", "Serving", "Labelled patients", "Alerts")
    print_table(header, map(_summary, fleet))
    details = [
        (site.name, *row) for site in fleet for row in _details(site, is_alone=name is not None)
    ]
    if details:
        say("")
        print_table((), details)
    if silent := [site.name for site in fleet if site.lacks_report]:
        say("")
        say(f"No report from {', '.join(silent)}. A site sends one with policy.share_fleet_report.")


def _summary(site: "FleetSite") -> tuple[str | None, ...]:
    state = site.state.words + (", stale report" if site.report_is_stale else "")
    known = (site.name, state, format_local_time(site.last_contact) or "never")
    if (report := site.report) is None:
        return (*known, site.software_in_words, None, None, None)
    alerts = " ".join(report.alerts) or "none"
    serving = site.serving.words if site.serving else "no model"
    return (*known, site.software_in_words, serving, site.patients_in_words, alerts)


def _details(site: "FleetSite", *, is_alone: bool) -> Iterator[tuple[str, str]]:
    if site.explanation:
        yield "Not taking part", site.explanation
    if site.lacks:
        yield "Older Densa", site.lacks_in_words
    if site.report and site.report.devices:
        yield "Devices", ", ".join(site.report.devices)
    if site.report_is_stale:
        yield "Stale report", f"Its figures are those of {format_local_time(site.reported_at)}."
    if is_alone and site.serving:
        yield "Serving model", site.serving.model
    if is_alone:
        for title, moment in (
            ("Enrolled", site.enrolled_at),
            ("Key renewed", site.rotated_at),
            ("Last online", site.seen_at),
            ("Last report", site.reported_at),
        ):
            yield title, format_local_time(moment) or "never"
