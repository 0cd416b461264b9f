"""Choosing a backend, sharing batches, and falling back. A CPU child stands in for the GPU."""

import shutil
import signal
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from agent.bench import phantom_inputs
from agent.health.status import read_site_status
from agent.home.job_kinds import JobKind
from agent.home.site import Site
from agent.home.state_keys import LOADED_MODELS, LoadedModel
from agent.models.backend_selection import is_backend_selection_due, run_backend_selection
from agent.models.loading import load_model
from agent.models.model_loader import ModelLoader
from agent.models.promotion import promote_model
from birads.errors import DensaError
from birads.model_input import as_batch
from inference import model_cache
from inference.backends import child_process, factory, host, onnx_runtime
from inference.backends.base import (
    CPU,
    CUDA,
    INT8,
    TENSORRT_FP16,
    TENSORRT_FP32,
    BackendProcessError,
)
from inference.backends.fallback import FallbackChain
from inference.backends.onnx_runtime import OnnxCpuBackend, OnnxCudaBackend
from inference.batching import DynamicBatcher
from inference.bundle import Bundle
from inference.model import Model
from inference.parity import ParityCheck, rank_backends
from store import lock
from store.queue import Priority
from tests.support.daemons import densa, densa_json, eventually
from tests.support.images import enter, today
from tests.support.in_process_site import InProcessSite
from tests.support.local_federation import TINY
from tests.support.models import add, resealed


def _check(backend, seconds=1.0, **found):
    passing = {"studies": 200, "same": 198, "deviation": 0.02}
    return ParityCheck(backend=backend, tried_at="2026", seconds=seconds, **passing | found)


@pytest.fixture
def gpus(monkeypatch):
    """The children that have been started for CUDA. They really run on the CPU."""
    started = []

    def start(spec, graph):
        started.append(
            child_process.SubprocessBackend(spec.model_copy(update={"name": CPU}), graph)
        )
        return started[-1]

    monkeypatch.setattr(host, "has_driver", lambda: True)
    monkeypatch.setattr(factory, "SubprocessBackend", start)
    return started


@pytest.mark.parametrize(
    ("found", "objection"),
    [
        ({"studies": 199, "same": 199}, "199 studies"),
        ({"same": 197}, "3 of 200"),
        ({"deviation": 0.0201}, "off by"),
        ({"fault": "no memory"}, "no memory"),
    ],
)
def test_auto_takes_the_fastest_backend_that_passes_the_parity_check(found, objection, monkeypatch):
    monkeypatch.setattr(host, "has_driver", lambda: False)
    cpu, failed = _check(CPU, 2), _check(INT8, **found)
    assert objection in failed.objection
    assert rank_backends("auto", [cpu, failed]) == rank_backends("auto") == [CPU]
    assert rank_backends("auto", [cpu, _check(INT8)]) == [INT8, CPU]
    assert rank_backends("auto", [cpu, _check(INT8, 3)]) == [CPU]
    assert rank_backends(INT8, [cpu, failed]) == [INT8, CPU]


@pytest.mark.parametrize(("seconds", "ranked"), [(100, [INT8, CPU]), (101, [CPU]), (135, [CPU])])
def test_auto_takes_int8_only_if_it_is_much_faster(seconds, ranked, monkeypatch):
    monkeypatch.setattr(host, "has_driver", lambda: False)
    checks = [_check(CPU, 150), _check(INT8, seconds)]
    assert rank_backends("auto", checks) == ranked
    assert rank_backends(INT8, checks) == [INT8, CPU]


def test_a_gpu_serves_fp32_until_a_faster_backend_has_passed(gpus):
    checks = [
        _check(CPU, 200),
        _check(INT8, 90),
        _check(TENSORRT_FP32, 4),
        _check(TENSORRT_FP16, 2),
    ]
    assert rank_backends("auto") == [CUDA, CPU]
    assert rank_backends("auto", checks) == [TENSORRT_FP16, TENSORRT_FP32, CUDA, INT8, CPU]
    assert CUDA not in rank_backends("auto", [*checks, _check(CUDA, same=0)])
    assert rank_backends(CPU, checks) == [CPU]


