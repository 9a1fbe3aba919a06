"""Working out how a user's own network is to be run, by trying it on noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from gigaseg.core.classes import BACKGROUND, MOST_CLASSES, ClassTable, LabelClass, display_color
from gigaseg.core.errors import GigasegError, describe_invalid
from gigaseg.core.spec import ANY_TYPE, ForeignSpec, Normalisation
from gigaseg.core.testing import Testing
from gigaseg.runtimes.canvas import Size
from gigaseg.runtimes.foreign_runtime import Forward, as_logits
from gigaseg.runtimes.score_cells import Floats

PROBE, CHANGED = (160, 736), 256
"""A strip, and how much of its end is changed to see how far that reaches."""
FELT_AT_THE_HALO, FELT_FAR_AWAY, WIDEST_HALO = 0.1, 1e-3, 256
STEP, MOST_SCORES, SLIDING_SIDE = 1024, 1 << 25, 512


class Scaling(NamedTuple):
    """In the image's own units: for each band, or one for all."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    is_for_bytes: bool = False


_NAMED = {
    "imagenet": Scaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), True),
    "0-1": Scaling((0,), (255,), True),
    "none": Scaling((0,), (1,)),
}
_NORMALISE = (
    "Pass --normalise as in its training: imagenet, 0-1 (bytes over 255), none, or "
    "MEANS/DEVIATIONS such as 120,115,100/60,55,58."
)


def scaling_of(given: str | Sequence[Sequence[float]]) -> Scaling:
    if isinstance(given, str) and given.lower() in _NAMED:
        return _NAMED[given.lower()]
    parts = [part.split(",") for part in given.split("/")] if isinstance(given, str) else given
    try:
        mean, std = (tuple(float(value) for value in part) for part in parts)
    except (ValueError, TypeError) as error:
        raise GigasegError(f"{given} is no normalisation. {_NORMALISE}") from error
    return Scaling(mean, std)


@dataclass(frozen=True)
class Facts:
    """What the user says of a network, or its files do. None is not known."""

    classes: ClassTable | None = None
    normalise: Scaling | None = None
    window: Size | None = None
    """Slide windows of this size."""
    bands: int | None = None
    trained_size: Size | None = None
    one_size: Size | None = None

    def over(self, other: Facts) -> Facts:
        names = (field.name for field in fields(self))
        return Facts(**{name: getattr(self, name) or getattr(other, name) for name in names})


def table_of(names: list[str]) -> ClassTable:
    if not 2 <= len(names) <= MOST_CLASSES:
        raise GigasegError(f"There are {len(names)} classes; expected 2 to {MOST_CLASSES}.")
    rows = (LabelClass(name=name, value=n, color=display_color(n)) for n, name in enumerate(names))
    return ClassTable(classes=tuple(rows), values={n: n for n in range(len(names))})


