"""Which scenes train a model, and which choose it, as far as the user has said."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gigaseg.core.errors import GigasegError, Problems, some_of
from gigaseg.core.location import Location, Url
from gigaseg.core.reporter import Reporter
from gigaseg.data.benchmarks.download import Download
from gigaseg.data.listing import Item, list_items
from gigaseg.data.opening import open_images, open_scenes
from gigaseg.data.options import DataOptions
from gigaseg.data.pairing import pair_key
from gigaseg.data.scene import Scene
from gigaseg.data.split_file import SplitFile, scenes_of
from gigaseg.data.split_lists import chosen_part, listed_parts
from gigaseg.metrics.scores import Scorer, scores_of
from gigaseg.raster.source import Source

_VAL_FOLDERS = {"val", "valid", "validation"}
_TEST_FOLDERS = {"test", "testing"}
Screen = Callable[[list[Source]], set[Source]]
"""Returns the images that are unfit, having noted why."""


class Split(NamedTuple):
    train: list[Scene]
    val: list[Scene]
    """Empty while it is still to be held out."""
    scorer: Scorer

    def narrowed(self, saved: SplitFile, where: object) -> Split:
        train = scenes_of(saved.train, self.train, where)
        pool = self.val if saved.val_is_apart else self.train + self.val
        return Split(train, scenes_of(saved.val, pool, where), self.scorer)

    def release(self) -> None:
        for scene in self.train + self.val:
            scene.release()


def open_split(
    data: Location,
    val: Location | None,
    options: DataOptions,
    reporter: Reporter,
    problems: Problems,
    screen: Screen = lambda images: set(),
) -> Split:
    """Validate on `val`, else on the val list or folder of `data`."""
    if options.benchmark:
        download = download_of(data, val, options, reporter)
        part = download.validation
        split = Split(download.scenes("train"), download.scenes(part), download.scorer(part))
        unfit = screen([scene.image for scene in split.train + split.val])
        train, others = ([s for s in scenes if s.image not in unfit] for scenes in split[:2])
        return Split(train, others, split.scorer)

    for_train, for_val = listed_split(data, val, options, reporter, problems)
    images = open_images(for_train + for_val, options, problems)
    unfit = screen([*images.values()])
    if not (images := {item: image for item, image in images.items() if image not in unfit}):
        problems.raise_any()
    scenes = open_scenes(images, options, reporter, problems)
    train, others = ([scenes[i] for i in items if i in scenes] for items in (for_train, for_val))
    if not train or (for_val and not others):
        problems.raise_any()
        raise GigasegError(f"No {'val' if train else 'training'} image has labels. Check --labels.")
    split = Split(train, others, partial(scores_of, names=train[0].classes.names))
    saved = _saved(options)
    return split.narrowed(saved, options.splits) if saved and not problems.found else split


def download_of(
    data: Location, val: Location | None, options: DataOptions, reporter: Reporter
) -> Download:
    if val:
        raise GigasegError("A benchmark names its own val images. Leave out --val.")
    if isinstance(data, Url) or not options.benchmark:
        raise GigasegError(f"{data} is no folder. Expected the folder of a benchmark's download.")
    return Download(options.benchmark, data, options.splits, reporter)


def listed_split(
    data: Location,
    val: Location | None,
    options: DataOptions,
    reporter: Reporter,
    problems: Problems,
) -> tuple[list[Item], list[Item]]:
    items, saved = list_items(data, options, reporter, problems), _saved(options)
    if options.splits and bool(val) != bool(saved and saved.val_is_apart):
        way_out = "Leave out --val." if val else "Give the same --val as in that run."
        raise GigasegError(f"{options.splits} names the val images. {way_out}")
    if saved:
        names = {part.image for part in saved.train + (() if val else saved.val)}
        for_train, for_val = [i for i in items if i.name.as_posix() in names] or items, []
    elif options.splits:
        by_name = {item.name: item for item in items}
        parts = listed_parts(options.splits, [*by_name], reporter)
        held = chosen_part(parts, "val", data).images if "val" in parts else []
        for_train = [by_name[name] for name in chosen_part(parts, "train", data).images]
        for_val = [by_name[name] for name in held]
    else:
        for_val = [item for item in items if _lies_in(item.name, _VAL_FOLDERS)]
        for_train = [i for i in items if not _lies_in(i.name, _VAL_FOLDERS | _TEST_FOLDERS)]
        if for_test := [item.name for item in items if _lies_in(item.name, _TEST_FOLDERS)]:
            reporter.note(f"Left out {len(for_test)} test image(s): {some_of(for_test)}.")
    if val is not None:
        for_val = list_items(val, options, reporter, problems)
    if not for_train:
        raise GigasegError(f"{data} has only val or test images. Name the folder to train on.")

    trained_on = {_identity(item) for item in for_train}
    if leaked := [item.files[0] for item in for_val if _identity(item) in trained_on]:
        raise GigasegError(
            f"{some_of(leaked)} would be both trained on and validated on, a leak that flatters "
            "the score. Give --val other images, or leave it out to hold some out."
        )
    return for_train, for_val


def _saved(options: DataOptions) -> SplitFile | None:
    return SplitFile.read(options.splits) if options.splits and options.splits.is_file() else None


def _identity(item: Item) -> Location:
    return item.files[0] if isinstance(item.files[0], Url) else item.files[0].resolve()


def _lies_in(name: Path, folders: set[str]) -> bool:
    return bool(folders.intersection(pair_key(name.parent / "_")))