@pytest.mark.skipif(host.has_driver(), reason="there is a GPU")
@pytest.mark.parametrize("name", [CUDA, TENSORRT_FP16, TENSORRT_FP32])
def test_a_named_backend_that_cannot_run_is_an_error_with_its_cause(name, bundle, monkeypatch):
    monkeypatch.setattr(host, "has_driver", lambda: True)  # so the child has to find out
    with pytest.raises(DensaError, match=f"{name} cannot run here: there is no NVIDIA driver"):
        Model(Bundle.read(bundle), name)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_gpu_fault_loses_no_study_raises_an_alert_and_is_recovered_from(
    fault, gpus, local_site, monkeypatch
):
    site, loader = local_site.site, ModelLoader(local_site.site)

    def alerts():
        return [str(each) for each in read_site_status(site).problems if each.code == "model"]

    with lock.exclusive(site.lock):
        loader.step()
        before = local_site.take(today("BEFORE"))
        assert (before.model.backend, alerts()) == (CUDA, [])

        gpus[-1].process.send_signal(fault)
        with monkeypatch.context() as patch:
            patch.setattr(child_process, "RUN_SECONDS", 0.1)
            during = local_site.take(today("DURING"))
        assert (during.status, during.model.backend) == ("assessed", CPU)
        assert gpus[-1].process.poll() is not None
        loader.step()
        (alert,) = alerts()
        assert f"runs on {CPU}, because {CUDA} failed" in alert
        assert site.audit.entries("model_loaded")[-1]["details"]["alerts"] == [alert]

        monkeypatch.setattr(model_cache, "RETRY_SECONDS", 0)
        loader.step()
        assert (read_site_status(site).backend, alerts()) == (CUDA, [])


def test_the_setting_chooses_the_card_or_the_cpu(gpus, site, bundle):
    model = add(site, bundle)
    site.backend_selections.record(model, [_check(TENSORRT_FP16, 0.1), _check(CPU)])
    site.settings_file.change({"inference.device": "cpu"})
    on_cpu = Site(site.home).model_cache.get(model)
    assert (on_cpu.chain.name, on_cpu.chain.faults, gpus) == (CPU, {}, [])

    site.settings_file.change({"inference.device": "cuda:1"})
    assert load_model(Site(site.home), model).chain.name == CUDA  # the checks were another card's
    variables = psutil.Process(gpus[0].process.pid).environ()
    assert (variables["CUDA_VISIBLE_DEVICES"], variables["CUDA_DEVICE_ORDER"]) == (
        "1",
        "PCI_BUS_ID",
    )


def test_a_chosen_card_that_is_absent_is_a_fault(site, bundle, monkeypatch):
    monkeypatch.setattr(host, "has_driver", lambda: False)
    site.settings_file.change({"inference.device": "cuda:0"})
    chain = load_model(Site(site.home), add(site, bundle)).chain
    assert (chain.name, chain.faults) == (CPU, {CUDA: host.NO_DRIVER})


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"inference.device": "gpu"}, "cuda:N"),
        ({"federation.device": "cuda:0,1"}, "cuda:N"),
        ({"inference.device": "cpu", "inference.backend": CUDA}, "needs a GPU"),
    ],
)
def test_a_device_that_makes_no_sense_is_refused(site, changes, words):
    with pytest.raises(DensaError, match=words):
        site.settings_file.change(changes)


@pytest.mark.parametrize("with_features", [False, True])
def test_each_cuda_session_sees_one_batch_size_from_its_start(bundle, with_features, monkeypatch):
    create, outputs = onnx_runtime.create_onnx_session, onnx_runtime._outputs
    graph, sizes = Bundle.read(bundle).files["model.onnx"], defaultdict(set)
    images = as_batch(phantom_inputs(TINY.recipe, 16))
    expected = OnnxCpuBackend(graph, with_features=with_features).run(images)

    def on_cpu(graph, _provider, _options, **settings):
        return create(graph, "CPUExecutionProvider", {}, **settings)

    def counted(session, batch, **options):
        sizes[session].add(len(batch))
        return outputs(session, batch, **options)

    monkeypatch.setattr("onnxruntime.preload_dlls", lambda: None)
    monkeypatch.setattr(onnx_runtime, "create_onnx_session", on_cpu)
    monkeypatch.setattr(onnx_runtime, "_outputs", counted)
    backend = OnnxCudaBackend(graph, TINY.recipe.shape, with_features=with_features)
    assert list(sizes.values()) == [{4}, {16}]
    for count in (1, 4, 5, 3, 15, 16):
        assert backend.run(images[:count]) == pytest.approx(expected[:count], abs=1e-4)
    assert list(sizes.values()) == [{4}, {16}]
    assert not any(each.get_session_options().enable_mem_pattern for each in sizes)


