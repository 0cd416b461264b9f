"""Real engines, built without a GPU. Only the tests marked gpu check an engine's numbers."""

import json
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import tensorrt_rtx
from cuda.bindings.runtime import cudaError_t

from agent.bench import phantom_inputs
from birads.model_input import as_batch
from federation.job import load_job
from federation.neural_network_factory import build_network
from federation.onnx_export import export_onnx
from inference.backends import host
from inference.backends.cache import EngineCache
from inference.backends.factory import open_backend
from inference.backends.onnx_runtime import OnnxCpuBackend
from inference.backends.precision import backbone_nodes, convert_to_fp16
from inference.backends.quantisation import quantise_to_int8
from inference.backends.tensorrt_backend import TensorRtBackend
from inference.backends.tensorrt_engine import build_engine, cached_engine, unsupported_gpu
from inference.bundle import Bundle
from tests.support.daemons import densa
from tests.support.gpu import COMPUTE_CAPABILITY, Checked, Cuda, needs_gpu, tensorrt_on
from tests.support.local_federation import TINY

SHAPE = TINY.recipe.shape
DEFAULT = load_job("default")
without_gpu = pytest.mark.skipif(
    host.has_driver(), reason="the stand-in is for hosts without a GPU"
)


@pytest.fixture(scope="module")
def graph(bundle):
    return Bundle.read(bundle).files["model.onnx"]


@pytest.fixture(scope="module")
def default_graph():
    """A convolutional network and a transformer, under an ensemble's two heads."""
    head = DEFAULT.head.model_copy(update={"placement": "both"})
    return export_onnx(build_network(DEFAULT.model_copy(update={"head": head})), DEFAULT.recipe)


@pytest.fixture(scope="module")
def api(test_data):
    return json.loads(next(test_data.glob("*/tensorrt-11-api.json")).read_text())


@pytest.mark.slow
@pytest.mark.parametrize("half", [False, True])
def test_the_default_network_builds_into_an_engine(default_graph, half):
    engine = build_engine(tensorrt_rtx, default_graph, DEFAULT.recipe.shape, half=half)
    assert len(engine) / len(default_graph) == pytest.approx(0.5 if half else 1, abs=0.2)


@pytest.mark.slow
def test_lower_precision_reaches_the_backbones_and_spares_the_head(default_graph, tmp_path):
    whole = onnx.load_from_string(default_graph).graph
    backbone = {node.name for node in backbone_nodes(whole)}
    spared = [node for node in whole.node if node.name not in backbone]
    assert "Conv" not in {node.op_type for node in spared}
    assert {"features", "scores"} <= {name for node in spared for name in node.output}
    fp16_graph = convert_to_fp16(default_graph)
    typed = onnx.shape_inference.infer_shapes(onnx.load_from_string(fp16_graph)).graph
    fp16 = onnx.TensorProto.FLOAT16
    half = {e.name for e in typed.value_info if e.type.tensor_type.elem_type == fp16}
    rounding = [node for node in typed.node if half.intersection(node.output)]
    assert {node.name for node in rounding if node.op_type != "Cast"} <= backbone
    assert sum(node.op_type == "Conv" for node in rounding) == 16
    makers = {name: node.op_type for node in typed.node for name in node.output}
    cast = sorted(makers[node.input[0]] for node in rounding if node.op_type == "Cast")
    assert cast == ["Div", "Div", "Expand"]  # the two backbones' inputs, and DINOv2's class token
    inputs = phantom_inputs(DEFAULT.recipe, 2)
    expected = OnnxCpuBackend(default_graph).run(as_batch(inputs))
    for smaller, share in (
        (fp16_graph, 0.51),
        (quantise_to_int8(default_graph, list(inputs), tmp_path), 0.4),
    ):
        assert len(smaller) < share * len(default_graph)
        assert OnnxCpuBackend(smaller).run(as_batch(inputs)) == pytest.approx(expected, abs=0.05)


def test_building_uses_only_what_tensorrt_11_has(graph, api):
    trt = Checked(tensorrt_rtx, api, used := set())
    build_engine(trt, graph, SHAPE, half=False)
    broken = onnx.load_from_string(graph)
    broken.graph.node[0].op_type = "Unheard"
    with pytest.raises(RuntimeError, match="cannot read the graph"):
        build_engine(trt, broken.SerializeToString(), SHAPE, half=False)
    assert {"Builder.build_serialized_network", "ParserError.desc"} <= used
    with pytest.raises(AssertionError, match="has no"):
        trt.Builder(trt.Logger()).create_builder_config().set_compute_capability  # noqa: B018


