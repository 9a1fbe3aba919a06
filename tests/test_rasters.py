from itertools import product

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from helpers import blobs, class_table, painted, save_photo, save_tiff
from PIL import Image, ImageOps

from gigaseg import GigasegError
from gigaseg.core.window import Window
from gigaseg.raster import file, reduction, staging, whole_tiles
from gigaseg.raster.image import ImageFile
from gigaseg.raster.map_writer import build_map
from gigaseg.raster.source import ArraySource

PHOTO = painted(blobs(150, 300))
HOLE = blobs(150, 300, seed=5) == 0


def whole(path):
    image = ImageFile(path)
    return image.read(image.extent)


@pytest.mark.parametrize("gaps", [None, "nodata", "alpha", "mask", "nan"])
@pytest.mark.parametrize("route", ["tiled", "decoded", "staged", "in place"])
def test_every_route_reads_the_same_windows(tmp_path, monkeypatch, route, gaps):
    if route in ("staged", "in place"):
        monkeypatch.setattr(file, "LARGEST_DECODED_BYTES", 0)
        monkeypatch.setattr(staging, "BYTES_AT_ONCE", 30_000)
    profile = {"tiled": True, "blockxsize": 64, "blockysize": 64} if route == "tiled" else {}
    profile |= {"compress": "lzw"} if route == "staged" else {}
    stored = pixels = PHOTO.astype("float32" if gaps == "nan" else "uint8")
    if gaps == "nodata":
        pixels[HOLE], pixels[::2, :, 0], profile["nodata"] = 0, 0, 0
    elif gaps == "alpha":
        stored = np.dstack([pixels, np.where(HOLE, 0, 255).astype(np.uint8)])
    elif gaps == "nan":
        pixels[HOLE] = np.nan
    path = save_tiff(tmp_path / "a.tif", stored, **profile)
    if gaps == "mask":
        with rasterio.open(path, "r+") as dataset:
            dataset.write_mask(~HOLE)

    image, random = ImageFile(path), np.random.default_rng(0)
    for _ in range(10):
        window = Window(*random.integers(1, 149, 4).tolist()).clipped_to(image.extent)
        patch = image.read(window)
        np.testing.assert_array_equal(patch.pixels.transpose(1, 2, 0), pixels[window.slices])
        expected = ~HOLE[window.slices] if gaps else True
        assert np.all(expected == (True if patch.valid is None else patch.valid))
    image.release()


