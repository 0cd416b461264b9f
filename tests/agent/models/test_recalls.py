"""What a site does with its coordinator's releases and recalls, which it fetches over TLS."""

import pytest

from agent.daemon import trainer
from agent.daemon.http import serve_http
from agent.health.alerts import site_alerts
from agent.health.checklist import go_live_checklist
from agent.health.fleet_reporting import build_fleet_report
from agent.health.status import read_site_status
from agent.home.job_kinds import JobKind
from agent.models import adaptation_proposal, promotion, validation
from agent.models.promotion import promote_model, validate_and_promote
from agent.participation.enrollment import join_federation, open_coordinator_client
from agent.participation.model_download import fetch_current_model, record_releases
from agent.participation.site_data import StoredSiteData
from agent.web.app import create_app
from agent.web.console.tasks.form_fields import model_choice
from birads.errors import RefusedError
from birads.manifest import DenseThreshold
from coordinator.key_rotation import rotate_certificate_authority
from enrollment import member_requests
from enrollment.keys import create_key
from enrollment.release_list import SignedReleaseList
from enrollment.scopes import Role
from inference.bundle import Bundle
from inference.validation_report import ValidationReport
from tests.support.browser import PASSWORD, Visitor
from tests.support.daemons import densa_in_process, densa_json, free_port
from tests.support.models import add
from tests.support.releases import finished_job
from tests.support.results import assessed


class Federation:
    def __init__(self, gateway, site, bundle):
        self.home, self.site, self._bundle = gateway.coordinator, site, bundle
        self.data = StoredSiteData(site, join_federation(site, gateway.invite("test")).bundle_key)

    def job(self, *, own_head=False):
        """End a job in which the site took part. Return it, and the model for the site to serve."""
        job = finished_job(self.home, self._bundle)
        bundle = Bundle.read(self.home.job_folder(job.id).bundle)
        self.data.receive_bundle(job.id, bundle.files)
        if own_head:
            self.data.save_personalised_bundle(job.id, bundle.child().files)
        self.validate()
        return job, self.site.models.get(None).id

    def release(self, job):
        self.home.releases.release(job, None, "", "ada")
        self.fetch()

    def recall(self, name):
        self.home.releases.recall(name, "Wrong <labels>", "ada")
        self.fetch()

    def fetch(self):
        fetch_current_model(self.site)
        self.validate()

    def validate(self):
        while job := self.site.queue.next(JobKind.VALIDATE):
            validate_and_promote(self.site, job.key)
            self.site.queue.finish(job)

    def alert(self):
        return "".join(str(e) for e in site_alerts(self.site) if e.code == "model_recalled")

    def densa(self, *arguments, **options):
        return densa_in_process("model", *arguments, "--home", self.site.home, **options)


@pytest.fixture
def federation(gateway, site, small_bundle, monkeypatch):
    """Its site promotes automatically, and every model passes there."""
    monkeypatch.setattr(ValidationReport, "objection", lambda *_: None)
    site.settings_file.change({"validation.auto_promote": True})
    return Federation(gateway, site, small_bundle)


@pytest.mark.parametrize("own_head", [False, True])
def test_a_candidate_is_promoted_automatically_only_once_it_is_released(federation, own_head):
    job, model = federation.job(own_head=own_head)
    federation.fetch()
    assert federation.site.models.serving_id() is None
    assert "candidate" in federation.densa("list").stdout
    federation.release(job)
    assert federation.site.models.serving_id() == model
    head = federation.site.audit.head()
    federation.fetch()
    assert federation.site.audit.head() == head


def test_an_older_coordinators_current_model_counts_as_a_release(federation, monkeypatch):
    monkeypatch.setitem(member_requests.SIGNED_MESSAGES, "/v1/unknown", b"")
    monkeypatch.setattr(member_requests, "RELEASES_ROUTE", "/v1/unknown")
    job, model = federation.job()
    federation.release(job)
    entry = federation.site.models.get(model)
    assert (entry.state, entry.release.name) == ("serving", None)


