"""All that prediction needs besides the weights. Stored as model.json."""

import json
import math
from pathlib import Path
from typing import Annotated, Any, ClassVar, Final, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from gigaseg.core.bands import BandChoice
from gigaseg.core.classes import ClassTable
from gigaseg.core.errors import GigasegError, describe_invalid
from gigaseg.core.settings import Architecture, NetworkSettings, Settings, network_settings
from gigaseg.core.testing import Side, Testing

FORMAT_VERSION: Final = 1
SPEC_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
COMPILED_FILE = "compiled.zip"
ANY_TYPE = "any"
SMALLEST_SCALE, LARGEST_SCALE = 1 / 64, 4.0
BaseSize = tuple[Side, Side]


class Normalisation(Settings):
    """Per band, in the images' own units, measured once on the training images."""

    mean: tuple[float, ...]
    std: tuple[PositiveFloat, ...]


class ImageKind(Settings):
    bands: PositiveInt
    dtype: str
    normalisation: Normalisation

    @model_validator(mode="after")
    def _bands_fit(self) -> Self:
        if not len(self.normalisation.mean) == len(self.normalisation.std) == self.bands:
            raise ValueError("normalisation must have one mean and one std per band")
        return self


class StoredNetwork(ImageKind):
    """Describes the weights file beside it."""

    file: ClassVar[str]

    format_version: Literal[1] = FORMAT_VERSION
    architecture: Architecture = "bpt"
    network: Annotated[NetworkSettings, BeforeValidator(network_settings)]

    def text(self) -> str:
        return self.model_dump_json(indent=2) + "\n"

    def get_stored_definition(self) -> dict[str, Any]:
        """Return the keys that define the network's function, as its file holds them.

        A setting that the file lacks is left out, so adding one changes no stored digest.
        """
        keys = {"network", "normalisation", "dtype"}
        return self.model_dump(mode="json", include=keys, by_alias=True, exclude_unset=True)

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.parse((folder / cls.file).read_bytes(), folder / cls.file)

    @classmethod
    def parse(cls, text: bytes | str, path: Path) -> Self:
        try:
            stored = json.loads(text)
            version = stored.get("format_version") if isinstance(stored, dict) else None
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise GigasegError(
                    f"{path} has format version {version}; this gigaseg reads up to "
                    f"{FORMAT_VERSION}. Upgrade gigaseg."
                )
            return cls.model_validate(stored)
        except ValueError as error:
            cause = describe_invalid(error) if isinstance(error, ValidationError) else error
            raise GigasegError(
                f"{path} is not a gigaseg model description ({cause}). Copy it again from its run."
            ) from error


class PretrainedSpec(StoredNetwork):
    """A pre-trained network. It classifies whole images, and serves as a start for training."""

    file: ClassVar[str] = "pretrained.json"

    classes: tuple[str, ...]


class PredictionSpec(ImageKind):
    """How images are shown to a network, whoever made it."""

    classes: ClassTable
    scale: float = Field(ge=SMALLEST_SCALE, le=LARGEST_SCALE)
    """0.5 means that the network sees the image at half size."""
    window: PositiveInt
    """Side of what the network sees at once, halo included, in the network's pixels."""
    halo: int = Field(ge=0)
    """The margin of a window whose labels are left to its neighbour, in the network's pixels."""
    base_size: BaseSize | None = None
    """Each image is resized to fit these two sides, whichever way round, before `scale`."""
    test: Testing = Testing()
    pixel_size: tuple[PositiveFloat, PositiveFloat] | None = None
    """Of the training images, in metres down and across. Other images are resampled to it."""
    ranges: tuple[tuple[float, float], ...] = ()
    """Per band, the usual values of the training images."""
    band_choice: BandChoice | None = None

    @model_validator(mode="after")
    def _window_fits(self) -> Self:
        if self.window <= 2 * self.halo:
            raise ValueError("window must be more than twice the halo")
        if len(self.ranges) not in (0, self.bands):
            raise ValueError("ranges must have one pair per band")
        return self

    def tested(self, resample: bool = True, **changes: object) -> Self:
        """Return a copy that looks at images in another way. None keeps a setting."""
        test, size = self.test.changed(**changes), self.pixel_size if resample else None
        if test.threshold is not None and len(self.classes) != 2:
            raise GigasegError(
                f"A threshold decides between two classes, and the model has {len(self.classes)}. "
                "Leave it out."
            )
        return self.model_copy(update={"test": test, "pixel_size": size})

    @property
    def sees_whole_images(self) -> bool:
        return self.test.mode == "whole" or self.base_size is not None

    @property
    def context(self) -> int:
        """How far the network's coarse view reaches, or 0 if it has none."""
        return 0

    def padded(self, height: float, width: float) -> tuple[int, int]:
        """Return the smallest input of at least this size that the network takes."""
        return _rounded_up(height, width, 32)


class ModelSpec(PredictionSpec, StoredNetwork):
    file: ClassVar[str] = SPEC_FILE

    @property
    def context(self) -> int:
        return self.network.context

    def padded(self, height: float, width: float) -> tuple[int, int]:
        return _rounded_up(height, width, self.network.size_multiple)


class ForeignSpec(PredictionSpec):
    """A user's own network. It is worked out on loading, and never stored."""

    has_one_size: bool
    """It takes only inputs of `test.window`."""
    gives_probabilities: bool

    def padded(self, height: float, width: float) -> tuple[int, int]:
        return self.test.window if self.has_one_size else super().padded(height, width)

    @property
    def in_words(self) -> str:
        if self.test.mode == "sliding":
            height, width = self.test.window
            return (
                f"blending windows of {width}x{height} px that overlap by {self.test.overlap:.0%}"
            )
        blocks = f"in blocks of {self.window} px with a halo of {self.halo}"
        return blocks if self.test.mode == "blocks" else "on whole images"

    def tested(self, resample: bool = True, **changes: object) -> Self:
        spec = super().tested(resample, **changes)
        if self.has_one_size and spec.test.mode != "sliding":
            raise GigasegError("This model takes one size, so it must slide. Leave out --mode.")
        return spec


def _rounded_up(height: float, width: float, multiple: int) -> tuple[int, int]:
    return math.ceil(height / multiple) * multiple, math.ceil(width / multiple) * multiple


def model_folder(model: Path) -> Path | None:
    """Return the folder of a model that is named by its folder or by one of its two files."""
    folder = model.parent if model.name in (SPEC_FILE, WEIGHTS_FILE) else model
    return folder if (folder / SPEC_FILE).is_file() else None
