"""Drift, feeds that stop, and the mark for a device that was never validated."""

import numpy as np
import pytest
from scipy import stats

from agent.health.alerts import site_alerts
from agent.health.device_drift import reset_device_reference, update_device_drift
from agent.health.drift_metrics import load_device_drift
from agent.health.drift_observer import DriftObserver
from agent.home.job_kinds import JobKind
from agent.home.state_keys import LAST_PACS_PUSH
from agent.models.validation import validate_model
from agent.pipeline.ingest import import_files
from birads import drift
from birads.header import ImageSource
from birads.split import Split
from store.queue import Priority, QueuedJob
from tests.support.images import copies, enter, save, today
from tests.support.ris import label

LONG_AGO = "2020-01-01T00:00:00.000+00:00"


def _codes(site):
    """The model of these tests was promoted by force."""
    update_device_drift(site)
    return {each.code for each in site_alerts(site)} - {"model_not_passed"}


class Scanner:
    """Observations with chosen faults."""

    def __init__(self, site):
        self.site, self.random, self.labels = site, np.random.default_rng(0), {}

    def take(self, count, software="1", shift=0, grades=(0, 1, 2, 3), read_as=lambda grade: grade):
        with self.site.db.transaction():
            for _ in range(count):
                name, grade = f"A{self.site.studies.count()}", self.random.choice(grades)
                signature = None if grade is None else self.random.normal(shift, size=12)
                uid, grade = enter(self.site, name, name), grade if grade is None else int(grade)
                self.site.drift_observations.add(
                    uid, ("Acme M", software), validates=False, grade=grade, signature=signature
                )
                self.labels |= {} if grade is None else {name: "abcd"[read_as(grade)]}
        label(self.site, self.labels)


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"shift": 1}, "inputs_shifted"),
        ({"grades": (2, 3, 3)}, "mix_shifted"),
        ({"grades": (0, 1, 2, 3, *[None] * 4)}, "not_assessed_risen"),
        ({"read_as": lambda grade: 3 - grade}, "agreement_fallen"),
    ],
)
def test_each_signal_alerts_to_its_own_fault_in_a_new_software_version(site, fault, code):
    scanner = Scanner(site)
    scanner.take(95)
    assert (_codes(site), load_device_drift(site.shared_state)[0].compares) == (set(), True)
    scanner.take(50, software="2", **fault)
    assert _codes(site) == {code}
    assert [each.software for each in load_device_drift(site.shared_state) if each.findings] == [
        "2"
    ]
    reset_device_reference(site, "acme m", "test")
    assert _codes(site) == set()


def test_the_rank_test_agrees_with_scipy_and_holds_its_level():
    random = np.random.default_rng(0)
    for degrees in range(1, 9):
        assert drift._chi_squared_tail(30, degrees) == pytest.approx(stats.chi2.sf(30, degrees))
    draws = (random.lognormal(size=(90, 5)).round(1) for _ in range(400))
    assert (
        0.02
        < np.mean([drift.rank_test_p_value(each[:60], each[60:]) < 0.05 for each in draws])
        < 0.07
    )
    assert drift.rank_test_p_value(np.ones(60), np.ones(30)) == 1


def test_test_patients_are_the_reference_and_a_changed_curve_moves_the_signature(local_site):
    site, observer, image = local_site.site, DriftObserver(local_site.site), today()[0]
    local_site.take(list(copies(image, 12)))
    label(site, {f"P{number}": "c" for number in range(12)})
    observer.reset_on_model_change()
    while job := site.queue.next(JobKind.OBSERVE_DRIFT_REFERENCE):
        observer.observe(job)
        site.queue.finish(job)
    reference = site.drift_observations.validation_reference(ImageSource("Densa phantom crisp"))
    assert len(reference) == len(site.cohorts.select(Split.TEST)) > 0
    image.PixelData = (4095 * (image.pixel_array / 4095) ** 0.7).astype(np.uint16).tobytes()
    uid = local_site.take(list(copies(image, 1, "NEW", SoftwareVersions="2.0"))).study_instance_uid
    observer.observe(QueuedJob(0, JobKind.OBSERVE_DRIFT, uid, 0, Priority.BACKGROUND))
    (source,) = site.drift_observations.sources()
    (seen,) = site.drift_observations.latest(source, 9)
    assert source.software == "2.0"
    assert seen.signature[-3] > reference[0].signature[-3] + 0.05


@pytest.mark.slow
def test_a_device_is_marked_until_the_model_is_validated_on_it(
    local_site, pacs, decoders, tmp_path
):
    site = local_site.site
    site.settings_file.change({"validation.min_patients": 1})
    list(import_files(site, decoders, save(list(copies(today()[0], 12)), tmp_path / "old")))
    label(site, {f"P{number}": "c" for number in range(12)})
    validate_model(site, site.models.serving_id())
    known, other = (
        local_site.take(today("K")),
        local_site.take(today("O", ManufacturerModelName="new")),
    )
    assert (known.unvalidated_device, other.unvalidated_device) == (False, True)
    assert "unvalidated_device" in other.images[0].warnings
    local_site.deliver()
    reports = {each.AccessionNumber: str(each.to_json()) for each in pacs if each.Modality == "SR"}
    assert ["not validated" in reports[name] for name in "KO"] == [False, True]


def test_feeds_that_stop_and_an_outbox_that_stalls_alert(local_site, pacs):
    site = local_site.site
    local_site.take(today())
    label(site, {"ACC1": "c"})
    assert _codes(site) == set()
    site.shared_state.set(LAST_PACS_PUSH, LONG_AGO)
    site.db.execute("UPDATE labels SET recorded_at = ?", [LONG_AGO])
    site.db.execute("UPDATE outbox SET created_at = ?", [LONG_AGO])
    assert _codes(site) == {"images_stopped", "labels_stopped", "outbox_stalled"}
    local_site.deliver()
    site.settings_file.change({"monitor.labels_quiet_days": 0})
    assert _codes(site) == {"images_stopped"}
