"""The network: a backbone's stages, pooled over the breast's core, under one linear head."""

from collections.abc import Mapping

import numpy as np
import timm
import torch
from torch import Tensor, nn

from birads.errors import InputError
from birads.preprocess import rim_kernel
from federation.arrays import Arrays, mismatch

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


class DensityNetwork(nn.Module):
    """Maps inputs from 0 to 1, where 0 is outside the breast, to scores and pooled features.

    Early stages carry texture and late ones structure, and density shows in both. BatchNorm
    keeps the statistics that it starts with: sites' own would differ, and do not average well.
    """

    grey_mean: Tensor
    grey_deviation: Tensor
    feature_mean: Tensor
    feature_deviation: Tensor

    def __init__(self, architecture: str, stages: int) -> None:
        super().__init__()
        self._stages = tuple(range(1, stages + 1))
        backbone = timm.create_model(
            architecture, features_only=True, out_indices=self._stages, zero_init_last=False
        )
        self.backbone = backbone
        self._strides: list[int] = backbone.feature_info.reduction()  # type: ignore[union-attr,operator]
        self.width: int = sum(backbone.feature_info.channels())  # type: ignore[union-attr,operator]
        self.head = nn.Linear(self.width, 1)
        for name, values in (("mean", _IMAGENET_MEAN), ("deviation", _IMAGENET_DEVIATION)):
            self.register_buffer(f"grey_{name}", torch.tensor(values).view(1, 3, 1, 1), False)
        self.register_buffer("feature_mean", torch.zeros(self.width))
        self.register_buffer("feature_deviation", torch.ones(self.width))
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.backbone((images - self.grey_mean) / self.grey_deviation)
        # Standardising magnifies small differences, which half precision would round away.
        with torch.autocast(images.device.type, enabled=False):
            core = _core(images)
            features = torch.cat(
                [
                    _mean_over(each.float(), nn.functional.avg_pool2d(core, stride))
                    for each, stride in zip(maps, self._strides, strict=True)
                ],
                dim=1,
            )
            scores = self.head((features - self.feature_mean) / self.feature_deviation)
        return scores.squeeze(1), features

    def weights(self) -> Arrays:
        """A copy of everything that defines the network, which is all float32."""
        return {
            name: np.array(value.detach().cpu().numpy(), order="C")
            for name, value in self.state_dict().items()
            if value.is_floating_point()
        }

    def load(self, weights: Arrays) -> None:
        """Take on weights. A missing key, another shape or a NaN is an error."""
        own = self.state_dict()
        shapes = {name: tuple(each.shape) for name, each in own.items() if each.is_floating_point()}
        if fault := mismatch(weights, shapes):
            raise InputError(
                f"The weights do not fit the architecture: {fault}.",
                "Use the weights that were published for it.",
            )
        self.load_state_dict(own | {name: torch.tensor(each) for name, each in weights.items()})

    def load_backbone(self, published: Mapping[str, np.ndarray]) -> None:
        """Start from a timm checkpoint. Its classifier and unused stages are left out."""
        own = self.weights()
        backbone = {f"backbone.{name}": each for name, each in published.items()}
        self.load(
            {name: each for name, each in backbone.items() if name in own}
            | {name: each for name, each in own.items() if not name.startswith("backbone.")}
        )

    def trainable(self, frozen_stages: int) -> dict[str, nn.Parameter]:
        """The head, and the backbone after its first ``frozen_stages`` stages."""
        later = ("head.", *(f"backbone.layer{stage}." for stage in self._stages[frozen_stages:]))
        return {
            name: parameter
            for name, parameter in self.named_parameters()
            if frozen_stages == 0 or name.startswith(later)
        }


def _core(images: Tensor) -> Tensor:
    size, air = rim_kernel(images.shape[3]), (images <= 0).float()
    air = nn.functional.max_pool2d(air, (size, 1), 1, (size // 2, 0))
    return 1 - nn.functional.max_pool2d(air, (1, size), 1, (0, size // 2))


def _mean_over(maps: Tensor, share: Tensor) -> Tensor:
    return (maps * share).sum(dim=(2, 3)) / share.sum(dim=(2, 3)).clamp(min=1e-3)
