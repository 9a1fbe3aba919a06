"""Training settings. docs/training.md explains each."""

import math
from typing import Annotated, Literal, Self

import tomli_w
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from gigaseg.core.settings import (
    Architecture,
    BPTSettings,
    LossSettings,
    NetworkSettings,
    Settings,
    network_settings,
)
from gigaseg.core.spec import LARGEST_SCALE, SMALLEST_SCALE, BaseSize
from gigaseg.core.testing import Testing

LARGEST_BATCH = 4096
Precision = Literal["auto", "float32", "bfloat16"]
CropSide = Annotated[int, Field(ge=64, le=4096)]


class Optimisation(Settings):
    """What training and pre-training share."""

    seed: int = Field(0, ge=0, lt=2**63)
    steps: int | None = Field(None, ge=0)
    minutes: PositiveFloat | None = None
    precision: Precision = "auto"
    checkpoint: Literal["best", "last"] = "best"

    pretrained: bool = True
    frozen_stride: Literal[0, 4, 8, 16, 32] = 0
    optimiser: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 2e-3
    encoder_rate: float = Field(0.25, ge=0)
    schedule: Literal["poly", "cosine"] = "poly"
    power: PositiveFloat = 0.9
    warmup: float = Field(0.04, ge=0, lt=1)
    warmup_start: float = Field(0.05, ge=0, le=1)
    phase_two: float = Field(0.2, gt=0, le=1)
    fixed_norms: float = Field(0.0, ge=0, le=0.9)
    beta2: float = Field(0.99, gt=0, lt=1)
    weight_decay: float = Field(0.02, ge=0)
    decay_norms: bool = True

    crop: CropSide = 256
    batch: int = Field(4, ge=1, le=LARGEST_BATCH)
    micro_batch: PositiveInt | None = None
    activation_checkpointing: bool = False
    color_jitter: float = Field(0.15, ge=0, le=1)

    architecture: Architecture = "bpt"
    model: Annotated[NetworkSettings, BeforeValidator(network_settings)] = BPTSettings()

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.steps is not None and self.minutes is not None:
            raise ValueError("give steps or minutes, not both")
        if isinstance(self.model, BPTSettings) and self.crop <= self.model.token_stride:
            raise ValueError("crop must be larger than model.token_stride")
        if self.frozen_stride > self.model.encoder_stride:
            raise ValueError("frozen_stride must be at most model.encoder_stride")
        return self

    def get_micro_batch_size(self, process_count: int) -> int:
        """Return how many samples one process takes in one forward pass."""
        return self.micro_batch or math.ceil(self.batch / process_count)

    def text(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))


class Recipe(Optimisation):
    benchmark: str | None = None
    init: str | None = None
    scale: float = Field(1.0, ge=SMALLEST_SCALE, le=LARGEST_SCALE)
    resample: bool = True
    base_size: BaseSize | None = None
    crop_width: CropSide | None = None
    grown: float = Field(0.0, ge=0, le=1)
    crops_at: Literal["labels", "random"] = "labels"
    class_sampling: float = Field(0.5, ge=0, le=1)
    logit_adjustment: float = Field(0.15, ge=0, le=1)
    zoom: float = Field(1.3, ge=1, le=4)
    upright: bool = False
    compiled: bool = True

    loss: LossSettings = LossSettings()
    test: Testing = Testing()

    @property
    def crop_size(self) -> tuple[int, int]:
        return self.crop, self.crop_width or self.crop


class PretrainRecipe(Optimisation):
    epochs: PositiveFloat | None = None
    schedule: Literal["poly", "cosine"] = "cosine"
    learning_rate: PositiveFloat = 1e-3
    weight_decay: float = Field(0.05, ge=0)
    crop: CropSide = 224
    batch: int = Field(32, ge=1, le=LARGEST_BATCH)
    smallest_crop: float = Field(0.08, gt=0, le=1)
    label_smoothing: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _is_for_bpt(self) -> Self:
        if self.architecture != "bpt":
            raise ValueError("only BPT has a pre-training stage")
        if self.epochs is not None and (self.steps, self.minutes) != (None, None):
            raise ValueError("give one of epochs, steps and minutes")
        return self
