"""A summary image lists only her own earlier densities, and the same ones on a retry."""

import numpy as np
import pytest

from agent.delivery.enqueue import enqueue_result
from agent.delivery.outbox_sender import DeliveryAttempt
from agent.delivery.prior_studies import prior_studies
from agent.home.job_kinds import JobKind
from agent.labels.patient_merge import merge_patients, unmerge_patients
from agent.privacy.erasure import scrub_database
from agent.results.change_feed import update_change_log
from birads.errors import DensaError
from birads.header import PatientId
from birads.reasons import Reason
from birads.result import BreastResult
from dicom_bridge.results.summary_page import SHADE
from tests.support.daemons import free_port
from tests.support.images import study, today
from tests.support.in_process_site import InProcessSite
from tests.support.records import Woman, erase, report, send
from tests.support.results import assess, assessed
from tests.support.ris import C, label, tell
from tests.support.traces import holders

ANN, BEA = Woman("ANN1", "Abel^Ann", "19600102"), Woman("BEA1", "Birk^Bea", "19710304")
OLD, OLDER = "20240102", "20220102"


class Sender:
    """Stores chosen results in place of a model's, and delivers their summaries."""

    def __init__(self, site, pacs, bundle):
        site.settings_file.change({"results.report": "off", "labels.language": "en"})
        self.site, self.pacs, self.local = site, pacs, InProcessSite(site, None, None)
        self.local.serve(bundle)

    def settle(self):
        site = self.site
        for row in site.db.rows("SELECT key FROM queue WHERE kind = ?", [JobKind.ASSESS]):
            uid, patient = row["key"], site.patients.of_study(row["key"])
            breasts = {"left": BreastResult(density="c", score=2, probabilities={})}
            fields = {"breasts": breasts} if patient else {"reason": Reason.PATIENT_MISMATCH}
            assess(site, uid, "c" if patient else None, site.models.serving_id(), **fields)
            with site.db.transaction():
                enqueue_result(site, site.studies.latest_result(uid), patient)
            if site.queue.holds(JobKind.ASSESS, self.uid) and uid != self.uid:
                return self.settle()
        return self.local.deliver()

    def current(self, woman=ANN):
        self.uid = send(self.site, woman, "NOW")
        self.settle()

    def listed(self):
        """The accession number, Densa's density or the status, and the label of each prior."""
        priors = self.site.listed_priors.of_entry(self.site.outbox.entries(self.uid)[-1])
        return [
            (self.site.studies.get(e.study_uid).accession, e.density or e.status, e.label)
            for e in priors.listed
        ]


@pytest.fixture
def sender(site, pacs, small_bundle):
    return Sender(site, pacs, small_bundle)


def _merge(site, retired, survivor):
    ids = PatientId(id=retired.id), PatientId(id=survivor.id)
    merge_patients(site, *ids, source="test")
    return ids


def _priors(site, uid):
    return [each.accession for each in prior_studies(site, uid)]


def test_only_her_own_earlier_studies_are_priors(site):
    married, maiden = Woman(ANN.id, "Zorn^Ann", ANN.born), Woman("ANN0", "Alt^Annie", "19600103")
    send(site, married, "RENAMED", day=OLD)
    send(site, maiden, "MERGED", day=OLDER)
    send(site, BEA, "HERS", day=OLD)
    send(site, ANN, "ISSUER", day=OLD, issuer="ELSEWHERE")
    send(site, BEA, "MIXED", send(site, ANN, "MIXED", day=OLD), day=OLD)
    send(site, ANN, "LATER", day="20990101")
    uid = send(site, ANN, "NOW")
    assert _priors(site, uid) == ["RENAMED"]
    site.patients.merge(*(site.patients.pseudonym("", each.id) for each in (maiden, ANN)), "test")
    assert _priors(site, uid) == ["RENAMED", "MERGED"]


def test_an_id_that_two_women_have_had_links_only_equal_names_and_birth_dates(site):
    send(site, ANN, "SAME", day=OLD)
    send(site, Woman(ANN.id), "NAMELESS", day=OLDER)
    uid = send(site, ANN, "NOW")
    assert _priors(site, uid) == ["SAME", "NAMELESS"]
    other = send(site, Woman(ANN.id, BEA.name, BEA.born), "OTHER", day="20250102")
    assert (_priors(site, uid), _priors(site, other)) == (["SAME"], [])


