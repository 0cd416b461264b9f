"""Make a signed bundle of a trained network."""

import hashlib
from datetime import UTC, datetime

import safetensors.numpy

from birads.manifest import GRAPH, MANIFEST, SIGNATURE, WEIGHTS, Calibration, Manifest, Training
from enrollment.keys import PrivateKey, sign
from federation.export import export_onnx
from federation.job import Job
from federation.network import DensityNetwork


def make_bundle(
    network: DensityNetwork, job: Job, calibration: Calibration, training: Training, key: PrivateKey
) -> tuple[str, dict[str, bytes]]:
    """Return the model's id and its files. The signed manifest pins the other files."""
    files = {
        GRAPH: export_onnx(network, job.recipe),
        WEIGHTS: safetensors.numpy.save(network.weights()),
    }
    manifest = Manifest.seal(
        created_at=datetime.now(UTC).replace(microsecond=0),
        architecture=job.architecture,
        recipe=job.recipe,
        calibration=calibration,
        files={name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
        training=training,
    )
    text = manifest.model_dump_json(indent=1).encode()
    return manifest.id, files | {MANIFEST: text, SIGNATURE: sign(key, text).encode()}
