"""The checks that `check` shows, and that `train` runs before its first step."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gigaseg.core.background import map_ahead
from gigaseg.core.errors import GigasegError, Problems, some_of
from gigaseg.core.location import Location
from gigaseg.core.reporter import Reporter
from gigaseg.data.census import Census
from gigaseg.data.holding_out import hold_out
from gigaseg.data.options import DataOptions
from gigaseg.data.overlaps import find_leaks, frames_of, without_leaks
from gigaseg.data.scene import Scene
from gigaseg.data.split import Split, open_split
from gigaseg.data.survey import Survey, survey
from gigaseg.metrics.counts import Tally
from gigaseg.raster.image import ImageFile
from gigaseg.raster.scale import resampling, size_in_words
from gigaseg.raster.source import Source


class Inspection(NamedTuple):
    split: Split
    survey: Survey
    val_pixels: Tally
    ignored_share: float


def inspect(
    data: Location,
    val: Location | None,
    options: DataOptions,
    reporter: Reporter,
    problems: Problems,
    resample: bool = True,
) -> Inspection:
    """Go on past all that is wrong with single files. The caller must look at `problems`."""
    screen = partial(_unfit_images, options=options, reporter=reporter, problems=problems)
    given = open_split(data, val, options, reporter, problems, screen)
    census = Census(given.train, given.val, reporter, problems)
    if not census.pixels.any() or (given.val and not census.val_pixels.any()):
        problems.raise_any()
        part, scene = ("val", given.val[0]) if census.pixels.any() else ("training", given.train[0])
        raise GigasegError(
            f"Every {part} pixel, as in {scene.mask.path}, is ignored or lies on nodata. Expected "
            "some of a class. Check the classes file, or pass other images with --val."
        )
    note_snapping(given.train + given.val, reporter)

    split, val_pixels = given, census.val_pixels
    if not given.val:
        train, held = hold_out(given.train, frames_of(given.train), census, reporter)
        split = Split(train, held, given.scorer)
        val_pixels = (
            census.counts(np.concatenate([*map(census.points_in, held)])).round().astype(int)
        )
    elif not options.benchmark:
        split = given._replace(train=_sealed(given, census, reporter))
    found = survey(split.train, census)
    if resample:
        _check_pixel_sizes(split, found, reporter, problems)
    for pixels, text in (
        (found.pixels.sum(0), "No training pixel is {}, so the model will not learn it."),
        (val_pixels, "No val pixel is {}, so it is left out of the mean."),
    ):
        names = zip(split.train[0].classes.names, pixels, strict=True)
        if absent := [name for name, count in names if not count]:
            reporter.note(text.format(some_of(absent)))
    return Inspection(split, found, val_pixels, census.ignored_share)


def note_snapping(scenes: Sequence[Scene], reporter: Reporter) -> None:
    if snapped := list(dict.fromkeys(scene.mask.path for scene in scenes if scene.mask.snapped)):
        reporter.note(
            f"Snapped {len(snapped)} blurred mask(s) to the nearest class: {some_of(snapped, 3)}."
        )


def _unfit_images(
    images: list[Source], options: DataOptions, reporter: Reporter, problems: Problems
) -> set[Source]:
    if not images:
        return set()
    kinds = Counter((image.bands, image.dtype) for image in images)
    usual = kinds.most_common(1)[0][0]
    usual = (3, "uint8") if usual == (1, "uint8") and (3, "uint8") in kinds else usual
    example = next(image for image in images if (image.bands, image.dtype) == usual)

    def is_fit(image: Source) -> bool:
        with problems.caught():
            image.check_like(*usual, example.name)
            image.probe()
            if not options.bands:
                _check_alpha(image)
            return True
        return False

    unfit = set()
    for done, (image, fit) in enumerate(zip(images, map_ahead(is_fit, images, 2), strict=True)):
        unfit |= set() if fit else {image}
        reporter.progress("Checking images", (done + 1) / len(images))
    return unfit


def _check_alpha(image: Source) -> None:
    """GDAL marks the fourth of four 8-bit bands as alpha unless told otherwise."""
    if isinstance(image, ImageFile) and image.file.alpha and image.file.driver == "GTiff":
        extent = image.extent
        alpha = image.file.read_alpha(extent.middle(512))
        shown = alpha[alpha > 0]
        if len(np.unique(shown)) > 16 and (shown < shown.max()).mean() > 0.5:
            numbers = [*map(str, range(1, image.file.bands_in_file + 1))]
            others = [number for number in numbers if number != str(image.file.alpha)]
            raise GigasegError(
                f"{image.name} marks band {image.file.alpha} as alpha, but it looks like data, "
                f"such as near infrared. Pass --bands {','.join(numbers)} to use it, or "
                f"--bands {','.join(others)} if it is alpha."
            )


def _sealed(split: Split, census: Census, reporter: Reporter) -> list[Scene]:
    """Keep what val shows out of training, unless little would be left."""
    leaks = find_leaks(split.train, split.val, frames_of(split.train + split.val))
    if not leaks:
        return split.train
    pairs = dict.fromkeys(
        f"{other.image.name} with {scene.image.name}"
        for scene, windows in leaks.items()
        for other in windows.values()
    )
    sealed = without_leaks(split.train, leaks)
    enough = (
        3 * sum(census.counts(census.points_in(s)).sum() for s in sealed) >= census.pixels.sum()
    )
    fate = (
        "Those parts are left out of training."
        if enough
        else "That is most of the training data, so the val score will flatter the model."
    )
    reporter.warn(f"A leak: val and training share ground, {some_of([*pairs], 5, '; ')}. {fate}")
    return sealed if enough else split.train


def _check_pixel_sizes(split: Split, found: Survey, reporter: Reporter, problems: Problems) -> None:
    others = []
    for image in dict.fromkeys(scene.image for scene in split.train + split.val):
        with problems.caught():
            others += [image.name] if resampling(image, found.pixel_size) != (1, 1) else []
    if others and found.pixel_size:
        reporter.note(
            f"{len(others)} image(s) are resampled to the usual pixel size of "
            f"{size_in_words(found.pixel_size)}: {some_of(others, 3)}."
        )