@pytest.mark.parametrize("placeholder", ["", "UNKNOWN", "000"])
def test_a_placeholder_id_has_no_priors(site, placeholder):
    woman = Woman(placeholder, ANN.name, ANN.born)
    send(site, woman, "OLD", day=OLD)
    assert _priors(site, send(site, woman, "NOW")) == []


def test_the_newest_five_are_listed_shown_and_audited(sender, site):
    uids = [assessed(site, f"P{n}", "b", ANN, day=f"201{n}0102") for n in range(7)]
    assessed(site, "ULTRASOUND", None, ANN, day=OLD)
    label(site, {"P6": "c"})
    sender.current()
    assert sender.listed() == [("P6", "b", "c"), *((f"P{n}", "b", None) for n in (5, 4, 3, 2))]
    assert [site.studies.was_shown(each) for each in uids] == [False] * 2 + [True] * 5
    (sent,) = site.audit.entries("result_sent")
    assert sent["details"]["priors"] == [site.studies.get(e).reference for e in uids[:1:-1]]


def test_a_withheld_prior_stays_withheld_and_one_without_a_model_is_pending(sender, site):
    withheld = assessed(site, "WITHHELD", "d", ANN, day=OLD)
    waiting = assess(site, send(site, ANN, "WAITS", day=OLDER), None, None, reason=Reason.NO_MODEL)
    label(site, {"WITHHELD": "b"})
    site.settings_file.change({"labels.withhold_share": 0.5})
    site.keyed_fraction = lambda text: float(withheld.encode() not in text)
    sender.current()
    assert sender.listed() == [("WITHHELD", "withheld", "b"), ("WAITS", "pending", None)]
    assert not site.studies.was_shown(withheld)
    assert site.queue.holds(JobKind.ASSESS, waiting)


@pytest.mark.slow
def test_nothing_counts_as_shown_while_pacs_cannot_be_reached(sender, site):
    prior = assessed(site, "OLD", "b", ANN, day=OLD)
    site.settings_file.change(
        {"results.pacs": sender.pacs.address.split(":")[0] + f":{free_port()}"}
    )
    with pytest.raises(DensaError, match="cannot be reached"):
        sender.current()
    assert not site.studies.was_shown(prior)


@pytest.mark.parametrize("answer", [None, 0xA700])
def test_a_retry_lists_the_same_priors(sender, site, pacs, answer):
    prior = assessed(site, "OLD", "b", ANN, day=OLD)
    pacs.answer = answer
    with pytest.raises(DensaError, match="MOCKPACS"):
        sender.current()
    assess(site, prior, "d")
    assessed(site, "OLDER", "a", ANN, day=OLDER)
    label(site, {"OLD": "c"})
    pacs.answer = 0
    sender.settle()
    assert (pacs[0] == pacs[1], sender.listed()) == (True, [("OLD", "b", None)])


def _correct_in_pacs(site, prior):
    send(site, BEA, "OLD", prior, "1.2.3", day=OLD)


def _add_her_image(site, prior):
    send(site, BEA, "OLD", prior, day=OLD)


def _move_the_image(site, _):
    send(site, BEA, "MOVED", image="1.2.3", day=OLD)


def _correct_and_erase(site, prior):
    _correct_in_pacs(site, prior)
    erase(site, BEA.id)
    assert scrub_database(site.db, site.shared_state) is None
    assert holders(site.home, prior) == []


def _share_the_labels_number(site, _):
    send(site, BEA, "OLD", day=OLD)


def _report_the_number_as_hers(site, _):
    send(site, BEA, "ANOTHER", day=OLD)
    tell(site, report(BEA, "OLD", C, OLD))
    update_change_log(site)


def _share_the_number_and_report_it(site, prior):
    tell(site, report(ANN, "OLD", C, OLD))
    _share_the_labels_number(site, prior)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "remaining"),
    [
        (_correct_in_pacs, []),
        (_add_her_image, []),
        (_move_the_image, []),
        (_correct_and_erase, []),
        (_share_the_labels_number, [("OLD", "b", None)]),
        (_report_the_number_as_hers, [("OLD", "b", None)]),
        (_share_the_number_and_report_it, [("OLD", "b", "c")]),
    ],
)
def test_a_summary_with_another_womans_prior_is_replaced(sender, site, pacs, change, remaining):
    prior = assessed(site, "OLD", "b", ANN, day=OLD, image="1.2.3")
    label(site, {"OLD": "a"})
    sender.current()
    assert sender.listed() == [("OLD", "b", "a")]
    change(site, prior)
    for _ in range(2):
        sender.settle()
    first, second = pacs
    assert (second.PatientID, sender.listed()) == (ANN.id, remaining)
    assert "may be another patient's" in second.ImageComments
    assert second.ReferencedImageSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert second.SeriesNumber > first.SeriesNumber


