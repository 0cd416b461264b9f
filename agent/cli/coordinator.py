"""Run a federation."""

import logging
import time
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from agent import logs
from agent.cli.options import Home, Json, open_centre
from agent.terminal import print_json, print_table, say, warn
from birads.errors import DensaError

app = typer.Typer(no_args_is_help=True)

JobName = Annotated[str, typer.Argument(metavar="JOB", help="A TOML file or a preset's name.")]


@app.command()
def init(
    home: Home,
    address: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where the sites will reach this host.")
    ] = "localhost:8443",
) -> None:
    """Make a coordinator's home, with its keys."""
    from agent.home.centre import Centre

    Centre.create(home, address)
    say(f"Made a coordinator for {address} in {home}. Start it with `densa coordinator serve`.")


@app.command()
def serve(home: Home) -> None:
    """Run the gateway and the queued jobs until SIGTERM or Ctrl-C."""
    centre = open_centre(home)
    from agent.daemon.centre import serve_centre
    from agent.daemon.lifecycle import leave

    logs.configure(logging.INFO)
    serve_centre(centre)
    leave()


@app.command()
def invite(
    site: str,
    home: Home,
    days: Annotated[int, typer.Option(min=1, max=365, metavar="N", help="Until it expires.")] = 7,
) -> None:
    """Print a single-use invitation for `densa enroll`."""
    from enrollment.invitation import Invitation

    centre = open_centre(home)
    invitation = Invitation(
        secret=centre.sites.invite(site, timedelta(days)),
        site=site,
        address=centre.settings.address,
        authority=centre.authority.certificate(),
    )
    say(invitation.encode())


@app.command()
def sites(home: Home, as_json: Json = False) -> None:
    """List the sites that have enrolled."""
    found = open_centre(home).sites.all()
    if as_json:
        print_json(found)
    else:
        rows = ((site.name, site.enrolled_at, site.seen_at, site.revoked_at) for site in found)
        print_table(("Site", "Enrolled", "Last online", "Revoked"), rows)


@app.command()
def revoke(site: str, home: Home) -> None:
    """Shut a site out, or withdraw its invitation."""
    open_centre(home).sites.revoke(site)
    say(f"Revoked {site}.")


@app.command()
def weights(
    home: Home,
    job: JobName = "default",
    file: Annotated[
        Path | None, typer.Option("--file", metavar="FILE", help="In place of a download.")
    ] = None,
) -> None:
    """Fetch the ImageNet weights for a job's architecture ahead of time."""
    from federation.job import load_job

    architecture = load_job(job).architecture
    open_centre(home).pretrained.add(architecture, file)
    say(f"The ImageNet weights for {architecture} are ready.")


@app.command()
def run(job: JobName, home: Home, as_json: Json = False) -> None:
    """Queue a job and follow it. It goes on if this command is interrupted."""
    from federation.job import load_job
    from store.lock import is_held

    centre, wanted = open_centre(home), load_job(job)
    stopped = DensaError(
        "The coordinator is not running.", "Start `densa coordinator serve`, and run the job again."
    )
    if not is_held(centre.lock):
        raise stopped
    tell, job_id, told = warn if as_json else say, centre.jobs.submit(wanted), 0
    tell(f"Queued job {job_id}.")
    while True:
        progress = centre.jobs.progress(job_id)
        for note in progress.notes[told:]:
            tell(note)
        told = len(progress.notes)
        if progress.state == "done":
            break
        if progress.state == "failed":
            raise DensaError(progress.problem or "", progress.remedy or "")
        if not is_held(centre.lock):
            centre.jobs.fail(job_id, stopped)
        time.sleep(0.2)
    bundle = centre.jobs_folder / job_id / "model"
    if as_json:
        print_json({"job": job_id, "model": progress.model_id, "bundle": bundle})
    else:
        say(f"The bundle is in {bundle}.")
