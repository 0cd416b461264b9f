"""The coordinator's console: sites, queue, learning curves, rankings and reports."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Request, Response

from agent.health.status import read_coordinator_status
from agent.home.coordinator import CoordinatorHome
from agent.web import coordinator_metrics
from agent.web.authentication import TokenCheck
from agent.web.console import authentication
from agent.web.console.alert_links import COORDINATOR_LINKS
from agent.web.console.authentication import FormText, OperatorSession, SignedInSession
from agent.web.console.curves import learning_curves
from agent.web.console.model_card import parse_model_card
from agent.web.console.rendering import (
    ROOT,
    SECURITY_HEADERS,
    redirect,
    render_page,
    require_unchanged_if_seen,
    version_of,
)
from agent.web.console.stored_reports import REPORT_POLICY
from agent.web.request_limits import BodyLimit
from birads.errors import NotFoundError
from coordinator.job_comparison import build_leaderboards
from coordinator.job_queue import JobRecord
from coordinator.report.document import UNITS_NOTE

_MAX_JOBS_LISTED = 100
_MAX_CURVES = 6

router = APIRouter(prefix=ROOT, include_in_schema=False)


def _current_coordinator(request: Request) -> CoordinatorHome:
    coordinator: CoordinatorHome = request.app.state.coordinator
    return coordinator


CurrentCoordinator = Annotated[CoordinatorHome, Depends(_current_coordinator)]


def create_coordinator_console(coordinator: CoordinatorHome, port: int) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.coordinator = coordinator
    app.state.token_check = TokenCheck(coordinator.tokens, coordinator.audit)
    app.state.rankings = lru_cache(1)(lambda done: build_leaderboards(coordinator, done))
    console = authentication.ConsoleContext(
        name="coordinator",
        menu={f"{ROOT}/": "Federation"},
        port=port,
        users=coordinator.users,
        audit=coordinator.audit,
        settings=lambda: coordinator.settings.console,
    )
    authentication.install_console(app, console)
    app.add_middleware(BodyLimit, uploads={})
    app.include_router(router)
    app.include_router(coordinator_metrics.router)
    return app


@router.get("/")
def federation(request: Request, coordinator: CurrentCoordinator, _: SignedInSession) -> Response:
    jobs = coordinator.jobs.all()[::-1][:_MAX_JOBS_LISTED]
    folders = {job.id: coordinator.job_folder(job.id) for job in jobs}
    histories = {job.id: folders[job.id].history() for job in jobs}
    curves = [
        (job, plot)
        for job in jobs
        if (history := histories[job.id]) and (plot := learning_curves(history))
    ]
    done = tuple(job.id for job in jobs if job.state == "done")
    fleet, releases = coordinator.fleet(), coordinator.releases.all()[::-1]
    return render_page(
        request,
        "coordinator",
        health_status=read_coordinator_status(coordinator, fleet),
        links=COORDINATOR_LINKS,
        sites=fleet,
        releases=releases,
        serving_at={
            each.name: [
                site for site in fleet if site.serving and site.serving.release == each.name
            ]
            for each in releases
        },
        without_report=sum(site.lacks_report for site in fleet),
        candidates=coordinator.candidates.since_last_release()[::-1][:_MAX_JOBS_LISTED],
        jobs=jobs,
        versions={job.id: _job_version(coordinator, job) for job in jobs if job.is_open},
        folders=folders,
        histories=histories,
        progress={job.id: coordinator.jobs.progress(job.id) for job in jobs},
        curves=curves[:_MAX_CURVES],
        rankings=request.app.state.rankings(done),
        units_note=UNITS_NOTE,
    )


@router.get("/jobs/{job_id}/report")
def report(coordinator: CurrentCoordinator, _: SignedInSession, job_id: str) -> Response:
    path = coordinator.job_folder(coordinator.jobs.get(job_id).id).report
    headers = SECURITY_HEADERS | {"Content-Security-Policy": REPORT_POLICY}
    return Response(_read_document(path), headers=headers, media_type="text/html")


@router.get("/jobs/{job_id}/card")
def card(
    request: Request, coordinator: CurrentCoordinator, session: SignedInSession, job_id: str
) -> Response:
    """A browser gets a page, and any other client the Markdown."""
    if "text/html" not in request.headers.get("accept", ""):
        return card_file(coordinator, session, job_id)
    record = coordinator.jobs.get(job_id)
    markdown = _read_document(coordinator.job_folder(record.id).card).decode(errors="replace")
    return render_page(request, "model_card", record=record, blocks=parse_model_card(markdown))


@router.get("/jobs/{job_id}/card.md")
def card_file(coordinator: CurrentCoordinator, _: SignedInSession, job_id: str) -> Response:
    path = coordinator.job_folder(coordinator.jobs.get(job_id).id).card
    return Response(_read_document(path), headers=SECURITY_HEADERS, media_type="text/plain")


@router.post("/jobs/{job_id}/cancel")
def cancel(
    coordinator: CurrentCoordinator, session: OperatorSession, job_id: str, seen: FormText = ""
) -> Response:
    with coordinator.db.transaction():
        record = coordinator.jobs.get(job_id)
        require_unchanged_if_seen(seen, _job_version(coordinator, record), "The job")
        coordinator.jobs.cancel(record.id, by=session.audit_name)
    return redirect(f"{ROOT}/#jobs")


def _job_version(coordinator: CoordinatorHome, job: JobRecord) -> str:
    resumed = coordinator.audit.latest(["job_resumed"], 1, job=job.id)
    return version_of(job.id, job.state, [each["id"] for each in resumed])


def _read_document(path: Path) -> bytes:
    if not path.exists():
        raise NotFoundError("This job has no report.", "Wait until it is done.")
    return path.read_bytes()
