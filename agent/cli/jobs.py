"""List, approve and decline the jobs that the coordinator asks this site to run."""

from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.options import HomeOption, JsonOption, current_user, open_site
from agent.terminal import format_bytes, format_timestamp, print_json, print_table, say

if TYPE_CHECKING:
    from agent.participation.job_approval import JobApproval

app = typer.Typer(no_args_is_help=True)

JobHash = Annotated[str, typer.Argument(metavar="HASH", help="The job's hash, or the start of it.")]


@app.command("list")
def list_(home: HomeOption, *, as_json: JsonOption = False) -> None:
    """List the jobs, newest first, and describe what each waiting job would do."""
    from agent.participation.job_approval import list_job_approvals

    jobs = list_job_approvals(open_site(home))
    if as_json:
        print_json(jobs)
        return
    if not jobs:
        say("The coordinator has not asked this site to run a job yet.")
        return
    rows = (
        (job.hash[:12], job.name, job.asked_at[:16], job.state, job.decided_by, job.outcome)
        for job in jobs
    )
    print_table(("Hash", "Job", "Asked (UTC)", "State", "By", "What has happened"), rows)
    for job in jobs:
        if job.state == "waiting":
            say("")
            say(f"{job.hash[:12]} ({job.name}) waits for `densa jobs approve` or `decline`.")
            _print_description(job)


@app.command()
def show(job: JobHash, home: HomeOption, *, as_json: JsonOption = False) -> None:
    """Show a job's history, what has left the site for it, and what it would do now."""
    from agent.participation.job_approval import find_job_approval

    found = find_job_approval(open_site(home), job)
    if as_json:
        print_json(found)
        return
    say(f"{found.hash[:12]} ({found.name}). {found.decision}. {found.outcome}")
    say("")
    print_table((), ((format_timestamp(each.at), each.text) for each in found.history.events()))
    if sent := found.history.sent:
        say("")
        rows = ((e.run, e.kind, e.refusal, e.count, format_bytes(e.bytes)) for e in sent)
        print_table(("Run", "Sent", "Refusal", "Messages", "Size"), rows)
    say("")
    say("Under today's policy:")
    _print_description(found)


def _print_description(job: "JobApproval") -> None:
    for line in filter(None, (*job.words, job.outlook)):
        say(f"  {line}")
    if job.job.description:
        say(f"  The coordinator says: {job.job.description}")


@app.command()
def approve(job: JobHash, home: HomeOption) -> None:
    """Allow exactly this job to run, up to ten times. The site's policy still applies."""
    request = open_site(home).approvals.decide(job, "approved", current_user())
    say(f"Approved {request.hash[:12]}.")


@app.command()
def decline(job: JobHash, home: HomeOption) -> None:
    """Refuse this job from now on, even if it is running."""
    from agent.participation.job_approval import find_job_approval

    site = open_site(home)
    request = site.approvals.decide(job, "declined", current_user())
    say(f"Declined {request.hash[:12]}.")
    if sent := find_job_approval(site, request.hash).history.statistics_in_words:
        say(f"That does not take back what has left already: {sent}.")
