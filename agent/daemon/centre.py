"""`densa coordinator serve`: the gateway and the job runner."""

import logging

from agent.daemon.http import serving
from agent.daemon.lifecycle import Workers, until_signalled
from agent.home.centre import Centre
from coordinator.current_model import model_routes
from coordinator.gateway import create_gateway
from coordinator.link import Link
from coordinator.runner import Runner
from enrollment.names import is_loopback, split_address
from store import lock

log = logging.getLogger(__name__)


def serve_centre(centre: Centre) -> None:
    wait, settings = until_signalled(), centre.settings
    name, port = split_address(settings.address)
    host = name if is_loopback(name) else "0.0.0.0"
    if settings.listen:
        host, port = split_address(settings.listen)
    with lock.exclusive(centre.lock), Workers() as workers:
        centre.jobs.resume_interrupted()
        link = Link(centre.sites)
        gateway = create_gateway(centre.sites, centre.authority, link)
        gateway.include_router(model_routes(centre.sites, centre.jobs, centre.jobs_folder))
        tls = centre.authority.issue_server_certificate(name)
        runner = Runner(centre.jobs, link, centre.pretrained, centre.authority, centre.jobs_folder)
        with serving(gateway, host, port, tls, "address in coordinator.toml"):
            workers.repeat(link.refresh, 0.5)
            workers.repeat(lambda: centre.sites.mark_seen(link.online()), 2)
            workers.repeat(runner.run_next, 0.2)
            workers.repeat(lambda: centre.inquiries.answer_next(link), 0.2)
            log.info("Serving sites at %s.", settings.address)
            wait()