@pytest.mark.slow
def test_a_second_woman_with_her_id_takes_a_nameless_prior_off_the_summary(sender, site, pacs):
    assessed(site, "NAMELESS", "b", Woman(ANN.id), day=OLD)
    sender.current()
    assert sender.listed() == [("NAMELESS", "b", None)]
    send(site, Woman(ANN.id, BEA.name, BEA.born), "OTHER", day=OLDER)
    sender.settle()
    assert (len(pacs), sender.listed()) == (2, [])


@pytest.mark.slow
def test_a_study_corrected_during_its_delivery_brings_no_priors_to_the_first_patient(
    sender, site, pacs, monkeypatch
):
    assessed(site, "OLD", "d", BEA, day=OLD)
    sender.uid, release = send(site, ANN, "NOW", image="1.2.3"), DeliveryAttempt.release

    def correct_and_release(attempt, entry):
        send(site, BEA, "NOW", sender.uid, "1.2.3")
        return release(attempt, entry)

    with monkeypatch.context() as meanwhile:
        meanwhile.setattr(DeliveryAttempt, "release", correct_and_release)
        sender.settle()
    sender.settle()
    assert ([each.PatientID for each in pacs], sender.listed()) == ([BEA.id], [("OLD", "d", None)])


@pytest.mark.slow
def test_an_undone_merge_replaces_the_summary(sender, site, pacs):
    assessed(site, "OLD", "b", BEA, day=OLD)
    ids = _merge(site, BEA, ANN)
    sender.current()
    assert sender.listed() == [("OLD", "b", None)]
    unmerge_patients(site, *ids)
    sender.settle()
    assert (len(pacs), sender.listed()) == (2, [])


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "is_revised"), [(None, True), (0xA700, False)])
def test_a_retry_never_offers_another_womans_prior(sender, site, pacs, answer, is_revised):
    prior = assessed(site, "OLD", "b", ANN, day=OLD, image="1.2.3")
    pacs.answer = answer
    with pytest.raises(DensaError, match="MOCKPACS"):
        sender.current()
    _correct_in_pacs(site, prior)
    pacs.answer = 0
    site.db.execute("DELETE FROM queue WHERE key = ?", [prior])  # it is not assessed yet
    sender.local.deliver()
    assert len(pacs) == 1
    sender.settle()
    assert (len(pacs), sender.listed(), "ImageComments" in pacs[1]) == (2, [], is_revised)
    assert (pacs[0].SOPInstanceUID != pacs[1].SOPInstanceUID) == is_revised


@pytest.mark.slow
def test_a_new_result_or_label_for_a_prior_sends_nothing(sender, site, pacs):
    prior = assessed(site, "OLD", "b", ANN, day=OLD)
    label(site, {"OLD": "a"})
    sender.current()
    send(site, ANN, "OLD", prior, day=OLD)
    label(site, {"OLD": "d"})
    update_change_log(site)
    sender.settle()
    assert len(pacs) == 1


@pytest.mark.slow
def test_her_erasure_leaves_no_list(sender, site):
    assessed(site, "OLD", "b", ANN, day=OLD)
    sender.current()
    erase(site, ANN.id)
    assert site.db.rows("SELECT entry FROM listed_priors UNION SELECT entry FROM prior_lists") == []
    assert site.db.rows("SELECT * FROM queue") == []


@pytest.mark.slow
def test_a_restored_study_is_not_listed(sender, site):
    site.restored_studies.add(assessed(site, "OLD", "b", ANN, day=OLD))
    sender.current()
    assert sender.listed() == []


@pytest.mark.slow
def test_priors_from_dicom_files_reach_the_pixels(local_site, pacs):
    local_site.take(study("OLD", "a", StudyDate=OLD, **ANN.attributes)[:1])
    local_site.take(images := today(**ANN.attributes)[:1])
    local_site.deliver()
    site = local_site.site
    entry = site.outbox.entries(images[0].StudyInstanceUID)[-1]
    (prior,) = site.listed_priors.of_entry(entry).listed
    assert prior.score == site.studies.latest_result(prior.study_uid).score
    scale = pacs[1].pixel_array[:, 600]  # each row of the table has the shade of the dense half
    assert np.count_nonzero(scale[:1000] == SHADE) > 2 * 54 + 20
