"""ONNX Runtime, on CUDA where that really works and otherwise on the CPU."""

import ctypes
import logging
from importlib import metadata
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from birads.errors import DensaError, InputError
from birads.manifest import GRAPH, GRAPH_INPUT, GRAPH_SCORES, Recipe

log = logging.getLogger(__name__)

BackendChoice = Literal["auto", "onnxruntime-cpu", "onnxruntime-cuda"]
Batch = NDArray[np.float32]

_CUDA_TOLERANCE = 1e-3


class Backend(Protocol):
    """Runs a graph. Safe to call from several threads."""

    name: str

    def run(self, batch: Batch) -> NDArray[np.float32]:
        """Return one raw score for each image."""


class _OnnxRuntime:
    def __init__(self, name: str, graph: bytes, provider: str, options: dict[str, Any]) -> None:
        import onnxruntime

        self.name = name
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = 4
        # Threads that spin while they wait would take the cores from the decoders.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            graph, settings, providers=[(provider, options)], enable_fallback=0
        )
        # Asked for a provider that does not load, ONNX Runtime takes the CPU without raising.
        if self._session.get_providers()[0] != provider:
            raise RuntimeError(f"ONNX Runtime could not load {provider}")

    def run(self, batch: Batch) -> NDArray[np.float32]:
        (scores,) = self._session.run([GRAPH_SCORES], {GRAPH_INPUT: batch})
        return np.asarray(scores, np.float32).reshape(len(batch))


def open_backend(graph: bytes, recipe: Recipe, choice: BackendChoice = "auto") -> Backend:
    """Return a backend that has already run the graph once."""
    _refuse_two_runtimes()
    probe = np.random.default_rng(0).random((1, 1, recipe.height, recipe.width), np.float32)
    try:
        cpu = _OnnxRuntime("onnxruntime-cpu", graph, "CPUExecutionProvider", {})
        expected = cpu.run(probe)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(
            f"ONNX Runtime cannot run {GRAPH} ({type(error).__name__}).", "Export the model again."
        ) from None
    if choice == cpu.name:
        return cpu
    try:
        return _open_cuda(graph, probe, expected)
    except Exception as error:
        if choice != "auto":
            raise DensaError(
                f"The backend {choice} cannot run here: {error}.",
                "Check the NVIDIA driver with nvidia-smi, or choose the backend auto.",
            ) from None
        level = logging.INFO if isinstance(error, _NoGpuError) else logging.WARNING
        log.log(level, "Scoring on the CPU, since CUDA cannot be used: %s.", error)
        return cpu


class _NoGpuError(Exception):
    pass


def _open_cuda(graph: bytes, probe: Batch, expected: NDArray[np.float32]) -> Backend:
    import onnxruntime

    try:
        if ctypes.CDLL("libcuda.so.1").cuInit(0) != 0:
            raise _NoGpuError("the NVIDIA driver finds no GPU")
    except OSError:
        raise _NoGpuError("there is no NVIDIA driver") from None
    onnxruntime.preload_dlls()
    cuda = _OnnxRuntime("onnxruntime-cuda", graph, "CUDAExecutionProvider", {"use_tf32": 0})
    if not np.allclose(cuda.run(probe), expected, rtol=_CUDA_TOLERANCE, atol=_CUDA_TOLERANCE):
        raise RuntimeError("its scores differ from the CPU's")
    return cuda


def _refuse_two_runtimes() -> None:
    """The two distributions write the same folder, so one silently damages the other."""
    if all(any(metadata.distributions(name=name)) for name in ("onnxruntime", "onnxruntime-gpu")):
        raise DensaError(
            "Both onnxruntime and onnxruntime-gpu are installed.",
            "Uninstall both, then install Densa again.",
        )
