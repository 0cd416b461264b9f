"""Every key of a job, with its limits and its default."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from birads.manifest import Recipe
from birads.value import Value
from enrollment.names import Name
from federation.architectures import BLUEPRINTS, Architecture

MAX_CLASSES = 200
MAX_SECONDS = 30 * 24 * 3600

Change = Literal["flip", "mirror", "turn", "zoom", "shift", "contrast"]
Option = bool | int | float | Annotated[str, Field(max_length=200)]
Options = Annotated[dict[Name, Option], Field(max_length=50)]


class FineTuning(Value):
    """What a site does in one round. ``steps``, if set, goes before ``epochs``."""

    epochs: int = Field(1, ge=1, le=100)
    steps: int | None = Field(None, ge=1, le=1_000_000)
    batch_size: int = Field(16, ge=1, le=1024)
    optimiser: Literal["adamw", "adam", "sgd"] = "adamw"
    learning_rate: float = Field(2e-5, gt=0, le=1)
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(0.01, ge=0, le=1)
    schedule: Literal["constant", "cosine"] = "constant"
    warm_up_steps: int = Field(10, ge=0, le=100_000)
    max_gradient_norm: float = Field(1.0, ge=0, le=1e6)
    frozen_stages: int = Field(1, ge=0, le=4)
    batch_norm: Literal["frozen", "shared", "local"] = "frozen"
    augmentation: float = Field(1.0, ge=0, le=2)
    changes: tuple[Change, ...] = Field(("flip", "turn", "zoom", "shift", "contrast"), max_length=6)
    min_patients: int = Field(0, ge=0, le=100_000_000)


class HeadPlan(Value):
    loss: Literal["squared_error", "cross_entropy", "focal", "coral"] = "squared_error"
    placement: Literal["global", "site", "both"] = "global"
    gamma: float = Field(2.0, ge=0, le=10)


class Transfer(Value):
    """How a site's update travels."""

    top_k: float = Field(1.0, gt=0, le=1)
    half: bool = False


class Dino(Value):
    prototypes: int = Field(4096, ge=8, le=65536)
    local_crops: int = Field(2, ge=0, le=10)
    teacher_momentum: float = Field(0.996, ge=0, le=1)


class Job(Value):
    """Round 0 fits the head in closed form. ``rounds`` counts those of training after it.

    A stored job may lack any key, so a default never changes. The presets do.
    """

    format: Literal[1] = 1
    name: Name = "job"
    description: str | None = Field(None, max_length=2000)
    task: Literal["supervised", "dino"] = "supervised"
    classes: int | None = Field(None, ge=2, le=MAX_CLASSES)
    architecture: Architecture = "resnet18"
    stages: int = Field(3, ge=1, le=4)
    pooling: Literal["breast", "breast-and-dense", "last"] = "breast"
    companion: Architecture | None = None
    weights: str = Field("imagenet", min_length=1, max_length=1024)
    seed: int = Field(0, ge=0, lt=2**31)
    closed_form: bool = True
    ridge: float = Field(0.4, gt=0, le=1e6)
    refit: bool = False
    rounds: int = Field(3, ge=0, le=1000)
    keep: Literal["best", "last"] = "best"
    quorum: int | None = Field(None, ge=1)
    round_seconds: int = Field(3600, gt=0, le=7 * 24 * 3600)
    working_seconds: int = Field(8 * 3600, gt=0, le=MAX_SECONDS)
    cohort: Name | None = None
    evaluators: tuple[Name, ...] = Field((), max_length=100)
    recipe: Recipe = Recipe()
    head: HeadPlan = HeadPlan()
    fine_tuning: FineTuning = FineTuning()
    methods: dict[Name, Options] = Field({}, max_length=16)
    transfer: Transfer = Transfer()
    dino: Dino = Dino()

    @property
    def is_personal(self) -> bool:
        """Whether each site ends with a model of its own."""
        return self.head.placement != "global" or self.fine_tuning.batch_norm == "local"

    @property
    def is_density(self) -> bool:
        """Whether the result is a model that a site can serve."""
        return self.task == "supervised" and self.classes is None and self.recipe.name != "colour"

    @property
    def architectures(self) -> list[Architecture]:
        return [self.architecture, *([self.companion] if self.companion else [])]

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        for architecture in self.architectures:
            blueprint = BLUEPRINTS[architecture]
            for key, side in (("height", self.recipe.height), ("width", self.recipe.width)):
                if not blueprint.takes(side):
                    steps = " or ".join(map(str, blueprint.steps))
                    raise ValueError(
                        f"recipe.{key}: {architecture} takes a multiple of {steps}, "
                        f"of at least {blueprint.least}"
                    )
        return self

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        blueprint, is_dino = BLUEPRINTS[self.architecture], self.task == "dino"
        for clash, cause in (
            (
                self.pooling != "last" and self.stages > len(blueprint.ends),
                f"stages: {self.architecture} has {len(blueprint.ends)}",
            ),
            (
                self.weights == "imagenet" and not blueprint.repository,
                f'weights: none are published for {self.architecture}, so use "random" or a file',
            ),
            (
                self.companion and not BLUEPRINTS[self.companion].repository,
                f"companion: no weights are published for {self.companion}",
            ),
            (not self.closed_form and not self.rounds, "rounds: without closed_form, give some"),
            (self.classes and self.head.loss == "coral", "head.loss: coral needs ordered classes"),
            (self.refit and self.is_personal, "refit: it needs a global head and BatchNorm"),
            (is_dino and self.closed_form, "closed_form: dino has no labels, so set it to false"),
            (is_dino and self.keep != "last", 'keep: dino has no validation, so set it to "last"'),
            (is_dino and self.is_personal, "task: dino needs a global head and BatchNorm"),
            (is_dino and self.companion, "companion: dino trains one backbone"),
        ):
            if clash:
                raise ValueError(cause)
        return self
