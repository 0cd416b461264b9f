import numpy as np
import pytest
import safetensors.numpy
import timm
import torch

from birads.errors import InputError
from coordinator.pretrained import PretrainedWeightsStore
from federation.architectures import ARCHITECTURE_SPECS
from federation.hardware import TrainingDevice
from federation.methods import resolve_methods
from federation.methods.base import SiteRound
from federation.neural_network_factory import build_network
from federation.onnx_export import export_onnx
from federation.training import RoundContext, fine_tune
from tests.support.local_federation import hospitals, tiny, train

CPU = TrainingDevice(torch.device("cpu"), torch.float32)
SIDES = {"inception_v3": 75, "dinov2_small": 28}


def _trains_and_exports(architecture, **keys):
    side = SIDES.get(architecture, 32)
    plan = {"batch_norm": "shared", "learning_rate": 1e-5, "augmentation": 0}
    size = {"height": side, "width": side}
    job = tiny(architecture=architecture, recipe=size, fine_tuning=plan, **keys)
    torch.manual_seed(0)
    network = build_network(job)
    inputs = np.random.default_rng(0).integers(1, 255, (4, side, side), np.uint8)
    align = resolve_methods({"fedalign": {}}, ())["fedalign"], SiteRound(network, {}, {}, {}, {})
    first = next(network.backbone.parameters())
    before = first.detach().clone()
    loss = fine_tune(
        network, inputs, [0, 1, 2, 3], job.fine_tuning, 0, CPU, RoundContext(methods=[align])
    )
    assert np.isfinite(loss)
    assert (first != before).any()
    assert export_onnx(network, job.recipe)  # which has checked it against torch


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["dinov2_small", "efficientnetv2_s", "swin_tiny"])
def test_a_first_stage_trains_exports_and_matches_torch(architecture):
    _trains_and_exports(architecture)


@pytest.mark.slow
@pytest.mark.parametrize("pooling", ["last", "breast-and-dense"])
@pytest.mark.parametrize("architecture", ARCHITECTURE_SPECS)
def test_each_whole_architecture_trains_exports_and_matches_torch(architecture, pooling):
    _trains_and_exports(
        architecture, pooling=pooling, stages=len(ARCHITECTURE_SPECS[architecture].ends)
    )


def test_resnet56_has_56_layers_with_weights():
    network = build_network(tiny(architecture="resnet56", pooling="last"))
    convolutions = [name for name, _ in network.named_modules() if "conv" in name]
    assert len(convolutions) + 1 == 56


@pytest.mark.parametrize("architecture", ["swin_tiny", "dinov2_small"])
def test_a_transformers_checkpoint_is_resized_to_the_input(architecture):
    published = timm.create_model(ARCHITECTURE_SPECS[architecture].model).state_dict()
    size = {"height": 224, "width": 3 * SIDES.get(architecture, 32)}
    network = build_network(tiny(architecture=architecture, stages=4, recipe=size))
    network.load_backbone({name: each.numpy() for name, each in published.items()})
    assert (network.backbone.patch_embed.proj.weight == published["patch_embed.proj.weight"]).all()


def test_a_job_starts_from_an_earlier_bundle_with_its_head(bundle, tmp_path):
    pretrained, keys = PretrainedWeightsStore(tmp_path), {"stages": 3, "weights": str(bundle)}
    job = pretrained.adopt(tiny(**keys))
    assert job.weights.startswith("sha256:")
    network = build_network(job)
    network.load_backbone(pretrained.start(job, None).backbone)
    earlier = safetensors.numpy.load_file(bundle / "weights.safetensors")
    assert all((earlier[name] == each).all() for name, each in network.weights().items())
    with pytest.raises(InputError, match=r"layer4.* is missing"):
        pretrained.adopt(tiny(**keys | {"stages": 4}))


def test_a_job_goes_on_without_a_companion_that_cannot_be_had(tmp_path, monkeypatch):
    def offline(*_):
        raise OSError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    job, notes = tiny(companion="dinov2_small", recipe={"height": 56, "width": 56}), []
    assert PretrainedWeightsStore(tmp_path).start(job, notes.append).job.companion is None
    assert "without the companion" in notes[0]


def test_dino_learns_without_labels_and_leaves_its_teacher(tmp_path):
    keys = {"task": "dino", "closed_form": False, "rounds": 1}
    dino = {"prototypes": 32, "local_crops": 1, "teacher_momentum": 0.5}
    job = tiny(**keys, dino=dino, fine_tuning={"steps": 1, "batch_norm": "shared"})
    torch.manual_seed(job.seed)
    start, name = build_network(job).weights(), "backbone.conv1.weight"
    weights = train(job, hospitals(tmp_path, "north", "south"), tmp_path).weights
    assert (weights[name] != start[name]).any()
    assert weights[f"teacher.{name}"] == pytest.approx((weights[name] + start[name]) / 2, abs=1e-6)
    assert weights["centre"].any()
    later = PretrainedWeightsStore(tmp_path).adopt(
        tiny(weights=str(tmp_path / "backbone.safetensors"))
    )
    assert (
        PretrainedWeightsStore(tmp_path).start(later, None).backbone[name]
        == weights[f"teacher.{name}"]
    ).all()
