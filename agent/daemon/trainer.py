"""The site's Flower client, in its own process at low priority, so that reading comes first."""

import logging
import os
import sys
from pathlib import Path

from agent import logs, processes
from agent.daemon.lifecycle import report
from agent.home.site import Site
from agent.workflows.kinds import CONNECTION
from agent.workflows.site_data import StoredSiteData
from enrollment.joining import trusting
from enrollment.keys import load_key
from federation.client import Client
from federation.fleet import Connection
from federation.gate import Gate
from federation.protocol import CONNECTED

log = logging.getLogger("agent.daemon.trainer")

_NICENESS = 10


def train(site: Site) -> None:
    """Answer the coordinator until the site enrols anew."""
    membership = site.membership()
    if membership is None:
        return

    def record(state: str) -> None:
        log.log(logging.INFO if state == CONNECTED else logging.WARNING, "Federation: %s", state)
        site.facts.set(CONNECTION, state)

    gate = Gate(lambda: site.settings_file.load().policy, site.audit)
    data = StoredSiteData(site, membership.bundle_key)
    client = Client(data, gate, site.scratch, kept=site.home / "jobs")
    key = load_key(site.keys / membership.key_file)
    connection = Connection(membership.address, trusting(membership.authority), key)
    connection.serve(client.app(), lambda: site.membership() == membership, record)


if __name__ == "__main__":
    processes.end_with_parent()
    logs.configure(logging.INFO)
    os.nice(_NICENESS)
    try:
        train(Site(Path(sys.argv[1])))
    except Exception as error:
        report(error, "The trainer failed.")
        sys.exit(1)