def test_a_frozen_child_is_noticed_while_a_large_batch_is_being_sent(bundle, monkeypatch):
    spec = child_process.BackendSpec(name=CPU, shape=TINY.recipe.shape, cache=None)
    child = child_process.SubprocessBackend(spec, Bundle.read(bundle).files["model.onnx"])
    monkeypatch.setattr(child_process, "RUN_SECONDS", 1)
    child.process.send_signal(signal.SIGSTOP)
    with pytest.raises(RuntimeError, match="no answer in 1 s"):
        child.run(np.zeros(1 << 22, np.float32))


def test_a_child_process_reports_whether_its_fault_is_the_hosts(bundle):
    spec = child_process.BackendSpec(name=CPU, shape=TINY.recipe.shape, cache=None)
    with pytest.raises(BackendProcessError) as broken:
        child_process.SubprocessBackend(spec, b"not a graph")
    too_large = spec.model_copy(update={"shape": (1 << 26, 1 << 26)})
    with pytest.raises(BackendProcessError) as short:
        child_process.SubprocessBackend(too_large, Bundle.read(bundle).files["model.onnx"])
    assert (broken.value.is_transient, short.value.is_transient) == (False, True)


def test_a_full_gpu_at_a_reload_does_not_cost_the_running_backend(gpus, local_site, monkeypatch):
    site, model = local_site.site, local_site.site.models.serving_id()
    running = site.model_cache.renew(model)
    monkeypatch.setattr(host, "tensorrt_module", lambda: "tensorrt")
    monkeypatch.setattr(factory, "SubprocessBackend", lambda *_: 1 / 0)
    site.backend_selections.record(
        model, [_check(TENSORRT_FP16, 0.1), _check(CUDA), _check(CPU, 9)]
    )
    assert site.model_cache.renew(model) is running
    assert (running.chain.name, list(running.chain.faults)) == (CUDA, [TENSORRT_FP16])


def test_studies_that_met_a_fault_are_assessed_once_the_model_runs_again(local_site, bundle):
    site = local_site.site
    shutil.rmtree(site.home / "models")
    uid = (result := local_site.take(today())).study_instance_uid
    assert result.reason == "model_fault"
    add(site, bundle)
    ModelLoader(site).step()
    local_site.assess()
    assert site.studies.latest_result(uid).status == "assessed"


def test_a_model_that_the_daemon_cannot_run_is_not_promoted(local_site, bundle):
    site, other = local_site.site, add(local_site.site, resealed(bundle, parent="other"))
    site.shared_state.set(
        LOADED_MODELS, {other: LoadedModel(backend=None, alerts=("It cannot be loaded.",))}
    )
    with lock.exclusive(site.lock), pytest.raises(DensaError, match="cannot be loaded"):
        promote_model(site, other, "a test")
    assert site.models.serving_id() != other


def test_scores_that_overflow_are_taken_again_on_the_cpu():
    class Constant:
        def __init__(self, name):
            self.run = lambda batch: np.full(len(batch), np.inf if name == TENSORRT_FP16 else 1)

    scores, name = FallbackChain([TENSORRT_FP16, CUDA, CPU], Constant, strict=True).run(
        np.zeros((20, 1))
    )
    assert (scores.tolist(), name) == ([1] * 20, CPU)


def test_waiting_studies_share_a_batch_and_live_ones_go_first():
    batches, go_on = [], threading.Event()

    class Held:
        batch_size = 8

        def run(self, batch):
            batches.append(batch.tolist())
            assert go_on.wait(60)
            return batch

    batcher, answers = DynamicBatcher(FallbackChain([CPU], lambda _: Held(), strict=True)), []
    order = [Priority.LIVE, *[Priority.BACKGROUND] * 2, *[Priority.LIVE] * 3]
    with ThreadPoolExecutor(len(order)) as threads:
        for number, priority in enumerate(order):
            answers.append(threads.submit(batcher.score, np.full(4, number), priority))
            eventually(lambda number=number: batches and batcher.waiting == number)
        go_on.set()
    assert [each[::4] for each in batches] == [[0], [3, 4], [5], [1], [2]]
    assert [each.result()[0].tolist() for each in answers] == [[n] * 4 for n in range(6)]


