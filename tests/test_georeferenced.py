"""Masks on other grids, other pixel sizes, band files, sheets, and rasters over HTTP."""

import hashlib
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import rasterio
from helpers import (
    PLACE,
    TINY,
    VALUES,
    blobs,
    cli,
    labels_of,
    painted,
    read_map,
    save_photo,
    save_tiff,
)
from rasterio import Affine
from rasterio.warp import calculate_default_transform, reproject

import gigaseg
from gigaseg.core.location import GDAL_HTTP_OPTIONS, Url, fingerprint
from gigaseg.core.window import Window
from gigaseg.raster.image import ImageFile

LABELS = blobs(240, 320, cell=40)
PHOTO = painted(LABELS)
LAST_MODIFIED = "Mon, 05 Jan 2026 10:00:00 GMT"


def placed(*changes):
    transform = PLACE["transform"]
    for change in changes:
        transform @= change
    return PLACE | {"transform": transform}


@pytest.fixture(scope="module")
def half_metre_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("placed")
    save_tiff(folder / "data/a.tif", PHOTO, **PLACE)
    save_photo(folder / "data/a_mask.png", VALUES[LABELS])
    return gigaseg.train(folder / "data", folder / "run", steps=80, settings=TINY).run


@pytest.mark.parametrize(
    "change",
    [
        Affine.translation(30, -7),
        Affine.scale(2),
        Affine.scale(0.37),
        Affine.rotation(20),
        "EPSG:4326",
    ],
    ids=["shifted", "coarser", "finer", "turned", "degrees"],
)
def test_a_mask_on_another_grid_is_warped_as_gdal_does(tmp_path, change):
    if isinstance(change, str):
        with rasterio.open(save_tiff(tmp_path / "a.tif", PHOTO, **PLACE)) as image:
            transform, *_ = calculate_default_transform(image.crs, change, 320, 240, *image.bounds)
        place = {"crs": change, "transform": transform}
    else:
        place = placed(change)
    mask = VALUES[blobs(200, 300, cell=13)]
    save_tiff(tmp_path / "a.tif", PHOTO, **PLACE)
    save_tiff(tmp_path / "a_mask.tif", mask, **place)
    expected = np.full(LABELS.shape, -1, np.int16)
    reproject(
        mask, expected, src_transform=place["transform"], src_crs=place["crs"],
        dst_transform=PLACE["transform"], dst_crs=PLACE["crs"], dst_nodata=-1,
    )  # fmt: skip
    assert (labels_of(tmp_path)["a.tif"] == expected).mean() > 0.998


@pytest.mark.parametrize(
    ("size", "place", "cause"),
    [
        ((60, 75), {}, r"is 75x60, but .* is 320x240"),
        ((320, 240), {}, "EXIF orientation"),
        ((240, 320), placed(Affine.translation(9000, 0)), "other ground"),
    ],
)
def test_a_mask_that_cannot_be_placed_is_refused(tmp_path, size, place, cause):
    save_tiff(tmp_path / "a.tif", PHOTO, **PLACE)
    save_tiff(tmp_path / "a_mask.tif", blobs(*size), **place)
    with pytest.raises(gigaseg.GigasegError, match=cause):
        labels_of(tmp_path)


def test_one_large_mask_labels_a_folder(tmp_path):
    for column in (0, 200):
        save_tiff(
            tmp_path / f"{column}.tif",
            PHOTO[:, column : column + 100],
            **placed(Affine.translation(column, 0)),
        )
    labels = labels_of(tmp_path, labels=save_tiff(tmp_path / "cover.tif", LABELS, **PLACE))
    np.testing.assert_array_equal(labels["200.tif"], LABELS[:, 200:300])
    assert len(labels) == 2


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        (PLACE, (0.5, 0.5)),
        ({"crs": "EPSG:4326", "transform": Affine(1e-5, 0, 10, 0, -1e-5, 60)}, (1.114, 0.558)),
        ({"crs": "EPSG:3857", "transform": Affine(2, 0, 0, 0, -2, 8_399_738)}, (1.0, 1.0)),
        (
            {"crs": "EPSG:2263", "transform": Affine(1, 0, 984_250, 0, -1, 200_000)},
            (0.3048, 0.3048),
        ),
    ],
    ids=["UTM", "degrees at 60 N", "Web Mercator at 60 N", "feet"],
)
def test_pixel_sizes_are_ground_metres_per_axis(tmp_path, place, expected):
    assert ImageFile(save_tiff(tmp_path / "a.tif", PHOTO, **place)).pixel_size == pytest.approx(
        expected, 4e-3
    )


