"""What the map of each sheet depends on, as digests."""

from collections.abc import Sequence

from gigaseg.core.digests import compute_digest
from gigaseg.core.location import fingerprint
from gigaseg.inference.blocks import Grid
from gigaseg.inference.manifest import Pins
from gigaseg.inference.predictor import BlockPredictor
from gigaseg.inference.sheet_files import Sheet
from gigaseg.raster.combined import Mosaic
from gigaseg.raster.reduction import view_of
from gigaseg.raster.sheets import adjacent_sheets


class SheetDependencies:
    """Computes each digest on first use, since hashing an input reads it.

    Attributes:
        groups: The sheets that are predicted as one image. Most groups have one sheet.
        job_pins: The digests of the model and the settings, which all sheets share.
    """

    def __init__(self, sheets: Sequence[Sheet], predictor: BlockPredictor, settings: str) -> None:
        """`settings` is a digest of the options that change a map, other than those in the spec."""
        self._spec = spec = predictor.spec
        self.groups = [[s] for s in sheets] if spec.sees_whole_images else group_sheets(sheets)
        self.job_pins = {
            "model": compute_digest([predictor.fingerprint, spec.classes]),
            "settings": compute_digest([settings, spec]),
        }
        self._group_by_sheet = {sheet: group for group in self.groups for sheet in group}
        self._input_digests: dict[Sheet, str] = {}
        self._pins: dict[Sheet, Pins] = {}

    def get_pins(self, sheet: Sheet) -> Pins:
        """Return the pins that `sheet` has if no sheet of its group fails."""
        if sheet not in self._pins:
            self._pins |= self.compute_group_pins(self._group_by_sheet[sheet])
        return self._pins[sheet]

    def compute_group_pins(self, group: Sequence[Sheet]) -> dict[Sheet, Pins]:
        """Compute the pins of sheets that are predicted as one image."""
        digests = [*map(self.get_input_digest, group)]
        return {
            sheet: self.job_pins
            | {"input": digest, "neighbors": compute_digest([digests[i] for i in neighbors])}
            for sheet, digest, neighbors in zip(
                group, digests, self._find_neighbors(group), strict=True
            )
        }

    def get_input_digest(self, sheet: Sheet) -> str:
        if sheet not in self._input_digests:
            image, ground = sheet.image, sheet.image.ground
            georeference = ground and (ground.crs, ground.transform and tuple(ground.transform))
            self._input_digests[sheet] = compute_digest(
                [[*map(fingerprint, image.files)], image.nodata, georeference]
            )
        return self._input_digests[sheet]

    def _find_neighbors(self, group: Sequence[Sheet]) -> list[list[int]]:
        """Return, for each sheet, the indices of those that can share a block with it."""
        if len(group) == 1:
            return [[0]]
        mosaic = Mosaic([sheet.image for sheet in group], group[0].image.name)
        grid = Grid.of(self._spec, view_of(mosaic, self._spec), mosaic.extent)
        block_size = max(axis.step + 2 * axis.halo for axis in (grid.rows, grid.columns))
        return [mosaic.find_sheets(placed.footprint.grown(block_size)) for placed in mosaic.placed]


def group_sheets(sheets: Sequence[Sheet]) -> list[list[Sheet]]:
    """Group the adjacent sheets of one grid."""
    groups = adjacent_sheets([sheet.image for sheet in sheets])
    return [[sheets[index] for index in group] for group in groups]
