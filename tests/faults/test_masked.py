"""A site's processes are killed in the middle of secure aggregation."""

import json
from itertools import count, islice

import numpy as np
import pytest

from agent.home.state_keys import CONNECTION_STATE
from agent.participation.enrollment import rotate_site_key
from birads.density import Density
from birads.label import Label, LabelSource
from birads.split import Split, patient_identity, split_of
from federation.protocol import CONNECTED, MaskStep
from tests.faults.deployment import Federation, Hospital, eventually
from tests.support.daemons import densa_in_process, densa_json
from tests.support.images import enter, write_site

pytestmark = pytest.mark.faults

_JOB = """
weights = "random"
stages = 1
rounds = 0
recipe = {height = 32, width = 32}
secure_aggregation = true
"""


def is_connected(hospital):
    return hospital.site.shared_state.get(CONNECTION_STATE) == CONNECTED


def add_patients(site, prefix):
    """Change both cohorts, so that their statistics may go into a total with other sites."""
    for split in (Split.TRAIN, Split.VALIDATION):
        names = (f"{prefix}{number}" for number in count())
        chosen = (each for each in names if split_of(b"tests", patient_identity("", each)) is split)
        for grade, name in enumerate(islice(chosen, site.settings.policy.min_difference)):
            picture = np.random.default_rng(list(name.encode())).integers(1 << 16, size=(64, 64))
            enter(site, name, name, picture=picture.astype(np.uint16))
            site.labels.add_export([Label(Density.of_grade(grade % 4), LabelSource.EXPORT, name)])


def test_a_job_ends_with_the_others_at_whichever_step_a_site_is_killed(
    tmp_path, archives, decoders
):
    """The steps share one test, since the five daemons take longer to start than a job does."""
    made = Federation(tmp_path)
    east, west = (
        Hospital(tmp_path / name, tmp_path, policy__min_cohort=1, policy__cores=1)
        for name in ("east", "west")
    )
    made.sites += [east, west]
    more = {
        name: write_site(tmp_path / f"{name}-data", 30, at)
        for at, name in enumerate(("east", "west"))
    }
    (job_file := tmp_path / "masked.toml").write_text(_JOB)
    run = ("coordinator", "run", job_file, "--home", made.coordinator.home)
    with made.running(archives | more, decoders):
        eventually(lambda: len(made.coordinator.stores.online()) == 4)
        assert "had pinned no roster" in densa_in_process(*run, status=1).stderr
        assert made.coordinator.stores.jobs.all() == []
        fingerprint = densa_json("peers", "--home", east.home)["fingerprint"]
        for site in made.sites:
            densa_in_process("peers", "--accept", fingerprint, "--home", site.home)
        east.kill()
        rotate_site_key(east.site)
        east.start()

        silent = made.coordinator.switches / "silent-west"
        for step in MaskStep:
            eventually(lambda: all(map(is_connected, made.sites)))
            (hold := west.switches / f"hold-{step}").touch()
            job = json.loads(densa_in_process(*run, "--detach", "--json").stdout)["job"]
            eventually((west.switches / f"holding-{step}").exists)
            west.kill()
            silent.touch()
            made.completed(job)

            others = ["east", "north", "south"]
            has_sent_its_sums = step in (MaskStep.CONFIRM, MaskStep.REVEAL)
            trained = [*others, "west"] if has_sent_its_sums else others
            assert [*made.history(job).patients] == trained, step
            assert made.reached(job) == others, step
            revealed = (each["details"] for each in east.site.audit.entries("shares_revealed"))
            sums, *later = (each["contributors"] for each in revealed if each["job"] == job)
            assert (sums, {*later}) == (" ".join(trained), {" ".join(others)}), step

            if step is not MaskStep.REVEAL:
                hold.unlink()
                silent.unlink()
                for site in made.sites:
                    add_patients(site.site, f"{site.home.name}-{step}-")
                west.start()
