"""A site or the coordinator dies in the middle of a round."""

import itertools

import pytest

from tests.faults.deployment import throughout
from tests.support.images import copies, save, study

pytestmark = pytest.mark.faults


def test_a_round_ends_without_a_killed_site_which_rejoins_with_its_state(federation):
    north, south = federation.sites
    north.hold(3)
    south.hold(2)
    job = federation.submit(rounds=4, quorum=1)
    south.await_hold(2)
    south.send(save(list(copies(study()[0], 3, "NEW")), federation.folder / "new"))
    south.kill()
    south.release(2)
    federation.await_note(job, "Left out in round 2: south went offline")
    north.await_hold(3)

    labels = federation.folder / "labels.csv"
    labels.write_text("accession_number,density\nNEW0,a\nNEW1,b\nNEW2,c\nS2P0,d\nS2P1,d")
    south.run("labels", "import", labels)
    south.start()
    south.until(lambda status: status["studies"]["labelled"] == 33)
    federation.coordinator.until(lambda status: "south" in status["online"])
    north.release(3)

    rounds = federation.completed(job)
    first, last = (each["header"] for each in south.updates(job))
    assert south.rounds_sent(job) == {1: 1, 4: 1}
    assert last["previous"] == first["state"] == rounds[3].states["south"]
    assert rounds[4].states["south"] == last["state"] != first["state"]
    assert federation.reached(job) == ["north", "south"]


def test_a_round_waits_for_a_killed_site_that_its_quorum_needs(federation):
    south = federation.south
    south.hold(2)
    job = federation.submit(rounds=2)
    south.await_hold(2)
    south.kill()
    south.release(2)
    federation.await_note(job, "Waiting for south to return.")
    south.start()
    federation.completed(job)
    assert [each.rounds_sent(job) for each in federation.sites] == [{1: 1, 2: 1}] * 2


def test_a_job_outlasts_five_minutes_without_its_coordinator(federation, bundle):
    coordinator, (north, south) = federation.coordinator, federation.sites
    north.serve_model(bundle)
    north.site.settings_file.change({"monitor.coordinator_minutes": 4})
    south.hold(3)
    job, queued = federation.submit(rounds=4), federation.submit(rounds=0)
    south.await_hold(3)
    before = federation.history(job).rounds
    coordinator.kill()
    south.release(3)
    assert not coordinator.status()["running"]
    accessions = (f"DOWN{number}" for number in itertools.count())

    def goes_on_serving():
        assert north.serves(next(accessions))
        assert not north.unready()
        north.until_connection("The connection to the coordinator at")

    throughout(300, goes_on_serving, every=60)
    assert "The coordinator has been unreachable since" in north.alerts()
    coordinator.start()

    assert federation.completed(job)[:3] == before
    assert "Resuming after round 2." in federation.notes(job)
    for site in federation.sites:
        assert [site.rounds_sent(job)[number] for number in (1, 2, 4)] == [1, 1, 1]
    federation.completed(queued)
    assert "unreachable" not in north.alerts()


def test_a_job_that_gets_on_outlasts_any_number_of_restarts(federation):
    coordinator, south = federation.coordinator, federation.south
    south.hold(*range(1, 6))
    job = federation.submit(rounds=5)
    for number in range(1, 6):
        south.await_hold(number)
        coordinator.kill()
        coordinator.start()
        south.release(number)
    federation.completed(job)
    assert coordinator.stores.audit.entries("site_refused") == []
    assert "turned this site away" not in south.log.read_text()