@without_gpu
def test_running_uses_only_what_tensorrt_11_has_and_checks_each_status(graph, api):
    cuda = Cuda()
    trt = Checked(tensorrt_on(cuda), api, used := set())
    backend = TensorRtBackend(trt, cuda, graph, SHAPE)
    images = as_batch(phantom_inputs(TINY.recipe, 16))
    for batch in (images[:1], images, images[5:9]):
        assert backend.run(batch) == pytest.approx(OnnxCpuBackend(graph).run(batch), abs=1e-4)
    assert "IExecutionContext.execute_async_v3" in used
    with pytest.raises(RuntimeError, match="load the engine"):
        TensorRtBackend(trt, cuda, b"", SHAPE)
    cuda.status = cudaError_t.cudaErrorMemoryAllocation
    with pytest.raises(RuntimeError, match="cudaErrorMemoryAllocation"):
        backend.run(images)


def test_an_engine_is_cached_for_its_gpu_and_precision_and_a_damaged_one_is_built_again(
    graph, tmp_path
):
    cache = EngineCache(tmp_path)
    engine = cached_engine(tensorrt_rtx, graph, SHAPE, half=False, cache=cache, gpu="T4")
    assert (
        cached_engine(tensorrt_rtx, b"no graph", SHAPE, half=False, cache=cache, gpu="T4") == engine
    )
    (file,) = tmp_path.iterdir()
    for half, gpu in ((False, "H100"), (True, "T4")):
        with pytest.raises(Exception, match=r"cannot read|Error parsing"):
            cached_engine(tensorrt_rtx, b"no graph", SHAPE, half=half, cache=cache, gpu=gpu)
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    with pytest.raises(RuntimeError, match="cannot read"):
        cached_engine(tensorrt_rtx, b"no graph", SHAPE, half=False, cache=cache, gpu="T4")


@pytest.mark.slow
def test_the_command_exports_an_engine(bundle, graph, tmp_path):
    out = tmp_path / "model.engine"
    densa("model", "export", "--model", bundle, "--format", "engine", "--out", out)
    assert out.read_bytes()[:4] == build_engine(tensorrt_rtx, graph, SHAPE, half=False)[:4]


@pytest.mark.parametrize(
    ("capability", "full", "rtx"),
    [
        pytest.param((7, 0), False, False, id="V100"),
        pytest.param((7, 5), True, False, id="T4"),
        pytest.param((8, 0), True, True, id="A100"),
        pytest.param((8, 9), True, True, id="RTX 4090"),
        pytest.param((9, 0), True, False, id="H100"),
        pytest.param((10, 0), True, False, id="B200"),
        pytest.param((12, 0), True, True, id="RTX 5090"),
    ],
)
def test_each_edition_serves_only_the_cards_that_it_builds_for(capability, full, rtx):
    assert (unsupported_gpu(SimpleNamespace(__name__="tensorrt"), *capability) is None) == full
    assert (unsupported_gpu(tensorrt_rtx, *capability) is None) == rtx


@pytest.mark.parametrize("half", [False, True])
def test_the_rtx_edition_cannot_build_for_turing_even_if_asked(graph, half, monkeypatch, capfd):
    create = tensorrt_rtx.Builder.create_builder_config

    def for_turing(builder):
        config = create(builder)
        config.num_compute_capabilities = 1
        assert config.set_compute_capability(tensorrt_rtx.ComputeCapability.SM75, 0)
        return config

    monkeypatch.setattr(tensorrt_rtx.Builder, "create_builder_config", for_turing)
    with pytest.raises(RuntimeError, match="cannot build"):
        build_engine(tensorrt_rtx, graph, SHAPE, half=half)
    assert "FP32 GEMM is not supported" in "".join(capfd.readouterr())


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("onnxruntime-cuda", 1e-3), ("tensorrt-fp32", 1e-3), ("tensorrt-fp16", 2e-2)],
)
def test_a_gpu_gives_the_cpus_scores(default_graph, name, tolerance, tmp_path):
    if name.startswith("tensorrt") and (
        cause := unsupported_gpu(import_module(host.tensorrt_module()), *COMPUTE_CAPABILITY)
    ):
        pytest.skip(cause)
    images = as_batch(phantom_inputs(DEFAULT.recipe, 16))
    backend = open_backend(name, default_graph, DEFAULT.recipe.shape, EngineCache(tmp_path))
    expected = OnnxCpuBackend(default_graph).run(images)
    for count in (1, 16, 4, 7):
        np.testing.assert_allclose(backend.run(images[:count]), expected[:count], atol=tolerance)
