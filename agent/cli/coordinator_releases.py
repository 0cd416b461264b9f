"""The `densa coordinator` commands that release, recall and list models, and show retraining."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.options import HomeOption, JsonOption, current_user, open_coordinator
from agent.terminal import print_json, print_table, say, warn
from birads.dates import format_local_time
from birads.plurals import join_names

if TYPE_CHECKING:
    from agent.home.coordinator import CoordinatorHome
    from coordinator.candidates import Candidate

app = typer.Typer()


@app.command()
def release(
    job: Annotated[
        str, typer.Argument(metavar="JOB", help="The id of a job or its model, or the start of it.")
    ],
    home: HomeOption,
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="The release's name. Default: r1, r2 and so on."
        ),
    ] = None,
    notes: Annotated[
        str, typer.Option(metavar="TEXT", help="What the sites should know about it.")
    ] = "",
    *,
    as_json: JsonOption = False,
) -> None:
    """Make a job's model the federation's current model."""
    coordinator = open_coordinator(home)
    record = coordinator.jobs.get_by_job_or_model(job)
    candidate = coordinator.candidates.of_job(record.id)
    made = coordinator.releases.release(record, name, notes, current_user())
    if candidate and candidate.state == "held":
        warn(f"This candidate was held. {candidate.explanation}")
    if as_json:
        print_json(made)
    else:
        say(f"Released model {made.model} as {made.name}. It is now the current model.")
        say("Each site learns of it within a minute of being online.")
        _print_sites_behind(coordinator)


@app.command()
def recall(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help="A release's name, or the whole id of a model or its job."
        ),
    ],
    home: HomeOption,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. The sites' alerts show it.")],
    *,
    as_json: JsonOption = False,
) -> None:
    """Withdraw a model for good. Each site that serves it raises an alert."""
    from coordinator.release_offers import sites_without_recalls

    coordinator = open_coordinator(home)
    recalled = coordinator.releases.recall(name, reason, current_user())
    current, not_told = coordinator.releases.current(), sites_without_recalls(coordinator)
    unseen = [site.name for site in coordinator.fleet() if site.lacks_report]
    if as_json:
        state = {"state": "recalled", "current": current and current.name}
        print_json({**dict(recalled), **state, "not_told": not_told, "without_report": unseen})
        return
    say(f"Recalled model {recalled.model}" + (f" ({recalled.name})." if recalled.name else "."))
    if current:
        say(f"The current release is {current.name}, with model {current.model}.")
    else:
        say("There is no current release. Make one with `densa coordinator release JOB`.")
    say("Each site learns of it within a minute of being online, and its staff roll back.")
    if unseen:
        say(
            f"No report comes from {join_names(unseen)}, so no alert here will tell you whether "
            "the model still serves there. Ask the staff."
        )
    if not_told:
        say(
            f"Tell the staff of {join_names(not_told)} yourself. "
            "Densa may be too old there to learn of recalls, and then raises no alert."
        )
    _print_sites_behind(coordinator)


@app.command()
def releases(home: HomeOption, *, as_json: JsonOption = False) -> None:
    """List the releases, oldest first, and any newer candidates."""
    coordinator = open_coordinator(home)
    listed = coordinator.releases.all()
    if as_json:
        print_json(listed)
        return
    if listed:
        rows = (
            (
                each.name,
                each.model,
                each.state,
                each.job,
                each.released_at[:16],
                each.reason or each.notes,
            )
            for each in listed
        )
        header = ("Release", "Model", "State", "Job", "Released (UTC)", "Notes, or why recalled")
        print_table(header, rows)
        _print_sites_behind(coordinator)
    else:
        say("There is no release yet.")
    if waiting := coordinator.candidates.since_last_release():
        say("")
        _print_candidates(waiting)


@app.command()
def candidates(home: HomeOption, *, as_json: JsonOption = False) -> None:
    """List the models that jobs have made, and why each was released or held."""
    listed = open_coordinator(home).candidates.all()
    if as_json:
        print_json(listed)
    elif listed:
        _print_candidates(listed)
    else:
        say("No job has made a model yet.")


@app.command()
def retraining(home: HomeOption, *, as_json: JsonOption = False) -> None:
    """Show when the next retraining is due, and what came of each earlier one."""
    coordinator = open_coordinator(home)
    status, wanted = coordinator.retraining.status(), coordinator.settings.retraining.new_patients
    if as_json:
        print_json(status)
        return
    if not status.enabled:
        say("Retraining is off. Set retraining.every_days or retraining.new_patients.")
    elif not coordinator.releases.all():
        say("Retraining begins once there is a release.")
    else:
        if status.due_at:
            say(f"By the schedule, the next retraining is due at {_local(status.due_at)}.")
        if wanted:
            gained = status.new_patients
            by_site = ", ".join(f"{site} {count:,}" for site, count in gained.items())
            say(
                f"New training patients: {sum(gained.values()):,} of the {wanted:,} that start a "
                f"retraining ({by_site or 'no site has given its number yet'})."
            )
    if status.problem:
        say(status.problem)
    if status.enabled and status.retry_at:
        say(f"It is not tried again before {_local(status.retry_at)}.")
    if status.attempts:
        say("")
        rows = (
            (each.at[:16], each.job, each.outcome, f"{each.cause} {each.explanation or ''}")
            for each in status.attempts
        )
        print_table(("Started (UTC)", "Job", "Outcome", "Why"), rows)


def _print_sites_behind(coordinator: "CoordinatorHome") -> None:
    from coordinator.release_offers import describe_sites_behind

    for line in describe_sites_behind(coordinator):
        say(line)


def _local(moment: datetime) -> str:
    return format_local_time(moment.isoformat())


def _print_candidates(listed: "list[Candidate]") -> None:
    rows = ((each.model, each.state, each.job, each.name, each.explanation) for each in listed)
    print_table(("Candidate", "State", "Job", "Name", "Why"), rows)