def test_a_recall_covers_derived_models_and_the_alert_gives_the_way_back(federation):
    site = federation.site
    (first, good), (second, own) = federation.job(), federation.job(own_head=True)
    federation.release(first)
    federation.release(second)
    adapted = add(site, site.models.bundle(own).child(dense_line=DenseThreshold(threshold=0.3)))
    promote_model(site, adapted, "a test")
    assert not federation.alert()

    federation.recall("r2")
    assert site.models.serving_id() == adapted
    assert "release r2" in federation.alert()
    assert f"Wrong <labels>. Run `densa model rollback` to serve model {good}" in federation.alert()
    assert f"{own} is passed over" in federation.densa("rollback").stdout
    assert (site.models.serving_id(), federation.alert()) == (good, "")

    for model in (second.model_id, own, adapted):
        assert "recalled" in federation.densa("promote", model, status=1).stderr
        validate_and_promote(site, model)
    assert site.models.serving_id() == good
    federation.densa("promote", own, "--force", "We have checked it")
    assert federation.alert()
    federation.densa("promote", good)
    federation.densa("rollback", "--force", "We still want it")
    assert site.models.serving_id() == own


def test_a_late_joiner_gets_the_release_before_a_recalled_one(federation, small_bundle):
    first, second = (finished_job(federation.home, small_bundle) for _ in range(2))
    federation.home.releases.release(first, None, "", "ada")
    federation.release(second)
    federation.site.settings_file.change({"validation.auto_promote": False})
    federation.recall("r2")
    assert f"`densa model promote {first.model_id}`" in federation.alert()
    assert federation.site.models.validation(first.model_id).beside is None
    federation.densa("promote", first.model_id)
    assert not federation.alert()


def test_a_release_that_has_failed_here_is_not_offered_as_if_it_passed(federation, monkeypatch):
    (first, other), (second, serving) = federation.job(), federation.job()
    federation.release(second)
    federation.site.settings_file.change({"validation.auto_promote": False})
    federation.release(first)
    federation.recall("r1")
    assert federation.site.models.serving_id() == serving
    assert f"`densa model promote {other}`. `densa model rollback`" in federation.alert()
    assert model_choice(federation.site).models == {other: "validated"}

    monkeypatch.setattr(ValidationReport, "objection", lambda *_: "it has too few patients")
    warning = f"promote {other}`. So far it has not passed: it has too few patients."
    assert warning in federation.alert()
    assert model_choice(federation.site).models == {other: "failed validation"}
    assert warning in federation.densa("rollback").stdout


def test_a_recall_outlives_new_keys_and_an_old_list(federation, gateway):
    job, _ = federation.job()
    federation.release(job)
    with open_coordinator_client(federation.site) as client:
        old = client.releases()
    federation.home.releases.recall("r1", "A trial", "ada")
    rotate_certificate_authority(federation.home)
    federation.home.authority.issue_server_certificate("127.0.0.1")
    gateway.reload()
    assert densa_json("model", "fetch", "--home", federation.site.home)["id"] is None
    record_releases(federation.site, old)
    assert "without a serving model" in federation.alert()


def test_a_recall_names_the_sites_whose_serving_model_the_coordinator_cannot_see(federation):
    site, home = federation.site, ("--reason", "A trial", "--home", federation.home.home)
    for _ in range(2):
        federation.release(federation.job()[0])
    printed = densa_in_process("coordinator", "recall", "r1", *home).stdout
    assert "No report comes from test" in printed
    (member,) = federation.home.sites.active()
    federation.home.fleet_reports.record_report(member, build_fleet_report(site))
    assert densa_json("coordinator", "recall", "r2", *home)["without_report"] == []


def test_a_list_with_a_wrong_signature_is_refused(federation, monkeypatch, tmp_path):
    job, _ = federation.job()
    signed = SignedReleaseList.of
    other_key = create_key(tmp_path / "other.key")
    monkeypatch.setattr(SignedReleaseList, "of", lambda listed, _: signed(listed, other_key))
    with pytest.raises(RefusedError, match="not signed"):
        federation.release(job)
    assert federation.site.models.releases.available() == []


@pytest.mark.slow
def test_the_console_shows_a_recall_as_text_and_rolls_back(federation, decoders):
    site, (job, model) = federation.site, federation.job()
    federation.release(job)
    federation.recall("r1")
    site.users.add("operator", Role.OPERATOR, PASSWORD)
    with serve_http(create_app(site, decoders), "127.0.0.1", port := free_port(), None, ""):
        operator = Visitor(port, "operator")
        for page in ("overview", "models"):
            assert "Wrong &lt;labels&gt;" in operator.get(page).text
        operator.submit(f"models/{model}/rollback")
        assert "Reason to override the recall" in operator.get("models").text
    assert site.models.serving_id() is None