def foreign_spec(forward: Forward, name: str, facts: Facts) -> ForeignSpec:
    """Windows slide and blend. They overlap less for a network that sees only nearby pixels."""
    if facts.one_size and facts.window not in (None, facts.one_size):
        raise GigasegError(f"{name} takes only {_in_words(facts.one_size)}. Leave out --window.")
    try:
        normalisation, dtype = _normalisation(facts, name)
        bands, known = len(normalisation.mean), facts.one_size or facts.window or facts.trained_size
        test = Testing(
            mode="sliding", window=known or (SLIDING_SIDE,) * 2, overlap=0.25, blend="gaussian"
        )
    except ValidationError as error:
        raise GigasegError(f"{name} cannot be run so: {describe_invalid(error)}.") from error

    image, has_one_size = noise(bands, facts.one_size or PROBE), facts.one_size is not None
    try:
        output = _tried(forward, name, image)
    except GigasegError:
        if has_one_size or not known:
            raise
        image, has_one_size = noise(bands, known), True
        output = _tried(forward, name, image)
    # Logits can lie between 0 and 1 by chance, but not for a far stronger input too.
    is_share = _is_share(output) and _is_share(_tried(forward, name, 100 * image))
    classes = _classes(facts.classes, len(output), name)

    halo = None
    if not has_one_size:
        changed = image.copy()
        changed[..., -CHANGED:] = 1 - image[..., -CHANGED:]
        both = output, _tried(forward, name, changed)
        halo = _halo(np.subtract(*(as_logits(one, is_share) for one in both)))
    step = min(STEP, math.isqrt(MOST_SCORES // len(classes)) // 32 * 32)
    return ForeignSpec(
        bands=bands, dtype=dtype, normalisation=normalisation, classes=classes, scale=1,
        window=step + 2 * (halo or WIDEST_HALO), halo=halo or WIDEST_HALO,
        test=test.changed(overlap=halo and min(2 * halo / min(test.window), test.overlap)),
        has_one_size=has_one_size, gives_probabilities=is_share,
    )  # fmt: skip


def noise(bands: int, size: Size) -> Floats:
    """Blotches with some grain, as images have."""
    random = np.random.default_rng(0)
    coarse = random.normal(size=(bands, size[0] // 16 + 1, size[1] // 16 + 1))
    blotches = coarse.repeat(16, 1).repeat(16, 2)[:, : size[0], : size[1]]
    return np.asarray(blotches + random.normal(0, 0.3, blotches.shape), np.float32)


def _normalisation(facts: Facts, name: str) -> tuple[Normalisation, str]:
    if facts.normalise is None:
        raise GigasegError(f"Nothing in {name} says how its input was normalised. {_NORMALISE}")
    mean, std, is_for_bytes = facts.normalise
    bands = facts.bands or (len(mean) if len(mean) > 1 else 3)
    if {len(mean), len(std)} - {1, bands}:
        raise GigasegError(
            f"{name} takes {bands} band(s), and the normalisation is for {len(mean)}. {_NORMALISE}"
        )
    mean, std = (values * (bands // len(values)) for values in (mean, std))
    # Figures such as torchvision's are for pixels from 0 to 1, and would ruin whole numbers.
    dtype = "uint8" if is_for_bytes else "float32" if max(std) < 1 else ANY_TYPE
    return Normalisation(mean=mean, std=std), dtype


def _tried(forward: Forward, name: str, image: Floats) -> Floats:
    size = image.shape[1], image.shape[2]
    try:
        with forward.scores(image) as found:
            output = found.copy()
    except Exception as error:
        # A user's network may raise anything.
        raise GigasegError(
            f"{name} fails on {len(image)} band(s) of {_in_words(size)} "
            f"({' '.join(str(error).split())[:200]}). If it takes one size, pass that as --window."
        ) from error
    is_a_map = output.ndim == 4 and output.dtype.kind == "f" and min(output.shape[2:]) > 1
    if not is_a_map or any(
        abs(side / round(max(side / cells, 1)) - cells) > 1
        for side, cells in zip(size, output.shape[2:], strict=True)
    ):
        raise GigasegError(
            f"{name} gives {output.dtype} of shape {output.shape} for {_in_words(size)}; expected "
            "each class's scores over all of the image, before any argmax."
        )
    return np.asarray(output[0], np.float32)


def _is_share(output: Floats) -> bool:
    return bool(output.min() >= 0 and output.max() <= 1)


def _classes(table: ClassTable | None, outputs: int, name: str) -> ClassTable:
    names = [BACKGROUND, "foreground"] if outputs == 1 else [*map(str, range(outputs))]
    if table and len(table) != len(names):
        raise GigasegError(
            f"{name} scores {len(names)} classes, and {len(table)} are listed. "
            "List them all with --classes, in the order of its output."
        )
    return table or table_of(names)


def _halo(change: Floats) -> int | None:
    """Return how far a change is much felt, or None if it is felt everywhere."""
    felt = np.abs(change - change.mean(0)).mean((0, 1))
    by_pixel = felt[np.arange(PROBE[1]) * len(felt) // PROBE[1]]
    by_distance = by_pixel[-CHANGED - 1 :: -1] / max(by_pixel[-CHANGED:].mean(), 1e-30)
    if by_distance[-64:].mean() > FELT_FAR_AWAY:
        return None
    reach = int(np.flatnonzero(by_distance > FELT_AT_THE_HALO).max(initial=0))
    return min((reach // 32 + 1) * 32, WIDEST_HALO)


def _in_words(size: Size) -> str:
    return f"{size[1]}x{size[0]} px"
