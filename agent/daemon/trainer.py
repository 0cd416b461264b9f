"""The site's Flower client, in its own process at low priority, so that reading comes first."""

import logging
import sys
import threading
import time
from pathlib import Path

from agent import logs, processes
from agent.daemon.lifecycle import report
from agent.home.site import Site
from agent.workflows.fetching import fetch_model
from agent.workflows.kinds import CONNECTION
from agent.workflows.site_data import StoredSiteData
from enrollment.joining import trusting
from enrollment.keys import load_key
from federation.client import Client
from federation.fleet import Connection
from federation.gate import Gate
from federation.protocol import CONNECTED

log = logging.getLogger("agent.daemon.trainer")

_FETCH_SECONDS, _MAX_FETCH_SECONDS = 60, 3600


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
    threading.Thread(target=keep_fetching, args=[site], daemon=True).start()
    connection.serve(client.app(), lambda: site.membership() == membership, record)


def keep_fetching(site: Site) -> None:
    """A site that joins late, or was away at a job's end, gets the model all the same."""
    pause = _FETCH_SECONDS
    while True:
        while site.facts.get(CONNECTION) != CONNECTED:
            time.sleep(1)
        try:
            model_id, is_new = fetch_model(site)
        except Exception as error:
            report(error, "Cannot fetch the federation's current model.")
            pause = min(2 * pause, _MAX_FETCH_SECONDS)
        else:
            pause = _FETCH_SECONDS
            if is_new:
                log.info("Fetched model %s from the coordinator.", model_id)
        time.sleep(pause)


if __name__ == "__main__":
    processes.end_with_parent()
    logs.configure(logging.INFO)
    try:
        train(Site(Path(sys.argv[1])))
    except Exception as error:
        report(error, "The trainer failed.")
        sys.exit(1)