@pytest.mark.parametrize(("down", "across"), [(2, 2), (1, 3), (8, 8)])
def test_finer_pixels_are_resampled_and_mapped_on_their_own_grid(
    half_metre_run, tmp_path, down, across
):
    def finer(array):
        return array.repeat(down, 0).repeat(across, 1)

    image, place = finer(PHOTO), placed(Affine.scale(1 / across, 1 / down))
    image[:5, :3] = 0
    source = save_tiff(tmp_path / "a.tif", image, nodata=0, **place)
    result = cli("predict", half_metre_run, source, "--out", tmp_path / "map.tif")
    assert "to the model's 0.5 m" in result.stderr
    model, values = gigaseg.load(half_metre_run), read_map(tmp_path / "map.tif")
    np.testing.assert_array_equal(values == model.nodata, ~image.any(2))
    assert (values == finer(model.predict(PHOTO))).mean() > 0.985
    masked = np.ma.masked_equal(image, 0)
    size = ImageFile(source).pixel_size
    np.testing.assert_array_equal(values, model.predict(masked, pixel_size=size))
    cli("predict", half_metre_run, source, "--out", tmp_path / "raw.tif", "--no-resample")
    np.testing.assert_array_equal(read_map(tmp_path / "raw.tif"), model.predict(masked))
    assert (values != model.predict(masked)).any()


def test_pixels_of_a_wholly_other_size_are_refused(half_metre_run, tmp_path):
    source = save_tiff(tmp_path / "a.tif", PHOTO, **placed(Affine.scale(60)))
    with pytest.raises(gigaseg.GigasegError, match=r"30 m, too far from the model's 0\.5 m"):
        gigaseg.predict(half_metre_run, source, tmp_path / "map.tif")


def test_reflectance_in_band_files_trains_and_other_units_get_a_warning(tmp_path):
    bands = PHOTO.astype(np.int16) * 125 - 10_000
    for name, scale in (("data", 1), ("other", 1e-4)):
        for index, word in enumerate(("B04", "B03", "B11")):
            step = 2 if word == "B11" else 1
            band = (bands[::step, ::step, index] * scale).astype("float32")
            save_tiff(tmp_path / f"{name}/T33_{word}.tif", band, **placed(Affine.scale(step)))
    save_tiff(tmp_path / "data/T33_mask.tif", VALUES[LABELS], **PLACE)
    run = gigaseg.train(
        tmp_path / "data", tmp_path / "run", bands="B04,B03,B11", steps=80, settings=TINY
    ).run
    assert gigaseg.predict(run, tmp_path / "data", tmp_path / "map.tif").warnings == ()
    assert (read_map(tmp_path / "map.tif") == VALUES[LABELS]).mean() > 0.95
    assert gigaseg.evaluate(run, tmp_path / "data").accuracy > 0.95
    (warning,) = gigaseg.predict(run, tmp_path / "other", tmp_path / "maps").warnings
    assert re.search(r"from -0\.\d+ to 1\.\d+ in band 1.* had -\d{4} to 1\d{4}", warning)


