"""The images of a data folder that are to be scored."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gigaseg.core.classes import ClassTable
from gigaseg.core.errors import GigasegError, Problems
from gigaseg.core.location import Location, escape_file_name
from gigaseg.core.reporter import Reporter
from gigaseg.data.benchmarks.download import Download
from gigaseg.data.listing import list_items
from gigaseg.data.opening import open_images, open_scenes
from gigaseg.data.options import DataOptions
from gigaseg.data.scene import Scene
from gigaseg.data.split import download_of
from gigaseg.data.split_file import SplitFile, SplitPart, scenes_of
from gigaseg.data.split_lists import chosen_part, listed_parts
from gigaseg.metrics.scores import Scorer, scores_of


class Selection(NamedTuple):
    images: list[Path]
    open: Callable[[ClassTable | None], tuple[list[Scene], Scorer]]
    """Takes the classes that a model or its maps know, if any."""


def select(
    data: Location, options: DataOptions, split: str | None, reporter: Reporter
) -> Selection:
    """Take `split`. By default: the test split if it has labels, else val, else all images."""
    if options.benchmark:
        download = download_of(data, None, options, reporter)
        return _of_benchmark(download, split or download.reported)
    problems, saved = Problems(), None
    items = list_items(data, options, reporter, problems)
    if options.splits and options.splits.is_file():
        saved = _saved_parts(options.splits, split or "val")
        names = {part.image for part in saved}
        selected = [item for item in items if escape_file_name(item.name.as_posix()) in names]
        items = selected or items[:1]
    elif options.splits:
        parts = listed_parts(options.splits, [item.name for item in items], reporter)
        split = split or ("test" if "test" in parts else "val")
        listed = set(chosen_part(parts, split, data).images)
        items = [item for item in items if item.name in listed]
        reporter.note(f"Scoring the {len(items)} {split} image(s) of {parts[split].origin}.")
    elif split:
        raise GigasegError("--split needs a run, --splits or --benchmark. Or name its own folder.")

    def open_items(classes: ClassTable | None) -> tuple[list[Scene], Scorer]:
        with problems.caught():
            if images := open_images(items, options, problems):
                opened = open_scenes(images, replace(options, classes=classes), reporter, problems)
        problems.raise_any()
        scenes = (
            scenes_of(saved, [*opened.values()], options.splits) if saved else [*opened.values()]
        )
        return scenes, partial(scores_of, names=scenes[0].classes.names)

    return Selection([item.name for item in items], open_items)


def _saved_parts(path: Path, split: str) -> tuple[SplitPart, ...]:
    saved = SplitFile.read(path)
    if split == "val" and saved.val_is_apart:
        raise GigasegError(f"The run of {path} had --val. Name that as DATA, with no --split.")
    if not (parts := {"train": saved.train, "val": saved.val}.get(split)):
        raise GigasegError(f"{path} has no split {split!r}. Choose train or val.")
    return parts


def _of_benchmark(download: Download, split: str) -> Selection:
    scenes = download.scenes(split)

    def checked(known: ClassTable | None) -> tuple[list[Scene], Scorer]:
        if known:
            download.check_classes(known)
        return scenes, download.scorer(split)

    return Selection([scene.name for scene in scenes], checked)
