import json
import shutil

import onnx
import pytest

from agent.models.promotion import promote_model, validate_and_promote
from agent.models.validation import validate_model
from agent.pipeline.study_assessment import serving_model
from birads.errors import DensaError, InputError, RefusedError
from birads.manifest import FORMAT, Manifest
from birads.reasons import Reason
from birads.split import Split
from enrollment.keys import create_key, load_key, public_pem
from inference.bundle import Bundle
from inference.model import Model
from tests.support.daemons import densa_in_process, densa_json
from tests.support.gpu import HAS_GPU
from tests.support.images import write_site
from tests.support.models import resealed, take_in


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("patients"), 60)


@pytest.fixture
def labelled(site, decoders, patients):
    return take_in(site, decoders, patients)


def test_only_the_coordinators_signature_admits_a_bundle(site, bundle, tmp_path):
    ours = public_pem(load_key(bundle.parent / "bundle.key"))
    theirs = public_pem(create_key(tmp_path / "other.key"))
    for candidate, key in [
        (Bundle.read(bundle), theirs),
        (Bundle.read(bundle), None),
        (resealed(bundle, parent="edited"), ours),
    ]:
        with pytest.raises(RefusedError, match="--unsigned"):
            site.models.add(candidate, key)
    assert site.models.get(site.models.add(Bundle.read(bundle), ours)).signed


def test_a_changed_file_is_noticed(bundle):
    files = Bundle.read(bundle).files
    with pytest.raises(InputError, match=r"model\.onnx is damaged"):
        Bundle.of(files | {"model.onnx": files["model.onnx"] + b"\0"})


def test_a_bundle_from_a_newer_release_says_so(bundle):
    newer = json.loads((bundle / "manifest.json").read_text()) | {"format": FORMAT + 1, "new": 1}
    with pytest.raises(InputError, match="Upgrade"):
        Manifest.parse(json.dumps(newer).encode())


def test_a_graph_that_reads_other_files_is_refused(bundle):
    graph = onnx.load(bundle / "model.onnx")
    graph.graph.initializer[0].external_data.add(key="location", value="keys/split.key")
    with pytest.raises(RefusedError, match="outside"):
        Model(resealed(bundle, graph.SerializeToString()))


def test_cuda_is_named_only_where_it_runs(bundle):
    if HAS_GPU:
        assert Model(Bundle.read(bundle)).reference.backend == "onnxruntime-cuda"
        return
    assert Model(Bundle.read(bundle)).reference.backend == "onnxruntime-cpu"
    with pytest.raises(DensaError, match="cannot run here"):
        Model(Bundle.read(bundle), "onnxruntime-cuda")


def test_a_model_serves_only_after_enough_patients_have_passed_it(labelled, bundle):
    site, home = labelled, ("--home", labelled.home)
    model = densa_json("model", "import", bundle, "--unsigned", *home)["id"]
    assert "not validated" in densa_in_process("model", "promote", model, *home, status=1).stderr
    site.settings_file.change({"validation.min_patients": 61})
    report = densa_json("model", "validate", *home)
    assert report["agreement"]["patients"] == sum(len(site.cohorts.select(e)) for e in Split) == 60
    assert not report["passed"]
    assert "min_patients" in densa_in_process("model", "promote", model, *home, status=1).stderr
    assert serving_model(site.model_cache) is Reason.NO_MODEL

    densa_in_process("config", "set", "validation.min_patients", 3, *home)
    densa_in_process("model", "promote", model[:6], *home)
    assert serving_model(site.model_cache).manifest.id == model
    assert [entry["state"] for entry in densa_json("model", "list", *home)] == ["serving"]


def test_automatic_promotion_is_a_setting_and_never_passes_a_poor_model(labelled, bundle):
    site = labelled
    always_a = {"cut_points": (7, 8, 9), "temperature": 0.1}
    good = site.models.add(Bundle.read(bundle), None, unsigned=True)
    poor = site.models.add(resealed(bundle, calibration=always_a), None, unsigned=True)
    site.settings_file.change({"validation.min_patients": 3})
    validate_and_promote(site, good)
    site.settings_file.change({"validation.auto_promote": True})
    validate_and_promote(site, poor)
    assert site.models.serving_id() is None
    validate_and_promote(site, good)
    assert site.models.serving_id() == good


def test_force_is_audited_and_rollback_restores_the_earlier_model(site, bundle):
    first = site.models.add(Bundle.read(bundle), None, unsigned=True)
    second = site.models.add(resealed(bundle, parent=first), None, unsigned=True)
    assert validate_model(site, first).agreement.patients == 0
    promote_model(site, first, "pilot")
    promote_model(site, second, "pilot")
    assert site.audit.entries("model_promoted")[0]["details"]["force"] == "pilot"
    assert first in densa_in_process("model", "rollback", "--home", site.home).stdout
    assert serving_model(site.model_cache).manifest.id == first


def test_a_damaged_model_abstains_until_it_is_imported_again(site, bundle):
    model = site.models.add(Bundle.read(bundle), None, unsigned=True)
    promote_model(site, model, "pilot")
    shutil.rmtree(site.home / "models" / model)
    assert serving_model(site.model_cache) is Reason.MODEL_FAULT
    site.models.add(Bundle.read(bundle), None, unsigned=True)
    assert serving_model(site.model_cache).manifest.id == model
