"""A benchmark's files on disk, divided into its splits."""

import hashlib
import re
from functools import partial
from pathlib import Path

from gigaseg.core.classes import ClassTable
from gigaseg.core.errors import GigasegError, some_of
from gigaseg.core.reporter import Reporter
from gigaseg.data.benchmarks.catalogue import benchmark_named
from gigaseg.data.scene import Scene
from gigaseg.data.split_lists import SPLIT_NAMES, Part, chosen_part, listed_parts
from gigaseg.metrics.scores import Scorer
from gigaseg.raster.image import SUFFIXES, ImageFile, find_rasters

INRIA_VAL_TILES = 5


class Download:
    """`root` is any folder at or above the download's. Paths are relative to it."""

    def __init__(self, name: str, root: Path, splits: Path | None, reporter: Reporter) -> None:
        self.name, self.root, self.reporter = name, root, reporter
        self.benchmark = benchmark_named(name)
        files = find_rasters(root, SUFFIXES | {".mat"})
        self._images = self._matches(files, self.benchmark.images)
        if not self._images:
            raise GigasegError(
                f"{root} holds no image of {name}. Expected {self.benchmark.layout}."
            )
        masks = self._matches(files, self.benchmark.masks)
        self.files, by_key = [*self._images, *masks], self._unique(masks)
        self._masks = {
            image: by_key[key] for key, image in self._unique(self._images).items() if key in by_key
        }
        self._example = (root / next(iter(self._images))).absolute()
        self.classes = self.benchmark.classes(self._example)
        self.parts = listed_parts(splits, [*self._images], reporter) if splits else self._divided()

    @property
    def reported(self) -> str:
        """The split that the papers score on."""
        return "test" if self._is_labelled("test") else "val"

    @property
    def validation(self) -> str:
        return "val" if self._is_labelled("val") else self.reported

    def images(self, split: str) -> list[Path]:
        return chosen_part(self.parts, split, self.root).images

    def scenes(self, split: str) -> list[Scene]:
        images = self.images(split)
        if not self._is_labelled(split):
            raise GigasegError(
                f"{self.root} has no mask for the {split} images of {self.name}. Expected "
                f"{self.benchmark.layout}. A split whose labels are not public cannot be scored."
            )
        if alone := [path for path in images if path not in self._masks]:
            self.reporter.note(f"Left out {len(alone)} image(s) with no mask: {some_of(alone)}.")
        scenes = []
        for done, path in enumerate(images, start=1):
            if path in self._masks:
                image = ImageFile(self.root / path)
                labels = self.benchmark.labels(self.root / self._masks[path], image, self.classes)
                scenes.append(Scene(path, image, labels, self.classes, image.extent))
            self.reporter.progress(f"Opening {split}", done / len(images))
        return scenes

    def scorer(self, split: str) -> Scorer:
        count = sum(path in self._masks for path in self.images(split))
        described = f"{split}: {count} image(s), from {self.parts[split].origin}"
        if count != (usual := self.benchmark.sizes[split]):
            described += f"; the papers have {usual}"
        rule, names = self.benchmark.rule, self.classes.names
        return partial(rule.score, names=names, benchmark=self.name, split=described)

    def check_classes(self, known: ClassTable) -> None:
        if strangers := [name for name in known.names if name not in self.classes.names]:
            raise GigasegError(
                f"The model or its maps have the class(es) {some_of(strangers)}, which {self.name} "
                f"has not. Use a model that was trained with --benchmark {self.name}."
            )

    def _is_labelled(self, split: str) -> bool:
        return split in self.parts and any(p in self._masks for p in self.parts[split].images)

    def _matches(self, files: list[Path], patterns: tuple[str, ...]) -> dict[Path, re.Match[str]]:
        above = self.root.absolute().as_posix()
        for pattern in patterns:
            ending = re.compile(rf"(?<![a-z\d]){pattern}$", re.IGNORECASE)
            found = {
                path: m for path in files if (m := ending.search(f"{above}/{path.as_posix()}"))
            }
            if found:
                return found
        return {}

    def _unique(self, matches: dict[Path, re.Match[str]]) -> dict[str, Path]:
        paths: dict[str, Path] = {}
        for path, match in matches.items():
            if (first := paths.setdefault(match["key"], path)) != path:
                raise GigasegError(
                    f"In {self.root}, {first} and {path} go by one name. Name the folder of one "
                    f"copy of {self.name}."
                )
        return paths

    def _divided(self) -> dict[str, Part]:
        division, labelled = self.benchmark.division, sorted(self._masks)
        if division == "image sets":
            sets = self._example.parents[1] / "ImageSets"
            folder = sets / "SegmentationContext"
            lists = folder if folder.is_dir() else sets / "Main"
            return listed_parts(lists, [*self._images], self.reporter)
        if division == "folders":
            origin = "the download's folders"
            splits = {p: SPLIT_NAMES[match["split"].lower()] for p, match in self._images.items()}
        elif division == "first tiles":
            origin = "the publishers' split, not the papers' (pass --splits for that)"
            numbers = {path: int(re.findall(r"\d+", path.stem)[-1]) for path in labelled}
            splits = {p: "val" if n <= INRIA_VAL_TILES else "train" for p, n in numbers.items()}
        else:
            origin = "a seeded split, not the papers' (--splits takes lists)"
            splits = self._seeded(labelled)
        return {
            name: Part([path for path in sorted(splits) if splits[path] == name], origin)
            for name in ("train", "val", "test")
        }

    def _seeded(self, images: list[Path]) -> dict[Path, str]:
        """In the papers' proportions. A hash of the name orders them alike on every machine."""
        order = sorted(images, key=lambda path: hashlib.sha256(path.name.encode()).digest())
        sizes = self.benchmark.sizes
        splits: dict[Path, str] = {}
        for name in ("test", "val"):
            count = max(round(len(images) * sizes[name] / sum(sizes.values())), 1)
            splits |= dict.fromkeys(order[:count], name)
            order = order[count:]
        return splits | dict.fromkeys(order, "train")
