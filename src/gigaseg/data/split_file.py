"""split.json: the images, and the parts of images, that a run trained and validated on."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from gigaseg.core.errors import GigasegError, describe_invalid, some_of
from gigaseg.core.location import escape_file_name
from gigaseg.core.settings import Settings
from gigaseg.core.window import Window
from gigaseg.data.scene import Scene

SPLIT_FILE = "split.json"


class SplitPart(Settings):
    image: str
    window: tuple[int, int, int, int] | None = None
    """Row, column, height and width. None is the whole image."""

    @classmethod
    def of(cls, scene: Scene) -> Self:
        window = None if scene.area == scene.image.extent else astuple(scene.area)
        return cls(image=escape_file_name(scene.name.as_posix()), window=window)


class SplitFile(Settings):
    train: tuple[SplitPart, ...]
    val: tuple[SplitPart, ...]
    val_is_apart: bool = False
    """Whether the val images are those of --val, and not of DATA."""

    @classmethod
    def of(cls, train: Sequence[Scene], val: Sequence[Scene], val_is_apart: bool) -> Self:
        parts = (tuple(map(SplitPart.of, scenes)) for scenes in (train, val))
        return cls(train=next(parts), val=next(parts), val_is_apart=val_is_apart)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            cause = describe_invalid(error) if isinstance(error, ValidationError) else error
            raise GigasegError(
                f"{path} cannot be read as a split ({cause}). Expected a run's {SPLIT_FILE}, or a "
                "folder with train.txt, val.txt or test.txt."
            ) from error

    def text(self) -> str:
        return self.model_dump_json(indent=1, exclude_defaults=True) + "\n"


def scenes_of(parts: Sequence[SplitPart], scenes: Sequence[Scene], where: object) -> list[Scene]:
    by_name = {SplitPart.of(scene).image: scene for scene in scenes}
    found = []
    if missing := sorted({part.image for part in parts} - by_name.keys()):
        raise GigasegError(
            f"{where} names {some_of(missing)}, which the data lacks. Give the same DATA and data "
            "options as in training."
        )
    for part in parts:
        scene = by_name[part.image]
        area = Window(*part.window) if part.window else scene.image.extent
        if area.clipped_to(scene.image.extent) != area or not area.area:
            raise GigasegError(f"{where} names a window that {scene.image.name} does not have.")
        found.append(replace(scene, area=area))
    return found