def test_a_disk_that_fills_at_any_point_is_noticed(tmp_path):
    resource = pytest.importorskip("resource")
    labels, extent = blobs(1200, 1200, cell=4), Window(0, 0, 1200, 1200)
    content = [(extent, labels)], extent, class_table(0, 1, 2), None
    build_map(tmp_path / "whole.tif", *content)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for share in (0.1, 0.5, 0.8, 0.9, 0.99):
        room = int(share * (tmp_path / "whole.tif").stat().st_size)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(GigasegError, match="could not be written"):
                build_map(tmp_path / f"{share}.tif", *content)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_palette_photo_becomes_rgb(tmp_path):
    photo = Image.fromarray(PHOTO).quantize(40)
    patch = whole(save_photo(tmp_path / "a.png", photo))
    np.testing.assert_array_equal(patch.pixels.transpose(1, 2, 0), photo.convert("RGB"))


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_read_as_viewers_show_it(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    path = save_photo(tmp_path / f"a{suffix}", PHOTO, exif=exif, subsampling=0)
    with Image.open(path) as photo:
        shown = np.asarray(ImageOps.exif_transpose(photo), int)
    assert np.abs(whole(path).pixels.transpose(1, 2, 0) - shown).mean() < 1
    window = Window(11, 23, 40, 90)
    np.testing.assert_array_equal(
        ImageFile(path).read(window).pixels, whole(path).crop(window).pixels
    )


@pytest.mark.parametrize("kept", [0, 0.6])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("decoded_bytes", [0, 1 << 20])
def test_a_truncated_file_is_named(tmp_path, monkeypatch, suffix, kept, decoded_bytes):
    monkeypatch.setattr(file, "LARGEST_DECODED_BYTES", decoded_bytes)
    path = save_photo(tmp_path / f"cut{suffix}", PHOTO)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(GigasegError, match=f"cut{suffix} cannot be read"):
        whole(path)
    with pytest.raises(GigasegError, match=f"cut{suffix} cannot be read"):
        ImageFile(path).probe()


def test_zero_is_a_value_where_no_nodata_is_declared(tmp_path):
    assert whole(save_tiff(tmp_path / "a.tif", PHOTO * ~HOLE[..., None])).valid is None


def test_a_text_that_points_elsewhere_is_no_tiff(tmp_path):
    rasterio.shutil.copy(save_tiff(tmp_path / "a.tif", PHOTO), tmp_path / "b.vrt", driver="VRT")
    np.testing.assert_array_equal(whole(tmp_path / "b.vrt").pixels.transpose(1, 2, 0), PHOTO)
    with pytest.raises(GigasegError, match="cannot be read"):
        whole((tmp_path / "b.vrt").rename(tmp_path / "b.tif"))


@pytest.mark.parametrize("seed", range(6))
def test_a_reduced_read_is_the_mean_of_the_valid_pixels(monkeypatch, seed):
    monkeypatch.setattr(reduction, "VALUES_AT_ONCE", 3000)
    random = np.random.default_rng(seed)
    image = np.ma.array(PHOTO.astype("float32"), mask=np.dstack([HOLE] * 3))
    source, factor = ArraySource(image), int(random.integers(2, 12))
    window = source.extent.around(*random.integers(1, 140, 4).tolist())
    pixels, valid = reduction.read_reduced(source, window, factor)
    for cell in window.tiles(factor, factor):
        row, column = (cell.row - window.row) // factor, (cell.column - window.column) // factor
        assert (valid is None or valid[row, column]) == (not HOLE[cell.slices].all())
        if not HOLE[cell.slices].all():
            np.testing.assert_allclose(
                pixels[:, row, column], image[cell.slices].mean((0, 1)), 1e-5
            )


def test_window_arithmetic_agrees_with_sets_of_pixels():
    def pixels(window):
        return [*product(range(window.row, window.bottom), range(window.column, window.right))]

    random = np.random.default_rng(0)
    for _ in range(300):
        one, other = (Window(*random.integers((-9, -9, 1, 1), 15).tolist()) for _ in range(2))
        ours, theirs, factor = {*pixels(one)}, {*pixels(other)}, int(random.integers(1, 6))
        assert {*pixels(one.clipped_to(other))} == ours & theirs
        assert sorted(p for part in one.without(other) for p in pixels(part)) == sorted(
            ours - theirs
        )
        assert sorted(p for tile in one.tiles(factor, 4) for p in pixels(tile)) == sorted(ours)
        assert {*pixels(one.reduced(factor))} == {(y // factor, x // factor) for y, x in ours}
        assert {*pixels(one.around(*other.slices[0].indices(9)[:2], 5, 7))} <= ours


@pytest.mark.parametrize("seed", range(12))
def test_every_tile_of_a_map_is_written_once_and_whole(monkeypatch, seed):
    monkeypatch.setattr(whole_tiles, "TILE", 16)
    monkeypatch.setattr(whole_tiles, "MOST_PLAIN_BYTES", 500)
    random = np.random.default_rng(seed)
    extent = Window(0, 0, *random.integers(1, 120, 2).tolist())
    planes = random.integers(200, size=(2, extent.height, extent.width), dtype=np.uint8)
    planes[:, blobs(extent.height, extent.width, 2, seed, cell=40) == 0] = 255
    regrouped = whole_tiles.WholeTiles(extent.height, extent.width)
    found, writes = np.full_like(planes, 255), np.zeros(planes.shape[1:], int)
    outer, inner = random.integers(5, 60, (2, 2)).tolist()
    for window in (part for block in extent.tiles(*outer) for part in block.tiles(*inner)):
        if done := regrouped.completed_by(window, planes[:, *window.slices]):
            assert done[0] == done[0].reduced(16).enlarged(16).clipped_to(extent)
            found[:, *done[0].slices] = done[1]
            writes[done[0].slices] += 1
    np.testing.assert_array_equal(found, planes)
    assert writes.max() <= 1
