"""A model as one file that another program runs, with the facts that it needs beside it."""

import json
from importlib import import_module

from birads.manifest import GRAPH, GRAPH_FEATURES, GRAPH_INPUT, GRAPH_SCORES, Manifest
from inference.backends import host
from inference.backends.base import TENSORRT_FP16, TENSORRT_FP32, BackendError, cause_of
from inference.backends.engine import build_engine
from inference.backends.precision import halved
from inference.bundle import Bundle


def exported(bundle: Bundle, as_engine: bool, half: bool) -> bytes:
    bundle.refuse_outside_files()
    graph, recipe = bundle.files[GRAPH], bundle.manifest.recipe
    if not as_engine:
        return halved(graph) if half else graph
    try:
        if (module := host.tensorrt_module()) is None:
            raise RuntimeError(host.NO_TENSORRT)
        if module == "tensorrt":
            host.start_cuda()
        return build_engine(import_module(module), graph, (recipe.height, recipe.width), half)
    except Exception as error:
        raise BackendError(TENSORRT_FP16 if half else TENSORRT_FP32, cause_of(error)) from None


def runtime_of(is_engine: bool) -> str:
    """What can load the file. An engine needs the very release that built it."""
    trt = import_module(host.tensorrt_module() or "") if is_engine else None
    return f"{trt.__name__} {trt.__version__}" if trt else "ONNX"


def description(manifest: Manifest, precision: str, runtime: str) -> bytes:
    """A graph gives raw scores, which mean nothing without the recipe and the calibration."""
    facts = manifest.model_dump(mode="json", include={"id", "recipe", "calibration", "notice"})
    names = {"runtime": runtime, "input": GRAPH_INPUT, "outputs": [GRAPH_SCORES, GRAPH_FEATURES]}
    return json.dumps({"format": 1, **facts, "precision": precision, **names}, indent=1).encode()
