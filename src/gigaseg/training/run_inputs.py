"""The inputs of a run, whose digests decide whether an unfinished run may continue."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gigaseg.core import format_1_digests
from gigaseg.core.choices import RecipeRequest
from gigaseg.core.digests import compute_digest
from gigaseg.core.errors import GigasegError
from gigaseg.core.location import Location
from gigaseg.core.spec import StoredNetwork
from gigaseg.data.pinning import DataInventory
from gigaseg.raster.gdal import reading


@dataclass(frozen=True)
class RunInputs:
    request: RecipeRequest
    data: DataInventory
    initial_network: StoredNetwork | None = None
    """The description of the weights that `init` names."""

    def compute_digests(self, version: int) -> dict[str, str]:
        """Return the digests of the settings and the data, as digest `version` defines them.

        The preset's values are left out, so a release may change them: a run continues with the
        recipe that it stored.
        """
        request, data = self.request, self.data
        if version == 1:
            file_groups = [*data.file_groups]
            if data.options is not None and data.names is not None:
                file_groups[0] = _add_direct_vrt_sources(file_groups[0])
            return {
                "settings": format_1_digests.compute_settings_digest(request),
                "data": format_1_digests.compute_data_digest(data.options, data.names, file_groups),
            }
        settings = {
            "preset": request.preset_name,
            "overrides": request.overrides,
            "init": self.initial_network and self.initial_network.get_stored_definition(),
        }
        return {"settings": compute_digest(settings), "data": data.compute_digest()}


def _add_direct_vrt_sources(images: Sequence[Location]) -> list[Location]:
    """Version 1 listed each VRT of a segmentation run again, with one level of its sources."""
    files = [*images]
    for mosaic in (image for image in images if image.suffix.lower() == ".vrt"):
        with suppress(GigasegError), reading(mosaic) as dataset:
            names = (name for name in dataset.files[1:] if not name.endswith((".ovr", ".aux.xml")))
            files += [mosaic, *filter(Path.is_file, map(Path, names))]
    return files
