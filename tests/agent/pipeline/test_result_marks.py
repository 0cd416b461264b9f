"""A result's score and cautions, on each way out."""

import json

import pytest
from highdicom import sr
from hl7apy.parser import parse_message

from agent.delivery.standing_result import standing_result
from agent.home.job_kinds import JobKind
from agent.results.trace import trace_studies
from agent.results.worklist import load_worklist_page
from birads.cautions import Caution, cautions_of
from birads.errors import DensaError
from birads.metrics import Agreement
from birads.reasons import Reason
from birads.split import Split
from dicom_bridge.results.measurement_report import SCORE
from inference.predictions import CohortPredictions
from inference.validation_report import ValidationReport
from tests.support.daemons import densa_in_process, densa_json
from tests.support.images import today
from tests.support.models import add
from tests.support.records import Woman, send
from tests.support.results import assess
from tests.support.ris import inbox, label


def test_one_view_is_marked_widened_and_singular_on_every_way_out(local_site, pacs):
    with inbox() as ris:
        local_site.site.settings_file.change({"results.ris": ris.address})
        result = local_site.take(today()[:1])
        local_site.deliver()
        local_site.deliver_to_ris()
    (image,), density = result.images, result.density
    assert result.probabilities[density] < image.probabilities[density]
    assert (round(result.score), result.breasts["left"].score) == (density.grade, result.score)
    assert result.description == density.singular_description
    assert "breasts" not in result.description + ris[0].split("DENSA-NOTICE")[0]
    assert cautions_of(result)[:2] == [Caution.FORCED_MODEL, Caution.FEW_VIEWS]

    assert parse_message(ris[0]).validate()
    rows = [line.split("|") for line in ris[0].split("\r") if line.startswith("OBX")]
    values = {row[3].split("^")[0]: row[5] for row in rows}
    assert [row[2] for row in rows].count("CWE") == 1
    assert [*values].index("DENSA-NOTICE") == 7  # what earlier releases sent keeps its place
    assert float(values["DENSA-SCORE"]) == float(values["DENSA-SCORE-LEFT"]) == result.score
    assert (values["DENSA-VIEWS"], values["DENSA-KIND"]) == ("1", "2d")
    assert values["DENSA-CAUTION-CODES"].startswith("forced_model, few_views")
    assert Caution.FORCED_MODEL.sentence in values["DENSA-NOTICE"]
    for text in (values["DENSA-CAUTION"], pacs[0].to_json()):
        assert Caution.FEW_VIEWS.sentence in text
        assert Caution.FORCED_MODEL.sentence in text
    groups = sr.Comprehensive3DSR.from_dataset(pacs[0]).content.get_image_measurement_groups()
    assert [each.get_measurements(SCORE)[0].value for each in groups] == [result.score] * 2
    assert f"Score {result.score:.2f}," in pacs[0].to_json()


@pytest.mark.slow
def test_four_views_are_not_marked_and_the_study_has_its_denser_breasts_score(local_site):
    result = local_site.take(today(density="a")[:2] + today(density="d")[2:])
    left, right = result.breasts["left"], result.breasts["right"]
    assert (result.few_views, result.score) == (False, right.score)
    assert left.score < right.score
    assert result.description == result.density.description


def test_validation_has_the_probabilities_that_are_served(local_site):
    site, result = local_site.site, local_site.take(today()[1:3])
    label(site, {"ACC1": "c"})
    cohort = [each for split in Split for each in site.cohorts.select(split)]
    model = site.model_cache.model()
    scores, _ = model.run([model.prepare(site.pictures.load(each.picture)) for each in cohort])
    images = scores.probabilities(model.manifest, cohort)
    (validated,) = CohortPredictions(cohort, images, model.manifest.dense_line).distributions
    assert validated == pytest.approx([*result.probabilities.values()], abs=1e-6)
    assert not any(validated == pytest.approx(each, abs=1e-6) for each in images)


@pytest.mark.slow
def test_a_result_of_format_1_gets_its_scores(local_site):
    site, result = local_site.site, local_site.take(today()[:3])
    body = result.model_dump(mode="json", exclude={"score", "few_views", "forced_model"})
    for breast in body["breasts"].values():
        del breast["score"]
    site.db.execute("UPDATE results SET format = 1, body = ?", [json.dumps(body)])
    stored = site.studies.latest_result(result.study_instance_uid)
    assert (stored.few_views, stored.forced_model) == (True, None)
    assert stored.score == pytest.approx(result.score, abs=0.05)
    assert all(round(each.score) == each.density.grade for each in stored.breasts.values())


@pytest.mark.slow
def test_a_model_is_forced_only_while_its_promotion_overruled_an_objection(local_site):
    site = local_site.site
    model = site.models.serving_id()
    unusable = local_site.take(today(BreastImplantPresent="YES")[:1])
    assert (unusable.status, unusable.forced_model) == ("not_assessed", True)
    assert unusable.notice.startswith(Caution.FORCED_MODEL.sentence)
    site.models.roll_back()
    site.models.objection = lambda *_: None
    site.models.promote(model, site.settings.validation, "needless")
    result = local_site.take(today("NEXT")[:1])
    assert (result.forced_model, "force" in result.notice) == (False, False)
    assert site.studies.latest_result(unusable.study_instance_uid).forced_model


def test_the_list_does_not_call_a_failed_model_just_validated(site, small_bundle):
    model, home = add(site, small_bundle), ("--home", site.home)
    assert densa_json("model", "list", *home)[0]["passed"] is None
    agreement = Agreement(patients=3, studies=3, kappa=0.0, confusion=[[0] * 4] * 4)
    report = ValidationReport(
        agreement=agreement, backend="test", validated_at="2026-01-31T12:00:00+00:00"
    )
    site.models.record_validation(model, report)
    (listed,) = densa_json("model", "list", *home)
    assert (listed["state"], listed["passed"]) == ("validated", False)
    assert listed["objection"] == report.objection(site.settings.validation)
    table = densa_in_process("model", "list", *home).stdout
    assert ("failed validation" in table, "validated" in table) == (True, False)
    site.models.record_validation_failure(model, DensaError("It is damaged.", "Import it again."))
    (damaged,) = densa_json("model", "list", *home)
    assert (damaged["passed"], damaged["objection"] == listed["objection"]) == (False, False)


def test_a_study_that_lacked_a_model_is_pending_everywhere_once_one_serves(site, small_bundle):
    uid = assess(site, send(site, Woman("A"), "OLD"), None, None, reason=Reason.NO_MODEL)

    def unassessed():
        return load_worklist_page(site, "not_assessed", "", "", "test").rows

    assert (standing_result(site, uid).reason, len(unassessed())) == ("no_model", 1)
    site.models.promote(add(site, small_bundle), site.settings.validation, "a test")
    assert (standing_result(site, uid).status, unassessed()) == ("pending", [])
    assert [each.result for each in load_worklist_page(site, "all", "", "", "test").rows] == [None]
    assert trace_studies(site, "OLD")[0].pending
    assert site.queue.holds(JobKind.ASSESS, uid)
