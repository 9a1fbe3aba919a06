"""The options that say how data is read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gigaseg.core.bands import BandChoice
from gigaseg.core.classes import ClassTable
from gigaseg.core.errors import GigasegError

BareGround = Literal["background", "ignore"]


@dataclass(frozen=True)
class DataOptions:
    classes: ClassTable | None = None
    benchmark: str | None = None
    splits: Path | None = None
    labels: Path | None = None
    class_field: str | None = None
    aoi: Path | None = None
    bands: BandChoice | None = None
    bare_ground: BareGround | None = None
    line_width: float | str | None = None
    """A width, or the field that holds one."""

    def __post_init__(self) -> None:
        if self.benchmark and self.classes:
            raise GigasegError(f"{self.benchmark} has its own classes. Leave out --classes.")
        if self.benchmark and (self.labels or self.aoi or self.bands or self.of_shapes):
            raise GigasegError(
                f"{self.benchmark} is read in its own way. Of the data options, it takes --splits."
            )
        if self.bare_ground not in (None, "background", "ignore"):
            raise GigasegError(f"--bare-ground is {self.bare_ground!r}; use background or ignore.")
        if isinstance(self.line_width, float) and not 0 < self.line_width < 1e6:
            raise GigasegError(f"--line-width is {self.line_width}; use a width above 0.")

    @property
    def of_shapes(self) -> bool:
        """Whether an option is set that only vector labels heed."""
        return bool(self.class_field or self.bare_ground or self.line_width)
