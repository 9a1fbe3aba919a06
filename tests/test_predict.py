import json
import shutil

import numpy as np
import pytest
import rasterio
from helpers import PLACE, VALUES, blobs, cli, painted, read_map, save_photo, save_tiff
from rasterio.control import GroundControlPoint
from rio_cogeo.cogeo import cog_validate

import gigaseg
from gigaseg.core.outputs import workspace

LABELS = blobs(130, 170, seed=7)
PHOTO = painted(LABELS)


def test_a_large_raster_becomes_a_valid_cog_with_the_same_bytes_twice(run, tmp_path):
    labels = blobs(1100, 4300, seed=9, cell=50)
    image = painted(labels)
    image[:300, :2500] = 0
    source = save_tiff(tmp_path / "in.tif", image, nodata=0, tiled=True, **PLACE)
    for name in ("a.tif", "b.tif"):
        assert cli("predict", run, source, "--out", tmp_path / name).exit_code == 0
    assert (tmp_path / "a.tif").read_bytes() == (tmp_path / "b.tif").read_bytes()
    assert {path.name for path in tmp_path.iterdir()} == {"in.tif", "a.tif", "b.tif"}
    assert cog_validate(tmp_path / "a.tif", strict=True) == (True, [], [])

    model = gigaseg.load(run)
    with rasterio.open(tmp_path / "a.tif") as dataset:
        values = dataset.read(1)
        assert (dataset.crs, dataset.transform) == (PLACE["crs"], PLACE["transform"])
        assert dataset.tags(1)["CLASS_80"] == "blue"
        assert dataset.colormap(1)[20][:3] == model.classes[1].rgb
        np.testing.assert_array_equal(values == dataset.nodata, ~image.any(2))
        overview = dataset.read(1, out_shape=(275, 1075))
        assert {*np.unique(overview)} == {*VALUES, dataset.nodata}
    assert (values[300:] == VALUES[labels[300:]]).mean() > 0.95
    np.testing.assert_array_equal(values, model.predict(np.ma.masked_equal(image, 0)))


@pytest.mark.parametrize("suffix", [".tif", ".png"])
@pytest.mark.parametrize(
    "place",
    [
        {},
        {"crs": "+proj=laea +lat_0=12 +lon_0=34", "transform": rasterio.Affine(2, 1, 5, 1, -2, 9)},
        {"crs": "EPSG:4326", "gcps": [GroundControlPoint(n, n * n, n, 2 * n) for n in range(3)]},
    ],
    ids=["none", "rotated", "control points"],
)
def test_the_georeference_is_carried_through(run, tmp_path, place, suffix):
    def where(path):
        with rasterio.open(path) as dataset:
            points, crs = dataset.gcps
            return dataset.crs, dataset.transform, crs, [(p.row, p.col, p.x, p.y) for p in points]

    source, out = save_tiff(tmp_path / "in.tif", PHOTO, **place), tmp_path / f"out{suffix}"
    gigaseg.predict(run, source, out)
    assert where(out) == where(source)
    np.testing.assert_array_equal(read_map(out), gigaseg.load(run).predict(PHOTO))


def test_in_a_folder_a_bad_file_is_named_and_the_others_finish(run, tmp_path):
    folder = tmp_path / "in"
    for name in ("a.jpg", "deep/[red] b.png"):
        save_photo(folder / name, PHOTO)
    save_photo(folder / "a_mask.png", LABELS)
    (folder / "broken [b].tif").write_bytes(b"II*")
    for flags in ([], [], ["--overwrite"]):
        result = cli("predict", run, folder, "--out", folder / "maps", *flags)
        assert result.exit_code == 1 and "broken [b].tif cannot be read" in result.stderr
        made = {p.relative_to(folder / "maps").as_posix() for p in (folder / "maps").rglob("*.tif")}
        assert made == {"a.tif", "deep/[red] b.tif"}


def test_nothing_is_replaced_unasked_and_an_input_never(run, tmp_path):
    source, out = save_tiff(tmp_path / "in/a.tif", PHOTO), tmp_path / "map.tif"
    before = source.read_bytes()
    out.write_text("mine")
    assert "--overwrite" in cli("predict", run, source, "--out", out).stderr
    assert out.read_text() == "mine"
    for path in (source, source.parent):
        assert "is the input" in cli("predict", run, path, "--out", path, "--overwrite").stderr
    save_tiff(tmp_path / "in/maps/a.tif", PHOTO)
    result = cli("predict", run, source.parent, "--out", tmp_path / "in/maps", "--overwrite")
    assert "would replace an input" in result.stderr
    assert source.read_bytes() == before == (tmp_path / "in/maps/a.tif").read_bytes()


def test_two_images_may_not_share_a_map(run, tmp_path):
    for name in ("a.png", "a.jpg"):
        save_photo(tmp_path / "in" / name, PHOTO)
    with pytest.raises(gigaseg.GigasegError, match="share one map"):
        gigaseg.predict(run, tmp_path / "in", tmp_path / "out")


def test_a_failure_half_way_leaves_the_old_map(run, tmp_path):
    source = save_tiff(tmp_path / "in.tif", painted(blobs(300, 6000)), tiled=True)
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 9 // 10])
    (tmp_path / "map.tif").write_text("old")
    result = cli("predict", run, source, "--out", tmp_path / "map.tif", "--overwrite")
    assert result.exit_code == 1 and "in.tif cannot be read" in result.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"in.tif", "map.tif", ".map.tif.partial"}
    assert (tmp_path / "map.tif").read_text() == "old"


def test_what_a_killed_run_left_behind_does_not_matter(run, tmp_path):
    (tmp_path / ".map.png.partial/building").mkdir(parents=True)
    for name in (".lock", "building/tiled.tif", "building/map.png"):
        (tmp_path / ".map.png.partial" / name).write_bytes(b"II*\0")
    gigaseg.predict(run, save_photo(tmp_path / "a.png", PHOTO), tmp_path / "map.png")
    assert {path.name for path in tmp_path.iterdir()} == {"a.png", "map.png", "map.png.aux.xml"}


def test_a_second_writer_is_refused(run, tmp_path):
    source = save_photo(tmp_path / "a.png", PHOTO)
    with workspace(tmp_path / ".map.tif.partial") as busy:
        result = cli("predict", run, source, "--out", tmp_path / "map.tif")
        assert "Another gigaseg" in result.stderr and busy.exists()


def test_a_grey_photo_stands_for_an_rgb_one(run):
    model, grey = gigaseg.load(run), PHOTO[..., 0]
    np.testing.assert_array_equal(model.predict(grey), model.predict(np.dstack([grey] * 3)))


@pytest.mark.parametrize(
    ("image", "found"),
    [
        (PHOTO.astype(np.uint16), "3 band.s. of uint16"),
        (PHOTO / 255, "3 band.s. of float64"),
        (PHOTO[..., :2], "2 band.s. of uint8"),
    ],
)
def test_other_pixels_than_in_training_are_refused(run, image, found):
    with pytest.raises(gigaseg.GigasegError, match=f"{found}, but .* has 3 of uint8"):
        gigaseg.load(run).predict(image)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.json", json.dumps({"format_version": 99}), "Upgrade gigaseg"),
        ("model.json", "{", "not a gigaseg model"),
        ("model.safetensors", "", "does not hold the weights"),
    ],
)
def test_a_damaged_model_is_named(run, tmp_path, name, content, cause):
    shutil.copytree(run, tmp_path / "run")
    (tmp_path / "run" / name).write_text(content)
    with pytest.raises(gigaseg.GigasegError, match=cause):
        gigaseg.load(tmp_path / "run")
