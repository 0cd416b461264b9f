"""A study's label, as the REST API gives it beside a result."""

from typing import Self

from pydantic import Field

from birads.density import Density
from birads.frozen_model import FrozenModel
from birads.label import LabelSource
from birads.label_matching import LabelMatch


class CurrentLabel(FrozenModel):
    """The radiologist's category that counts for a study."""

    density: Density
    source: LabelSource
    influenced: bool = Field(description="It came after Densa's result was shown or sent.")

    @classmethod
    def of(cls, labels: LabelMatch) -> Self | None:
        chosen = labels.chosen
        if not (chosen and chosen.label.density):
            return None
        label = chosen.label
        return cls(density=label.density, source=label.source, influenced=chosen.influenced)
