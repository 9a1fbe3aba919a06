"""Repeating `predict` on a directory that has gained an image."""

import shutil
from pathlib import Path

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from helpers import PLACE, Notes, blobs, cli, painted, read_map, renamed, save_photo, save_tiff

import gigaseg

WIDTH = 80


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model(run, tmp_path_factory):
    """Its class names look like a date and a number to GDAL's GeoJSON reader."""
    directory = tmp_path_factory.mktemp("incremental") / "model"
    return gigaseg.load(renamed(run, directory, ["2020-01-01", "2021-01-01", "2022-01-01"]))


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def add_image(name, column, width=WIDTH, seed=0):
    transform = PLACE["transform"] @ rasterio.Affine.translation(column, 0)
    image = painted(blobs(64, width, seed=column + seed))
    save_tiff(Path(f"images/{name}.tif"), image, crs=PLACE["crs"], transform=transform)


def read_features(path):
    _, _, geometries, columns = pyogrio.raw.read(path)
    return sorted(zip(shapely.to_wkt(shapely.from_wkb(geometries)), *columns, strict=True))


def get_modification_times(*patterns):
    return {path: path.stat().st_mtime_ns for pattern in patterns for path in Path().glob(pattern)}


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "fgb"])
def test_added_image_is_the_only_one_predicted(model, suffix):
    outputs = {"polygons": f"all.{suffix}", "areas": "all.csv", "probabilities": "probabilities"}
    add_image("b", 1000)
    add_image("c", 2000)
    gigaseg.predict(model, "images", "maps", **outputs)
    old_times = get_modification_times("maps/*", "probabilities/*")
    add_image("a", 0)

    result = gigaseg.predict(model, "images", "maps", **outputs)

    expected = gigaseg.predict(model, "images", "new", polygons=f"new.{suffix}", areas="new.csv")
    assert result.kept_maps == (Path("maps/b.tif"), Path("maps/c.tif"))
    assert old_times.items() < get_modification_times("maps/*", "probabilities/*").items()
    assert list_names("maps") == ["a.tif", "b.tif", "c.tif"]
    assert (result.polygons, result.areas) == (expected.polygons, expected.areas)
    assert Path("all.csv").read_bytes() == Path("new.csv").read_bytes()
    assert read_features(f"all.{suffix}") == read_features(f"new.{suffix}")


def test_repeated_command_keeps_per_image_layers_unless_overwrite(run):
    command = "predict", run, "images", "--out", "maps", "--polygons", "shapes"
    save_photo(Path("images/a.png"), painted(blobs(64, 80)))
    cli(*command)
    old_times = get_modification_times("maps/*", "shapes/*")
    save_photo(Path("images/b.png"), painted(blobs(64, 80, seed=1)))

    added, repeated = cli(*command), cli(*command)

    assert "Mapped 1 image(s)" in added.stdout and "Kept 1 map(s)" in added.stdout
    assert repeated.exit_code == 0 and "Mapped 0 image(s)" in repeated.stdout
    assert old_times.items() < get_modification_times("maps/*", "shapes/*").items()
    assert "Mapped 2 image(s)" in cli(*command, "--overwrite").stdout
    assert not old_times.items() & get_modification_times("maps/*", "shapes/*").items()


def test_added_sheet_updates_only_its_neighbors(model):
    add_image("a", 0)
    add_image("b", WIDTH, width=1500)
    gigaseg.predict(model, "images", "maps")
    add_image("c", WIDTH + 1500)

    result = gigaseg.predict(model, "images", "maps", reporter=(notes := Notes()))

    gigaseg.predict(model, "images", "new")
    assert result.kept_maps == (Path("maps/a.tif"),) and "1 finished map(s) again" in notes.text
    for name in ("b.tif", "c.tif"):
        np.testing.assert_array_equal(read_map(f"maps/{name}"), read_map(f"new/{name}"))


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "fgb"])
def test_added_sheet_is_traced_together_with_its_group(model, suffix):
    add_image("a", 0)
    add_image("z", 5000)
    gigaseg.predict(model, "images", "maps", polygons=f"all.{suffix}")
    add_image("b", WIDTH)

    result = gigaseg.predict(model, "images", "maps", polygons=f"all.{suffix}")

    gigaseg.predict(model, "images", "new", polygons=f"new.{suffix}")
    assert result.kept_maps == (() if suffix == "fgb" else (Path("maps/z.tif"),))
    assert read_features(f"all.{suffix}") == read_features(f"new.{suffix}")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model", "the model.* changed"),
        ("settings", "the settings changed"),
        ("polygon options", "the polygon options changed"),
        ("input", "the input changed"),
        ("removed image", "covers a.tif"),
        ("maps/a.tif", "was modified"),
        ("all.csv", "was modified"),
        ("all.geojson", "was modified"),
        ("maps/b.tif", "already exists. Name another"),
    ],
)
def test_finished_output_of_another_job_or_user_is_not_replaced(model, run, change, message):
    options = {"polygons": "all.geojson", "areas": "all.csv"}
    add_image("a", 0)
    gigaseg.predict(model, "images", "maps", **options)
    add_image("b", 1000)
    options |= {"flip": change == "settings", "simplify": change != "polygon options"}
    if change == "input":
        add_image("a", 0, seed=1)
    elif change == "removed image":
        Path("images/a.tif").unlink()
    elif "." in change:
        with Path(change).open("a") as file:
            file.write("\n")
    expected_times = get_modification_times("maps/*", "all.*")

    with pytest.raises(gigaseg.GigasegError, match=message):
        gigaseg.predict(run if change == "model" else model, "images", "maps", **options)

    assert get_modification_times("maps/*", "all.*") == expected_times


def test_maps_of_other_settings_in_the_directory_get_a_warning(model):
    add_image("a", 0)
    gigaseg.predict(model, "images", "maps")
    Path("images/a.tif").rename("images/b.tif")

    (warning,) = gigaseg.predict(model, "images", "maps", flip=True).warnings

    assert "another model or other settings: a.tif" in warning


def test_manifest_is_inside_the_working_directory_and_moves_with_it(model, monkeypatch):
    add_image("a", 0)
    images = Path("images").absolute()
    Path("maps").mkdir()
    monkeypatch.chdir("maps")
    gigaseg.predict(model, images, ".")
    monkeypatch.chdir("..")
    shutil.copytree("maps", "copy", copy_function=shutil.copyfile)

    assert gigaseg.predict(model, images, "copy").kept_maps == (Path("copy/a.tif"),)
    assert list_names(".") == ["copy", "images", "maps"]
