"""What a network and its loss are built from."""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationInfo,
    model_validator,
)


class Settings(BaseModel):
    """Frozen, and strict about names: a mistyped key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def _power_of_two(value: int) -> int:
    if value & (value - 1):
        raise ValueError("must be a power of two")
    return value


PowerOfTwo = Annotated[PositiveInt, AfterValidator(_power_of_two)]
Depth = Annotated[int, Field(ge=1, le=64)]

CONTEXT_REGION = 64
"""The pixels of the coarse view that span a network's `context`."""
PATCH_ENCODER = "patches"
"""The encoder name for the paper's letter: a plain patch embedding, with no timm model."""


class BPTSettings(Settings):
    """The shape of a BPT. The defaults are the paper's reading; presets change some."""

    encoder: str = "pvt_v2_b2_li"
    encoder_stride: Literal[8, 16, 32] = 32
    token_stride: Literal[8, 16, 32, 64] = 32
    output_stride: Literal[1, 2, 4] = 2
    width: PositiveInt = 256
    heads: PositiveInt = 4
    detail_width: PositiveInt = 64
    keep: float = Field(0.25, gt=0, le=1)
    neighbours: PositiveInt = 5
    region: PowerOfTwo = 16
    reach: PowerOfTwo = Field(32, le=128)
    keys_per_side: PowerOfTwo = 8
    levels: int = Field(4, ge=1, le=4)
    shortcut: bool = False
    context: Literal[0, 256, 512, 1024, 2048, 4096] = 0
    pmb: bool = True
    prb: bool = True
    boundary_task: bool = True
    ffm: bool = True

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.token_stride < self.encoder_stride:
            raise ValueError("token_stride must be at least encoder_stride")
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        if min(self.region, self.reach) < 2:
            raise ValueError("region and reach must be at least 2")
        return self

    @property
    def reach_pixels(self) -> int:
        """Side of the squares inside which tokens merge and attend."""
        return self.reach * self.token_stride

    @property
    def size_multiple(self) -> int:
        """Prediction pads an input's sides to a multiple of this; training to the next."""
        return self.token_stride

    @property
    def crop_multiple(self) -> int:
        return self.token_stride

    @property
    def period(self) -> int:
        """Shifting an image by this many pixels shifts its scores, and changes nothing else."""
        return self.reach_pixels


class GraphSegmenterSettings(Settings):
    """The shape of a Graph-Segmenter. The defaults are the paper's reading, on Swin-T."""

    encoder: str = "swin_tiny_patch4_window7_224.ms_in1k"
    width: int = Field(96, ge=1, le=1024)
    heads: PositiveInt = 3
    depths: tuple[Depth, Depth, Depth, Depth] = (2, 2, 6, 2)
    window: int = Field(7, ge=2, le=32)
    drop_path: float = Field(0.3, ge=0, lt=1)

    gr: bool = True
    lr: bool = True
    fusion: Literal["gr-lr", "lr-gr", "parallel"] = "gr-lr"
    placement: Literal["before", "after"] = "before"
    stages: tuple[Literal[1, 2, 3, 4], ...] = (1, 2, 3, 4)
    theta: float = Field(0.25, ge=0)
    ratio: PositiveInt = 16
    similarity: Literal["softmax", "cosine"] = "softmax"
    gr_weight: Literal["channels", "full"] = "channels"
    reach: int = Field(0, ge=0, le=4096)

    head_width: int = Field(512, ge=2, le=4096)
    dropout: float = Field(0.1, ge=0, lt=1)
    ba: bool = True
    ba_ratio: PositiveInt = 2
    car: bool = False
    output_stride: Literal[1, 2, 4] = 4

    encoder_stride: ClassVar[int] = 32
    size_multiple: ClassVar[int] = 32
    crop_multiple: ClassVar[int] = 4
    context: ClassVar[int] = 0

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        return self

    @property
    def period(self) -> int:
        """Shifting an image by this many pixels keeps it in the same windows and pools."""
        windows = self.window * self.encoder_stride
        both = self.encoder_stride * math.lcm(self.window, self.pooled_cells or 1)
        return both if both <= 4 * windows else windows

    @property
    def pooled_cells(self) -> int:
        """The reach, in cells of the deepest map."""
        return math.ceil(self.reach / self.encoder_stride)


Architecture = Literal["bpt", "graph-segmenter"]
NetworkSettings = BPTSettings | GraphSegmenterSettings


def network_settings(value: object, info: ValidationInfo) -> NetworkSettings:
    """Validate a field as the settings of the `architecture` field before it."""
    graph = info.data.get("architecture") == "graph-segmenter"
    return (GraphSegmenterSettings if graph else BPTSettings).model_validate(value)


class LossSettings(Settings):
    focal_gamma: float = Field(2.0, ge=0)
    region: float = Field(0.0, ge=0)
    speckle: float = Field(0.0, ge=0)
    stride: Literal[1, 2] = 1
    boundary_target: Literal["neighbours", "canny"] = "neighbours"
    boundary_dilation: int = Field(1, ge=0, le=32)