def test_on_the_cpu_a_score_does_not_depend_on_its_batch(bundle):
    backend = OnnxCpuBackend(Bundle.read(bundle).files["model.onnx"])
    images = as_batch(phantom_inputs(TINY.recipe, 5))
    assert backend.run(images).tolist() == [backend.run(each[None])[0] for each in images]


@pytest.mark.slow
def test_the_parity_check_runs_on_the_sites_own_studies_once_there_are_enough(
    site, bundle, monkeypatch
):
    monkeypatch.setattr(host, "has_driver", lambda: False)
    promote_model(site, model := add(site, bundle), "a test")
    pictures = phantom_inputs(TINY.recipe, 232).astype(np.uint16) * 257
    loader = ModelLoader(site)
    for number, picture in enumerate(pictures):
        assert number != 231 or not is_backend_selection_due(site, model)
        enter(site, f"A{number}", f"P{number}", picture=picture)
    loader.queue_due_jobs()
    assert site.queue.holds(JobKind.SELECT_BACKEND, model)

    cpu, int8 = run_backend_selection(site, model)
    assert (cpu.same, cpu.deviation, int8.studies) == (200, 0, 200)
    assert 0 < int8.deviation < 0.5
    assert not is_backend_selection_due(site, model)
    for check, expected in ((_check(INT8, 0), INT8), (_check(INT8, 0, same=150), CPU)):
        site.backend_selections.record(model, [cpu, check])
        assert site.model_cache.renew(model).reference.backend == expected

    site.backend_selections.record(model, [cpu, _check(INT8, 0)])
    monkeypatch.setattr(host, "host_fingerprint", lambda: "another host")
    assert load_model(site, model).reference.backend == CPU
    assert is_backend_selection_due(site, model)


def test_fp32_decides_a_study_that_int8_finds_borderline(site, bundle, decoders, tmp_path):
    site.settings_file.change({"inference.backend": INT8})
    local_site, images = InProcessSite(site := Site(site.home), decoders, tmp_path), today()[:1]
    local_site.take(images)
    picture = site.images.decoded_images(images[0].StudyInstanceUID)[0].picture
    value = Model(Bundle.read(bundle)).score(picture)
    for gap, backend in ((0.01, CPU), (3, INT8)):
        cuts = {"cut_points": (-9, value - gap, 9), "temperature": 1}
        promote_model(site, add(site, resealed(bundle, calibration=cuts)), "a test")
        site.queue.put(JobKind.ASSESS, images[0].StudyInstanceUID)
        result = local_site.take(images)
        assert (result.density, result.model.backend) == ("c", backend)


@pytest.mark.slow
def test_int8_by_name_needs_images_and_says_when_it_has_failed_the_parity_check(site, bundle):
    model, home = add(site, bundle), ("--home", site.home)
    site.settings_file.change({"inference.backend": INT8})
    assert (
        "no images yet" in densa("model", "promote", model, "--force", "x", *home, status=1).stderr
    )
    enter(site, "A", "P", picture=phantom_inputs(TINY.recipe, 1)[0].astype(np.uint16) * 257)
    densa("model", "promote", model, "--force", "a test", *home)
    site.backend_selections.record(model, [_check(INT8, same=150)])
    shutil.rmtree(site.home / "cache")
    assert is_backend_selection_due(Site(site.home), model)
    assert "changes the category of 50" in densa_json("status", *home)["alerts"][0]


def test_bench_measures_what_can_run_and_says_why_the_rest_cannot(bundle):
    found = densa_json("bench", "--model", bundle, "--seconds", 0.2)
    for each in found["backends"]:
        assert each["fault"] == host.missing_requirement(each["backend"])
        assert each["fault"] or each["milliseconds"] > 0
    assert min(found["training"]["features"], found["training"]["fine_tuning"]) > 0
