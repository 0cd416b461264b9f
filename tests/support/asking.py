"""Labelled patients at a site, and tasks that reach its real client without a coordinator."""

import numpy as np

from agent.participation.disclosure_control import SiteDisclosureControl
from agent.participation.site_data import StoredSiteData
from birads.split import Split
from federation.client import FederatedClient
from federation.neural_network_factory import build_network
from federation.outbound_gate import OutboundGate
from federation.protocol import OutputKind, Payload, Reply, Task
from tests.support.images import enter
from tests.support.local_federation import tiny
from tests.support.ris import label

JOB = tiny()


def grow(site, count):
    """Add so many labelled training patients."""
    wanted = len(site.cohorts.select(Split.TRAIN)) + count
    while len(site.cohorts.select(Split.TRAIN)) < wanted:
        number = site.studies.count()
        picture = np.random.default_rng(number).integers(9000, 60000, (40, 40), np.uint16)
        enter(site, f"A{number}", f"P{number}", picture=picture)
        label(site, {f"A{number}": "abcd"[number % 4]})


def ask(site, wants=OutputKind.READY, job=JOB, number=1):
    """A client of its own each time, as after a restart. Run ``number`` 0 is outside any run."""
    gate = OutboundGate(lambda: site.settings.policy, site.audit, SiteDisclosureControl(site))
    turn = int(wants is OutputKind.WEIGHTS)
    split = None if wants is OutputKind.RECEIPT else Split.TRAIN
    task = Task(job_id=f"{number:012x}", job=job, round=turn, wants=wants, split=split)
    has_weights = wants not in (OutputKind.READY, OutputKind.RECEIPT)
    weights = build_network(job).weights() if has_weights else {}
    client = FederatedClient(StoredSiteData(site, ""), gate, site.scratch, site.jobs_folder)
    reply, _ = client.answer(Payload.pack(task, weights)).unpack(Reply)
    return reply.refusal or reply.patients
