"""A trained model, ready to predict."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from gigaseg.api.opening import (
    Classes,
    Named,
    Normalise,
    WindowSize,
    facts_of,
    loadable,
    refuse_facts,
)
from gigaseg.core.classes import ClassTable, LabelClass
from gigaseg.core.errors import GigasegError, PastLimit
from gigaseg.core.spec import ModelSpec, PredictionSpec
from gigaseg.core.testing import Mode
from gigaseg.core.threads import apply_threads_keyword
from gigaseg.inference.predictor import Predictor, check_source, pixels_seen
from gigaseg.raster.ground import PixelSize
from gigaseg.raster.map_writer import looked_up
from gigaseg.raster.source import ArraySource
from gigaseg.report.colors import as_png
from gigaseg.report.token_picture import token_picture
from gigaseg.runtimes.choice import Choice, Loadable, RuntimeName, open_runtime, warn_of_unused_gpu
from gigaseg.runtimes.foreign_spec import Facts
from gigaseg.runtimes.onnx_file import OnnxFile

if TYPE_CHECKING:
    from torch import nn

LARGEST_TOKEN_IMAGE = 16 << 20


@dataclass(frozen=True)
class MergedTokens:
    """Each map is (height, width): the number of each pixel's token, or -1 where it is invalid."""

    levels: tuple[NDArray[np.int32], ...]
    """The patches, and then the tokens after each merge."""
    context: NDArray[np.int32] | None
    """The tokens of the coarse view, for a model with far context."""
    picture: Image.Image

    def _repr_png_(self) -> bytes:
        return as_png(self.picture)


class Model:
    def __init__(self, loadable: Loadable, predictor: Predictor) -> None:
        self.loadable, self.predictor = loadable, predictor

    @cached_property
    def network(self) -> nn.Module:
        """It is loaded on first use, since predicting may not need PyTorch."""
        return self.loadable.network()

    @property
    def runtime(self) -> str:
        """The library, device and precision that it predicts with."""
        return self.predictor.description

    @property
    def spec(self) -> PredictionSpec:
        return self.predictor.spec

    @property
    def classes(self) -> tuple[LabelClass, ...]:
        return self.spec.classes.classes

    @property
    def nodata(self) -> int:
        """What a map holds where the image is invalid."""
        return self.spec.classes.nodata

    def tested(
        self,
        *,
        mode: Mode | None = None,
        scales: Sequence[float] | None = None,
        flip: bool | None = None,
        threshold: float | None = None,
        resample: bool = True,
    ) -> Model:
        """Return the same model, looking at images in another way. None keeps a setting."""
        spec = self.spec.tested(resample, mode=mode, scales=scales, flip=flip, threshold=threshold)
        return Model(self.loadable, Predictor(self.predictor.runtime, spec))

    def predict(
        self, image: ArrayLike, pixel_size: float | PixelSize | None = None
    ) -> NDArray[np.integer]:
        """Map an image (height, width, bands), or (height, width), to its classes' values.

        Pixels are raw, in the type of the training images. Masked and NaN pixels get `nodata`.
        `pixel_size` is in metres, or (down, across). Without it, the image is not resampled.
        """
        source = _source_of(image, pixel_size)
        lookup = self.spec.classes.value_lookup()
        values = np.empty((source.extent.height, source.extent.width), lookup.dtype)
        for core, planes in self.predictor.planes(source, warn=warnings.warn):
            values[core.slices] = looked_up(planes[0], lookup)
        return values

    def merged_tokens(
        self, image: ArrayLike, pixel_size: float | PixelSize | None = None
    ) -> MergedTokens:
        """Show how BPT merges an image, which is given as to `predict`."""
        from gigaseg.runtimes.torch_tokens import token_maps

        source = _source_of(image, pixel_size)
        check_source(source, self.spec)
        if pixels_seen(source, self.spec.tested(scales=(1,))) > LARGEST_TOKEN_IMAGE:
            raise PastLimit(
                f"{source.name} is too large for a picture of its tokens: the limit is "
                f"{LARGEST_TOKEN_IMAGE >> 20} Mpx at any scale. Pass a part of it."
            )
        levels, far = token_maps(self.network, self.spec, source)
        picture = token_picture(source.read(source.extent), levels, far)
        return MergedTokens(tuple(levels), far, picture)


class Described(NamedTuple):
    """A model that is put on a device only once the input has passed its checks."""

    loadable: Loadable
    spec: PredictionSpec
    loaded: Model | None

    def predictor(self, choice: Choice, warn: Callable[[str], None]) -> Predictor:
        if self.loaded:
            return Predictor(self.loaded.predictor.runtime, self.spec)
        if not isinstance(self.loadable, OnnxFile):
            warn_of_unused_gpu(choice.device, warn)
        return Predictor(open_runtime(self.loadable, choice), self.spec)


def _source_of(image: ArrayLike, pixel_size: float | PixelSize | None) -> ArraySource:
    size = None if pixel_size is None else np.broadcast_to(pixel_size, 2).tolist()
    if size and not all(0 < side < np.inf for side in size):
        raise GigasegError(f"The pixel size is {pixel_size}; expected metres above 0.")
    return ArraySource(np.asanyarray(image), size and tuple(size))


def described(model: Model | Named, facts: Facts, labelled: ClassTable | None = None) -> Described:
    """`labelled` are the classes of some labels. They name those of a user's own model."""
    if isinstance(model, Model):
        refuse_facts(facts)
        return Described(model.loadable, model.spec, model)
    found = loadable(model, facts.over(Facts(classes=labelled)))
    if isinstance(found.spec, ModelSpec):
        refuse_facts(facts)
    return Described(found, found.spec, None)


@apply_threads_keyword
def load(
    model: Named,
    *,
    classes: Classes | None = None,
    normalise: Normalise | None = None,
    window: WindowSize | None = None,
    device: str = "auto",
    runtime: RuntimeName = "auto",
    threads: int | None = None,
) -> Model:
    """Load a run, an ONNX file, another library's folder or an `nn.Module`. Needs no network.

    `classes`, `normalise` and `window` describe a model that gigaseg did not train.
    """
    found = described(model, facts_of(classes, normalise, window))
    return Model(found.loadable, found.predictor(Choice(device, runtime), warnings.warn))
