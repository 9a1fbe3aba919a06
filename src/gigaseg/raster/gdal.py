"""The settings under which gigaseg calls GDAL."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rasterio
import rasterio.errors
import rasterio.windows
from rasterio._err import CPLE_BaseError

from gigaseg.core.errors import GigasegError
from gigaseg.core.location import GDAL_HTTP_OPTIONS, GDAL_URL_OPTIONS, Location, Url
from gigaseg.core.window import Window
from gigaseg.raster.gdal_paths import encode_raster_name, encode_vrt_sources, is_literal_for_gdal

CACHE_BYTES = 64 << 20
GDAL_ERRORS = (rasterio.errors.RasterioError, CPLE_BaseError)
PIXEL_SUFFIXES = frozenset(
    [".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jp2", ".bmp", ".gif", ".webp", ".img"]
)
# Other drivers take a text that points at files or servers, whatever its suffix.
_PIXEL_DRIVERS = ["GTiff", "PNG", "JPEG", "JP2OpenJPEG", "BMP", "GIF", "BIGGIF", "WEBP", "HFA"]
_PIXEL_DRIVERS += ["ENVI", "EHdr"]
_STRICT = {"GDAL_ERROR_ON_LIBJPEG_WARNING": True, "GDAL_PNG_WHOLE_IMAGE_OPTIM": False}


@contextmanager
def gdal_job() -> Iterator[None]:
    """Wrap a whole job, in the calling thread: both settings are process-wide while they last."""
    # GDAL's own limit is 5% of the machine's memory, which a large map would fill.
    with rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES), warnings.catch_warnings():
        _hush()
        yield


def settle_worker() -> None:
    """The same, for as long as a cluster's worker lives."""
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES)
    _hush()


def _hush() -> None:
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    warnings.simplefilter("ignore", rasterio.errors.NodataShadowWarning)


@contextmanager
def strictly(location: Location, **settings: object) -> Iterator[None]:
    """Wrap each use of a raster. A truncated file is then an error, and is named."""
    if isinstance(location, Url):
        settings |= GDAL_URL_OPTIONS
    elif not is_literal_for_gdal(location):
        # A directory listing has no encoded names, so GDAL must stat each possible sidecar.
        settings |= {"GDAL_DISABLE_READDIR_ON_OPEN": True}
    try:
        with rasterio.Env(**_STRICT, **GDAL_HTTP_OPTIONS, **settings):
            yield
    except GDAL_ERRORS as error:
        cause, way_out = str(error.__cause__ or error), "If it is damaged, copy or export it again."
        if isinstance(location, Url):
            cause = location.redacted(cause)
            way_out = "Check the address, and that its server answers range requests."
        raise GigasegError(f"{location} cannot be read as an image ({cause}). {way_out}") from error


def open_raster(location: Location) -> Any:
    """Call it under `strictly`."""
    if isinstance(location, Url):
        name = location.gdal_name
    else:
        name = encode_vrt_sources(location) or encode_raster_name(location)
    drivers = _PIXEL_DRIVERS if location.suffix.lower() in PIXEL_SUFFIXES else None
    return rasterio.DatasetReader(name, driver=drivers)


@contextmanager
def reading(location: Location, **settings: object) -> Iterator[Any]:
    with strictly(location, **settings):
        dataset = open_raster(location)
        try:
            yield dataset
        finally:
            dataset.close()


def gdal_window(window: Window) -> Any:
    return rasterio.windows.Window(window.column, window.row, window.width, window.height)


def georeference_of(dataset: Any) -> dict[str, Any]:
    """Return the arguments that give a new raster the same place on the ground."""
    points, points_crs = dataset.gcps
    if not dataset.transform.is_identity:
        place = {"crs": dataset.crs, "transform": dataset.transform}
    elif points:
        place = {"crs": points_crs or rasterio.CRS(), "gcps": points}
    else:
        place = {"crs": dataset.crs}
    return place | ({"rpcs": dataset.rpcs} if dataset.rpcs else {})