def test_picked_bands_are_stored_and_can_be_picked_anew(tmp_path):
    image = np.dstack([PHOTO[..., ::-1], PHOTO[..., :2] // 2]).astype(np.uint16)
    source = save_tiff(tmp_path / "data/a.tif", image)
    save_photo(tmp_path / "data/a_mask.png", VALUES[LABELS])
    run = gigaseg.train(
        tmp_path / "data", tmp_path / "run", bands=[3, 2, 1], steps=20, settings=TINY
    ).run
    expected = gigaseg.load(run).predict(PHOTO.astype(np.uint16))
    np.testing.assert_array_equal(
        read_map(gigaseg.predict(run, source, tmp_path / "a.tif").maps[0]), expected
    )

    other = save_tiff(tmp_path / "rgb.tif", PHOTO.astype(np.uint16))
    assert "bands 3, 2, 1 of 5" in cli("predict", run, other, "--out", tmp_path / "b.tif").stderr
    assert (
        "asks for band 4"
        in cli("predict", run, other, "--out", tmp_path / "b.tif", "--bands=4").stderr
    )
    cli("predict", run, other, "--out", tmp_path / "b.tif", "--bands=1,2,3")
    np.testing.assert_array_equal(read_map(tmp_path / "b.tif"), expected)


def test_infrared_that_is_marked_as_alpha_gets_a_message(tmp_path):
    save_tiff(tmp_path / "a.tif", np.dstack([PHOTO, PHOTO[..., 0] // 2]))
    save_photo(tmp_path / "a_mask.png", LABELS)
    assert "Pass --bands 1,2,3,4" in gigaseg.check(tmp_path).problems[0]
    assert len(gigaseg.check(tmp_path, bands="1,2,3,4").ranges) == 4


@pytest.mark.parametrize("collar", [0, 10])
def test_sheets_are_mapped_as_the_uncut_image_is(half_metre_run, tmp_path, collar):
    image = painted(blobs(300, 1700, cell=7))
    whole, extent = gigaseg.load(half_metre_run).predict(image), Window(0, 0, 300, 1700)
    sheets = {
        f"{t.row}_{t.column}.tif": t.grown(collar).clipped_to(extent)
        for t in extent.tiles(170, 610)
    }
    for name, window in sheets.items():
        place = placed(Affine.translation(window.column, window.row))
        save_tiff(tmp_path / "in" / name, image[window.slices], **place)
    for out in ("map.tif", "maps"):
        assert (
            cli("predict", half_metre_run, tmp_path / "in", "--out", tmp_path / out).exit_code == 0
        )
    with rasterio.open(tmp_path / "map.tif") as dataset:
        assert dataset.transform == PLACE["transform"]
        np.testing.assert_array_equal(dataset.read(1), whole)
    for name, window in sheets.items():
        np.testing.assert_array_equal(read_map(tmp_path / "maps" / name), whole[window.slices])
    assert len([*(tmp_path / "maps").iterdir()]) == len(sheets)

    cut = tmp_path / "in/0_610.tif"
    cut.write_bytes(cut.read_bytes()[:-9000])
    result = gigaseg.predict(half_metre_run, tmp_path / "in", tmp_path / "rest")
    assert [*result.failures] == [cut] and len(result.maps) == len(sheets) - 1


def test_two_dates_of_one_place_do_not_show_through_each_other(half_metre_run, tmp_path):
    model, images = gigaseg.load(half_metre_run), {"may.tif": PHOTO, "june.tif": PHOTO[::-1]}
    for name, image in images.items():
        save_tiff(tmp_path / "in" / name, image, **PLACE)
    gigaseg.predict(model, tmp_path / "in", tmp_path / "maps")
    for name, image in images.items():
        np.testing.assert_array_equal(read_map(tmp_path / "maps" / name), model.predict(image))


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Ranges(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path, _, query = self.path.partition("?")
            file = tmp_path / path.lstrip("/")
            if not file.is_file() or query != "token=secret":
                return self.send_error(404)
            if self.headers["X-Key"] != httpd.required_key:
                return self.send_error(403)
            httpd.request_count += 1
            if httpd.is_flaky and httpd.request_count % 2:
                return self.send_error(503)
            content = file.read_bytes()
            first, last = map(int, re.findall(r"\d+", self.headers["Range"] or f"0-{len(content)}"))
            part = content[first : last + 1]
            self.send_response(206 if self.headers["Range"] else 200)
            self.send_header(
                "Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(content)}"
            )
            self.send_header("Content-Length", str(len(part)))
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Last-Modified", LAST_MODIFIED)
            self.end_headers()
            if self.command == "GET":
                httpd.sent += self.wfile.write(part)

        do_GET = do_HEAD

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as httpd:
        httpd.sent, httpd.address = 0, f"http://127.0.0.1:{httpd.server_port}"
        httpd.request_count = 0
        httpd.is_flaky = False
        httpd.required_key = None
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield httpd
        httpd.shutdown()


def test_a_cog_over_http_is_read_about_once_and_its_token_is_never_shown(
    half_metre_run, tmp_path, server
):
    def run(name, out):
        command = (
            "predict",
            half_metre_run,
            f"{server.address}/{name}?token=secret",
            "--out",
            tmp_path / out,
        )
        return subprocess.run(
            [sys.executable, "-m", "gigaseg", *command], capture_output=True, text=True
        )

    image = painted(blobs(600, 3000))
    source = save_tiff(tmp_path / "a.tif", image, tiled=True, compress="deflate", **PLACE)
    assert run("a.tif", "map.tif").returncode == 0
    np.testing.assert_array_equal(
        read_map(tmp_path / "map.tif"), gigaseg.load(half_metre_run).predict(image)
    )
    assert server.sent < 1.6 * source.stat().st_size
    missing = run("none.tif", "none-map.tif")
    assert missing.returncode == 1 and "none.tif cannot be read" in missing.stderr
    assert "secret" not in missing.stderr


def test_predict_from_url_uses_gdal_headers_and_retries(run, tmp_path, server, monkeypatch):
    save_tiff(tmp_path / "a.tif", PHOTO, compress="deflate")
    server.is_flaky = True
    server.required_key = "key"
    monkeypatch.setenv("GDAL_HTTP_HEADERS", "X-Key: key")
    monkeypatch.setitem(GDAL_HTTP_OPTIONS, "GDAL_HTTP_RETRY_DELAY", 0.001)

    gigaseg.predict(run, f"{server.address}/a.tif?token=secret", tmp_path / "map.tif")

    np.testing.assert_array_equal(read_map(tmp_path / "map.tif"), gigaseg.load(run).predict(PHOTO))


@pytest.mark.parametrize("size", [100, 200_000])
def test_url_fingerprint_follows_content_and_matches_version_0_1(tmp_path, server, size):
    url = Url(f"{server.address}/a.tif?token=secret")
    for last_byte in (b"a", b"b"):
        content = bytes(size - 1) + last_byte
        (tmp_path / "a.tif").write_bytes(content)
        etag = f'"{hashlib.sha256(content).hexdigest()}"'
        headers = [etag, LAST_MODIFIED, f"bytes 0-{min(size, 65536) - 1}/{size}"]

        assert (
            fingerprint(url) == hashlib.sha256(f"{headers}".encode() + content[:65536]).hexdigest()
        )


def test_url_fingerprint_error_omits_the_token(tmp_path, server, monkeypatch, capfd):
    (tmp_path / "a.tif").write_bytes(b"a")
    server.required_key = "key"

    with pytest.raises(gigaseg.GigasegError, match=r"a\.tif cannot be read .*403") as raised:
        fingerprint(Url(f"{server.address}/a.tif?token=secret"))

    assert "secret" not in str(raised.value) + capfd.readouterr().err
