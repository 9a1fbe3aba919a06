"""What `predict` writes besides its maps, and where."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gigaseg.api.polygons import PolygonOptions
from gigaseg.core.classes import ClassTable
from gigaseg.core.errors import GigasegError, some_of
from gigaseg.core.output_locks import OutputPaths
from gigaseg.inference.sheet_files import Sheet
from gigaseg.raster.map_writer import check_format
from gigaseg.raster.source import Source


@dataclass(frozen=True)
class Outputs:
    out: Path
    many: bool
    """`out` is a folder of maps."""
    classes: ClassTable
    probabilities: Path | None
    polygons: Path | None
    tracing: PolygonOptions
    areas: Path | None
    overwrite: bool

    def __post_init__(self) -> None:
        if not self.many:
            check_format(self.out, self.classes)
        if self.polygons:
            self.tracing.chosen(self.classes)
        elif self.tracing != PolygonOptions():
            raise GigasegError("--only, --min-area, --no-simplify and --square need --polygons.")
        if self.areas and self.areas.suffix.lower() != ".csv":
            raise GigasegError(f"{self.areas} is where a table is to go. End it in .csv.")
        path = self.probabilities
        if path and (path.suffix.lower() in (".tif", ".tiff")) == self.many:
            wanted = "a folder" if self.many else "a .tif"
            raise GigasegError(f"With this --out, --probabilities must be {wanted}, not {path}.")

    def sheet(self, image: Source, target: Path) -> Sheet:
        path = self.probabilities
        return Sheet(image, target, self._in(path, target, ".tif") if path and self.many else path)

    def list_paths(self, sheets: Sequence[Sheet]) -> dict[str, OutputPaths]:
        """Return every file that the job writes, by option. No two may be one."""
        options: dict[str, tuple[Path | None, Sequence[Path | None]]] = {
            "--out": (self.out, [sheet.target for sheet in sheets]),
            "--probabilities": (self.probabilities, [sheet.probabilities for sheet in sheets]),
            "--polygons": (self.polygons, [*self.group_by_layer(sheets)]),
            "--areas": (self.areas, [self.areas]),
        }
        outputs = {
            option: OutputPaths(path, [file for file in files if file])
            for option, (path, files) in options.items()
            if path
        }
        counts = Counter(file.resolve() for output in outputs.values() for file in output.files)
        if twice := [path for path, count in counts.items() if count > 1]:
            raise GigasegError(f"Two outputs would both be {some_of(twice)}. Name them apart.")
        return outputs

    def get_map_name(self, target: Path) -> str:
        return target.relative_to(self.out if self.many else self.out.parent).as_posix()

    def group_by_layer(self, sheets: Sequence[Sheet]) -> dict[Path, Sequence[Sheet]]:
        if not self.polygons:
            return {}
        if self.many and (self.polygons.is_dir() or not self.polygons.suffix):
            return {self._in(self.polygons, s.target, ".geojson"): [s] for s in sheets}
        return {self.polygons: sheets}

    def _in(self, folder: Path, target: Path, suffix: str) -> Path:
        return folder / target.relative_to(self.out).with_suffix(suffix)
