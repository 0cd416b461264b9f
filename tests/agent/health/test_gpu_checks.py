"""The doctor calls a GPU sound only after scoring and training on it."""

import onnxruntime
import pytest

from agent.health.doctor import gpu_checks
from agent.home.settings.schema import SiteSettings
from inference.backends import host
from inference.backends.base import CPU
from tests.support.gpu import needs_gpu


def _findings(**tables):
    """Those on scoring and on training."""
    return list(gpu_checks.check_gpu(SiteSettings(site="test", **tables)))[-2:]


@pytest.mark.slow
def test_a_card_that_cannot_compute_is_a_warning_with_the_cause(monkeypatch):
    monkeypatch.setattr(host, "has_driver", lambda: True)  # so the children have to find out
    absent = {"device": "cuda:99"}
    scoring, training = _findings(inference=absent, federation=absent)
    assert (scoring.state, training.state) == ("warning", "warning")
    assert "because onnxruntime-cuda cannot run: " in scoring.text
    assert "NVIDIA driver" in scoring.text
    assert training.text == "Densa trains on the CPU, because torch finds no GPU."


def test_a_gpu_that_is_asked_for_needs_a_driver_and_the_cpu_needs_none(monkeypatch):
    monkeypatch.setattr(host, "has_driver", lambda: False)
    found = _findings(inference={"backend": "tensorrt-fp16"}, federation={"device": "cuda:0"})
    assert [each.state for each in found] == ["failed", "warning"]
    assert all(host.NO_DRIVER in each.text and each.remedy for each in found)
    monkeypatch.setattr(host, "has_driver", lambda: True)
    found = _findings(inference={"device": "cpu"}, federation={"device": "cpu"})
    assert [each.text for each in found] == ["Densa scores on the CPU.", "Densa trains on the CPU."]


def test_the_probes_graph_runs_and_a_probe_that_hangs_is_ended(monkeypatch):
    probe = "auto", "agent.health.doctor.cuda_probe", CPU
    assert gpu_checks._run_probe(*probe)[0]
    monkeypatch.setattr(gpu_checks, "_PROBE_SECONDS", 0)
    assert gpu_checks._run_probe(*probe) == (False, "the GPU gave no answer in 0 s")


@pytest.mark.gpu
@needs_gpu
def test_a_sound_gpu_scores_and_trains():
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("onnxruntime-gpu is not installed")
    first = {"device": "cuda:0"}
    found = _findings(inference=first, federation=first)
    assert [(each.state, "on the GPU" in each.text) for each in found] == [("ok", True)] * 2, found
