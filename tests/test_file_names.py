"""Names that rasterio, pyogrio, GDAL or SQLite would parse, or cannot encode."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio.shutil
from helpers import PLACE, TINY_FLAGS, blobs, cli, painted, read_map, save_tiff, write_data

import gigaseg

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs arbitrary bytes in names")

LATIN_1_NAME = os.fsdecode(b"caf\xe9")
LABELS = blobs(64, 80)
IMAGE = painted(LABELS)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_renamed_tiff(path, array):
    path.parent.mkdir(exist_ok=True)
    return save_tiff(Path("plain.tif"), array, **PLACE).rename(path)


@pytest.mark.parametrize("suffix", [".gpkg", ".fgb", ".geojson"])
@pytest.mark.parametrize(
    "stem",
    ["site!roads", "!roads", "a;b", "gpkg_out", "sqlite_out", "a\tb", LATIN_1_NAME],
    ids=ascii,
)
def test_polygons_writes_only_the_named_file(stem, suffix):
    mask = save_tiff(Path("mask.tif"), LABELS, **PLACE)
    unrelated = Path(f"roads{suffix}")
    unrelated.write_text("unrelated")
    output = Path(f"{stem}{suffix}")

    gigaseg.polygons(mask, output)
    result = gigaseg.polygons(mask, output, overwrite=True)

    assert {*Path().iterdir()} == {mask, unrelated, output}
    assert unrelated.read_text() == "unrelated"
    assert pyogrio.read_info(output.rename(f"copy{suffix}"))["features"] == result.count > 0


@pytest.mark.parametrize(
    "name", ["a.zip!b", "zip:a", "file:a", "a;b?c#d%41+e&f 'g\"", "a\\b", LATIN_1_NAME], ids=ascii
)
def test_predict_reads_and_writes_special_paths(run, name):
    directory = Path(name)
    image = save_renamed_tiff(directory / f"{name}.tif", IMAGE)
    map_path, layer = directory / f"{name}.png", directory / f"{name.replace(':', '')}.gpkg"
    probabilities, areas = directory / f"{name}-p.tif", directory / f"{name}.csv"

    gigaseg.predict(run, image, map_path, polygons=layer, probabilities=probabilities, areas=areas)

    # The PNG's georeference and classes are in its sidecar.
    sidecar = Path(f"{map_path}.aux.xml")
    assert {*Path().rglob("*")} == {
        directory,
        image,
        map_path,
        sidecar,
        layer,
        probabilities,
        areas,
    }
    assert gigaseg.evaluate(map_path, image, labels=layer, class_field="class", aoi=layer).miou == 1
    traced = gigaseg.polygons(map_path, "traced.gpkg")
    assert pyogrio.read_info(traced.path)["crs"] == PLACE["crs"]


@pytest.mark.parametrize("suffix", [".shp", ".fgb"])
def test_labels_path_with_exclamation_mark_is_read_literally(suffix):
    image = save_tiff(Path("image.tif"), IMAGE, **PLACE)
    mask = save_tiff(Path("mask.tif"), LABELS, **PLACE)
    metadata, _, geometries, columns = pyogrio.raw.read(gigaseg.polygons(mask, "all.gpkg").path)
    for stem, rows in (("a", slice(1)), ("full", slice(None))):
        pyogrio.raw.write(
            f"{stem}{suffix}", geometries[rows], [columns[1][rows]], ["value"],
            crs=metadata["crs"], geometry_type="Polygon",
        )  # fmt: skip
    for file in Path().glob("full.*"):
        file.rename(f"x!a{file.suffix}")

    assert gigaseg.evaluate(mask, image, labels=f"x!a{suffix}", class_field="value").miou == 1


def test_predict_maps_latin_1_names_in_a_directory(run, capfd):
    for stem in (LATIN_1_NAME, "ascii"):
        save_renamed_tiff(Path(f"images/{stem}.tif"), IMAGE)
    corrupt = Path(f"images/{LATIN_1_NAME}2.tif")
    corrupt.write_bytes(b"II*")
    command = "predict", run, "images", "--out", "maps", "--areas", "areas.csv"

    assert "2.tif cannot be read" in cli(*command).stderr
    corrupt.unlink()
    assert cli(*command).exit_code == 0

    assert "Kept 2 map(s)" in cli(*command).stdout
    assert Path(f"maps/{LATIN_1_NAME}.tif").read_bytes() == Path("maps/ascii.tif").read_bytes()
    assert "caf\\xe9.tif" in Path("areas.csv").read_text()
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("directory", "stem"), [(LATIN_1_NAME, "a"), ("a", LATIN_1_NAME)], ids=ascii
)
def test_vrt_source_with_latin_1_path_is_read_and_protected(run, directory, stem):
    source = save_tiff(Path("plain.tif"), IMAGE, **PLACE)
    rasterio.shutil.copy(source, "plain.vrt", driver="VRT")
    source = save_renamed_tiff(Path(directory, f"{stem}.tif"), IMAGE)
    vrt = Path(directory, "mosaic.vrt")
    vrt.write_bytes(Path("plain.vrt").read_bytes().replace(b"plain.tif", os.fsencode(source.name)))

    gigaseg.predict(run, vrt, "map.tif")

    np.testing.assert_array_equal(read_map("map.tif"), gigaseg.load(run).predict(IMAGE))
    with pytest.raises(gigaseg.GigasegError, match="would replace an input"):
        gigaseg.predict(run, vrt, source, overwrite=True)


@pytest.mark.parametrize("fault", ["missing", "truncated"])
def test_unreadable_latin_1_source_of_nested_vrt_is_an_error(run, fault):
    rasterio.shutil.copy(save_tiff(Path("plain.tif"), IMAGE), "plain.vrt", driver="VRT")
    template, source = Path("plain.vrt").read_bytes(), Path(f"{LATIN_1_NAME}+1.tif")
    Path("inner.vrt").write_bytes(template.replace(b"plain.tif", os.fsencode(source)))
    Path("outer.vrt").write_bytes(template.replace(b"plain.tif", b"inner.vrt"))
    Path("plain.tif").rename(source)
    gigaseg.predict(run, "outer.vrt", "intact.tif")
    np.testing.assert_array_equal(read_map("intact.tif"), gigaseg.load(run).predict(IMAGE))
    if fault == "missing":
        source.unlink()
    else:
        source.write_bytes(source.read_bytes()[:2000])

    with pytest.raises(gigaseg.GigasegError, match=r"does not exist|outer\.vrt cannot be read"):
        gigaseg.predict(run, "outer.vrt", "map.tif")


def test_latin_1_names_are_checked_trained_on_and_viewed():
    data = write_data(Path(LATIN_1_NAME), 2)
    for path in [*data.rglob("*.png")]:
        shutil.move(path, path.with_stem(f"{LATIN_1_NAME}{path.stem}"))
    image, mask = (data / kind / f"{LATIN_1_NAME}0.png" for kind in ("images", "masks"))

    checked = cli("check", data, "--json", "--out", f"{LATIN_1_NAME}.png", *TINY_FLAGS)
    trained = cli("train", data, "--steps", 2, "--out", "run", *TINY_FLAGS)
    scored = cli("evaluate", "run", data, "--splits", "run/split.json", "--split", "val")
    viewed = cli("view", image, "--truth", mask, "--out", f"{LATIN_1_NAME}-view")

    assert len(json.loads(checked.stdout)["pairs"]) == 2
    for result in (trained, scored, viewed):
        assert result.exit_code == 0, result.stderr
