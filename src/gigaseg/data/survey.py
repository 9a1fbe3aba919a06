"""What planning and training need to know of the training data."""

import io
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gigaseg.core.spec import Normalisation
from gigaseg.data.census import Census
from gigaseg.data.scene import Scene
from gigaseg.data.statistics import TILES_FOR_STATISTICS, band_statistics
from gigaseg.data.texture import contrast, label_losses
from gigaseg.metrics.counts import Tally
from gigaseg.raster.ground import PixelSize
from gigaseg.raster.sampling import Ranges

_ARRAY_FIELDS = ("pixels", "thickness", "points")


@dataclass(frozen=True)
class Survey:
    bands: int
    dtype: str
    normalisation: Normalisation
    ranges: Ranges
    pixel_size: PixelSize | None
    """The median over the scenes that have one."""
    contrast: float
    """Between nearby pixels, in deviations."""
    label_losses: tuple[float, ...]
    """At a half, a quarter and an eighth of the size."""
    shortest_side: int
    """Of the scene that the median pixel lies in."""
    longest_side: int
    """Of the image that the median pixel lies in."""
    area: int
    """Of all the scenes, labelled or not."""
    pixels: Tally
    """(2, classes): in the upper and in the lower halves of the images."""
    thickness: NDArray[np.float64]
    """Per class, the mean length of its runs along rows and columns. Infinite if absent."""
    points: list[Tally]
    """Per class, an even sample of its pixels, as rows of (scene, row, column)."""

    def to_bytes(self) -> bytes:
        facts = {key: value for key, value in vars(self).items() if key not in _ARRAY_FIELDS}
        text = json.dumps(facts | {"normalisation": self.normalisation.model_dump()})
        np.savez(stream := io.BytesIO(), text, self.pixels, self.thickness, *self.points)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        text, pixels, thickness, *points = np.load(io.BytesIO(content)).values()
        facts = json.loads(str(text))
        facts["normalisation"] = Normalisation(**facts["normalisation"])
        return cls(**facts, pixels=pixels, thickness=thickness, points=points)


def survey(train: Sequence[Scene], census: Census) -> Survey:
    """`train` is what is left of the scenes of the census."""
    each = [census.points_in(scene) for scene in train]
    points, owners = np.concatenate(each), np.repeat(np.arange(len(train)), [*map(len, each)])
    lower = points[:, 0] >= np.array([scene.image.extent.height / 2 for scene in train])[owners]
    pixels = np.stack([census.counts(points[half]) for half in (~lower, lower)])
    located = np.column_stack([owners, points[:, :2]])

    # Around labelled pixels, since those are sure to be valid.
    odds = census.weights[points[:, 2]]
    random = np.random.default_rng(0)
    spots = random.choice(located, TILES_FOR_STATISTICS, p=odds / odds.sum())
    windows = [(train[i].image, train[i].area.around(y, x, 256, 256)) for i, y, x in spots.tolist()]
    widest = max((scene.image for scene in train), key=lambda image: image.bands)
    normalisation, ranges = band_statistics(windows, widest.bands)

    by_class = [located[points[:, 2] == index] for index in range(census.classes)]
    count = max(TILES_FOR_STATISTICS // census.classes, 4)
    at_classes = [s for own in by_class if len(own) for s in random.choice(own, count).tolist()]
    labels = (train[i].drawn(train[i].area.around(y, x, 256, 256)) for i, y, x in at_classes)
    patches = (image.read(window) for image, window in windows[: TILES_FOR_STATISTICS // 2])

    images = dict.fromkeys(scene.image for scene in train)
    sizes = sorted((image.pixel_size for image in images if image.pixel_size), key=np.prod)
    usual = [train[i] for i in spots[:, 0].tolist()]
    sides = (min(scene.area.height, scene.area.width) for scene in usual)
    lengths = (max(scene.image.extent.height, scene.image.extent.width) for scene in usual)
    return Survey(
        bands=widest.bands,
        dtype=widest.dtype,
        normalisation=normalisation,
        ranges=ranges,
        pixel_size=sizes[(len(sizes) - 1) // 2] if sizes else None,
        contrast=contrast(patches, normalisation.std),
        label_losses=label_losses(labels),
        shortest_side=int(statistics.median(sides)),
        longest_side=int(statistics.median(lengths)),
        area=sum(scene.area.area for scene in train),
        pixels=pixels.round().astype(np.int64),
        thickness=np.where(census.runs, 2 * census.pixels / census.runs.clip(min=1), np.inf),
        points=by_class,
    )
