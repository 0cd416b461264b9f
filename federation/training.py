"""The training loop and the forward pass. Both read one batch at a time."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from birads.preprocess import as_batch
from federation.augment import augment
from federation.hardware import Hardware
from federation.job import FineTuning
from federation.network import DensityNetwork

_FORWARD_BATCH = 8
_MAX_GRADIENT_NORM = 1.0
_WARM_UP_STEPS = 10


class Inputs(Protocol):
    """Preprocessed images by position. A stacked array is one, and so is a cache on disk."""

    def __len__(self) -> int: ...

    def __getitem__(self, positions: list[int], /) -> NDArray[np.uint8]: ...


def fine_tune(
    network: DensityNetwork,
    inputs: Inputs,
    grades: Sequence[int],
    plan: FineTuning,
    seed: int,
    hardware: Hardware,
) -> float:
    """Lower the squared error of the category, in place, and return its mean."""
    _place(network, hardware)
    network.requires_grad_(False)
    parameters = [each.requires_grad_() for each in network.trainable(plan.frozen_stages).values()]
    optimiser = torch.optim.AdamW(
        parameters, plan.learning_rate, weight_decay=plan.weight_decay, fused=True
    )
    # Adam starts afresh each round, and its first steps are as long as they are ill-informed.
    warm_up = torch.optim.lr_scheduler.LinearLR(optimiser, 0.1, total_iters=_WARM_UP_STEPS)
    scaler = torch.GradScaler(hardware.device.type, enabled=hardware.precision == torch.float16)
    generator = torch.Generator().manual_seed(seed)
    targets = torch.tensor(grades, dtype=torch.float32, device=hardware.device)
    total = torch.zeros((), device=hardware.device)
    for _ in range(plan.epochs):
        order = torch.randperm(len(inputs), generator=generator)
        for positions in torch.split(order, plan.batch_size):
            images = _batch(inputs, positions.tolist(), hardware)
            images = augment(images, plan.augmentation, generator)
            with hardware.autocast():
                scores, _ = network(images)
            error = nn.functional.mse_loss(scores, targets[positions], reduction="sum")
            optimiser.zero_grad()
            scaler.scale(error / plan.batch_size).backward()  # type: ignore[no-untyped-call]
            scaler.unscale_(optimiser)
            nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM)
            scaler.step(optimiser)
            scaler.update()
            warm_up.step()
            total += error.detach()
    network.zero_grad()
    return float(total) / (plan.epochs * len(inputs))


@torch.no_grad()
def extract_features(
    network: DensityNetwork, inputs: Inputs, hardware: Hardware
) -> Iterator[NDArray[np.float32]]:
    """Yield the pooled features in order, computed in float32 like the graph that will serve."""
    _place(network, hardware)
    for start in range(0, len(inputs), _FORWARD_BATCH):
        positions = list(range(len(inputs))[start : start + _FORWARD_BATCH])
        _, features = network(_batch(inputs, positions, hardware))
        yield features.cpu().numpy()


def _place(network: DensityNetwork, hardware: Hardware) -> None:
    network.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _batch(inputs: Inputs, positions: list[int], hardware: Hardware) -> Tensor:
    return torch.from_numpy(as_batch(inputs[positions])).to(hardware.device)