@pytest.mark.slow
def test_a_study_says_that_its_category_is_from_a_recalled_model(federation, decoders):
    site, (job, model), (_, other) = federation.site, federation.job(), federation.job()
    federation.release(job)
    adapted = add(site, site.models.bundle(model).child(dense_line=DenseThreshold(threshold=0.3)))
    pages = [
        f"studies/{site.studies.get(assessed(site, name, result={'model': by})).reference}"
        for name, by in (("A", adapted), ("B", other))
    ]
    site.users.add("reader", Role.READER, PASSWORD)
    with serve_http(create_app(site, decoders), "127.0.0.1", port := free_port(), None, ""):
        reader = Visitor(port, "reader")
        assert "is recalled" not in reader.get(pages[0]).text
        federation.recall("r1")
        federation.densa("rollback")
        recalled, sound = (reader.get(each).text for each in pages)
    assert "is recalled.</strong> The federation's reason: <bdi>Wrong &lt;labels&gt;" in recalled
    assert ("Densa's category" in sound, "is recalled" in sound) == (True, False)


def test_a_long_pause_after_failed_downloads_does_not_delay_a_recall(federation, monkeypatch):
    job, _ = federation.job()
    federation.release(job)
    federation.home.releases.recall("r1", "A trial", "ada")
    monkeypatch.setattr(trainer, "_FETCH_SECONDS", 0.25)
    trainer._pause_but_follow_recalls(federation.site, 0.5)
    assert federation.alert()


def test_a_superseded_release_does_not_replace_the_current_one(federation):
    (first, old), (second, own) = federation.job(), federation.job(own_head=True)
    federation.home.releases.release(first, None, "", "ada")
    federation.release(second)
    validate_and_promote(federation.site, old)
    assert federation.site.models.serving_id() == own
    federation.release(first)
    assert federation.site.models.serving_id() == old


def test_only_a_release_is_proposed_for_adaptation_and_a_recalled_one_is_refused(
    federation, monkeypatch
):
    site = federation.site
    site.settings_file.change({"validation.auto_promote": False})
    (first, good), (second, bad), (_, held) = (federation.job() for _ in range(3))

    def proposed():
        with monkeypatch.context() as patch:
            patch.setattr(type(site.cohorts), "patients_fit_to_test", lambda _: range(99))
            proposal = adaptation_proposal.propose_adaptation(site)
        return proposal and proposal.model

    assert proposed() == held
    federation.release(first)
    federation.release(second)
    assert proposed() == bad
    federation.densa("promote", "R2")
    assert site.models.serving_id() == bad

    federation.home.releases.recall("r2", "Wrong labels", "ada")
    federation.home.releases.recall(held, "A trial", "ada")
    said = federation.densa("fetch")
    assert "A trial" in said.stdout
    assert "which is the serving model" in said.stderr
    assert "A trial" not in federation.densa("fetch").stdout
    assert proposed() == good
    for command in (["adapt"], ["calibrate"], ["operating-point", "--threshold", "0.3"]):
        assert f"such as {good}" in federation.densa(*command, "r2", status=1).stderr
    assert "does not pass: the coordinator has recalled" in federation.densa("validate", bad).stdout
    assert f"r1, run `densa model validate {good}`" in federation.densa("rollback").stdout
    federation.densa("promote", "r1")
    federation.densa("reassess", "r2")
    assert site.audit.entries("studies_reassessed")[0]["details"]["model"] == bad


def test_a_release_is_validated_again_once_there_are_more_patients(federation, monkeypatch):
    site, (job, own) = federation.site, federation.job(own_head=True)
    federation.release(job)
    assert site.models.serving_id() == own
    validation.validate_model(site, job.model_id)
    assert validation.model_due_for_validation(site) is None
    for module in (promotion, validation):
        monkeypatch.setattr(module, "count_unseen_patients", lambda *_: 48)
    assert validation.model_due_for_validation(site) == (job.model_id, 48)
    before = site.audit.count("model_validated")
    assert own in federation.densa("promote", "r1").stdout
    assert site.audit.count("model_validated") == before + 1


def test_a_late_joiner_is_told_how_few_patients_the_federations_model_needs(federation):
    def labels_step():
        return go_live_checklist(federation.site, read_site_status(federation.site))[1].how

    assert "helps to train, the site needs about 200 more" in labels_step()
    assert "trained without it, 30 in all are enough" in labels_step()
    federation.job()
    assert "its newest model, the site needs about 30 more" in labels_step()
