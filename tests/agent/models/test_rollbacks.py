"""With `validation.auto_promote`, only a person undoes a rollback."""

from datetime import UTC, datetime

import pytest

from agent.backup.create import create_backup
from agent.backup.restore import restore_backup
from agent.daemon.http import serve_http
from agent.home.site import Site
from agent.models import promotion
from agent.models.promotion import promote_model, validate_and_promote
from agent.web.app import create_app
from birads.manifest import DenseThreshold
from enrollment.scopes import Role
from inference.bundle import Bundle
from inference.validation_report import ValidationReport
from tests.support.browser import PASSWORD, Visitor
from tests.support.daemons import densa_in_process, eventually, free_port
from tests.support.images import write_site
from tests.support.local_federation import TINY, LocalSite, run_job
from tests.support.models import add, resealed, take_in

SECRET = "correct horse battery"


@pytest.fixture
def auto_site(site, monkeypatch):
    """A site at which every model passes."""
    monkeypatch.setattr(ValidationReport, "objection", lambda *_: None)
    site.settings_file.change({"validation.auto_promote": True})
    return site


def _rolled_back(site, bundle):
    validate_and_promote(site, model := add(site, bundle))
    assert site.models.serving_id() == model
    promotion.roll_back_model(site)
    return model


def _shadowed(site, bundle, model):
    site.models.shadow.start(model)
    return model


def _grandchild(site, bundle, model):
    add(site, child := bundle.child(dense_line=DenseThreshold()))
    return add(site, child.child())


@pytest.mark.parametrize(
    "way_back",
    [
        pytest.param(lambda site, bundle, model: model, id="validated again"),
        pytest.param(_shadowed, id="in the shadow"),
        pytest.param(lambda site, bundle, model: add(site, bundle), id="imported again"),
        pytest.param(lambda site, bundle, model: add(site, bundle.child()), id="its child"),
        pytest.param(_grandchild, id="its grandchild"),
    ],
)
def test_no_way_back_is_automatic(auto_site, bundle, way_back):
    model = way_back(auto_site, Bundle.read(bundle), _rolled_back(auto_site, bundle))
    validate_and_promote(auto_site, model)
    assert auto_site.models.serving_id() is None
    promote_model(auto_site, model)
    assert auto_site.models.serving_id() == model


@pytest.mark.slow
def test_the_same_network_from_a_second_run_is_not_promoted_but_another_is(
    auto_site, bundle, tmp_path
):
    _rolled_back(auto_site, bundle)
    validate_and_promote(
        auto_site, add(auto_site, resealed(bundle, created_at=datetime(2030, 1, 1, tzinfo=UTC)))
    )
    assert auto_site.models.serving_id() is None
    other, _ = run_job(TINY, {"only": LocalSite(tmp_path / "other", (8, 4, 0))}, tmp_path)
    validate_and_promote(auto_site, model := add(auto_site, other))
    assert auto_site.models.serving_id() == model


@pytest.mark.parametrize("is_in_backup", [True, False])
def test_a_rollback_outlives_a_restore(auto_site, bundle, is_in_backup, tmp_path):
    if is_in_backup:
        validate_and_promote(auto_site, add(auto_site, bundle))
    backup = create_backup(auto_site, tmp_path / "backup", SECRET, pictures=True, by="test").path
    model = _rolled_back(auto_site, bundle)
    auto_site.db.close()
    assert restore_backup(
        backup, SECRET, auto_site.home, replace=True, ledgers=[], by="test"
    ).rolled_back == (model,)
    validate_and_promote(site := Site(auto_site.home), add(site, bundle))
    assert site.models.serving_id() is None


@pytest.mark.slow
def test_neither_the_console_nor_the_commands_undo_a_rollback(site, bundle, decoders, tmp_path):
    write_site(tmp_path / "in", 24)
    take_in(site, decoders, tmp_path / "in")
    site.settings_file.change({"validation.auto_promote": True, "validation.min_patients": 3})
    site.users.add("operator", Role.OPERATOR, PASSWORD)
    model, home = _rolled_back(site, bundle), ("--home", site.home)
    densa_in_process("model", "import", bundle, "--unsigned", *home)
    densa_in_process("model", "validate", model, *home)
    densa_in_process("model", "shadow", model, *home)
    with serve_http(create_app(site, decoders), "127.0.0.1", port := free_port(), None, ""):
        operator = Visitor(port, "operator")
        operator.submit(f"models/{model}/validate")
        eventually(lambda: ": done." in operator.get("models").text)
    assert (site.audit.count("model_validated"), site.models.serving_id()) == (3, None)
