"""Polygons, probabilities and areas, through the commands."""

import csv
import json
import shutil
import subprocess

import numpy as np
import pyogrio.raw
import pyproj
import pytest
import rasterio
import shapely
from helpers import (
    PLACE,
    TINY,
    VALUES,
    Interrupt,
    blobs,
    cli,
    files_limited_to,
    painted,
    read_map,
    renamed,
    save_photo,
    save_tiff,
    write_data,
)
from rasterio.features import rasterize
from rio_cogeo.cogeo import cog_validate

import gigaseg

LABELS = blobs(150, 1500, cell=37)
IMAGE = painted(LABELS)
NAMES = ["=1+1", "Straße, <b>", "[1]"]


def layer(path):
    facts, _, wkb, columns = pyogrio.raw.read(path)
    return shapely.from_wkb(wkb), dict(zip(facts["fields"], columns, strict=True)), facts["crs"]


def in_crs(shapes, old, new):
    move = pyproj.Transformer.from_crs(old, new, always_xy=True).transform
    return shapely.transform(shapes, move, interleaved=False)


def sheet_at(column):
    return PLACE | {"transform": PLACE["transform"] @ rasterio.Affine.translation(column, 0)}


@pytest.fixture
def scene(tmp_path):
    image = IMAGE.copy()
    image[:20, :50] = 0
    return save_tiff(tmp_path / "scene.tif", image, nodata=0, **PLACE)


@pytest.fixture(scope="module")
def two_classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    for index in range(3):
        labels = blobs(120, 150, classes=2, seed=index)
        save_photo(folder / f"data/images/{index}.png", painted(labels))
        save_photo(folder / f"data/masks/{index}.png", labels * 255)
    return gigaseg.train(folder / "data", folder / "run", steps=25, settings=TINY).run


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "fgb"])
def test_every_format_holds_the_map_with_names_areas_and_confidence(run, scene, tmp_path, suffix):
    out, shapes, odds = (tmp_path / name for name in ("map.tif", f"shapes.{suffix}", "odds.tif"))
    model = renamed(run, tmp_path / "model", NAMES)
    result = cli(
        "predict", model, scene, "--out", out, "--polygons", shapes, "--probabilities", odds
    )
    assert result.exit_code == 0, result.stderr
    polygons, fields, crs = layer(shapes)
    assert crs == ("EPSG:4326" if suffix == "geojson" else PLACE["crs"])
    assert shapely.is_valid(polygons).all() and f"{len(polygons):,} polygon(s)" in result.stdout
    assert {*zip(fields["class"], fields["value"], strict=True)} == {
        *zip(NAMES, VALUES, strict=True)
    }

    placed = zip(in_crs(polygons, crs, PLACE["crs"]), range(len(polygons)), strict=True)
    numbers = rasterize(placed, LABELS.shape, -1, transform=PLACE["transform"], dtype="int32")
    np.testing.assert_array_equal(np.append(fields["value"], 255)[numbers], read_map(out))
    largest = fields["area_m2"].argmax()
    ground = pyproj.Geod(ellps="WGS84").geometry_area_perimeter(
        in_crs(polygons[largest], crs, 4326)
    )
    assert fields["area_m2"][largest] == pytest.approx(abs(ground[0]), rel=1e-4)
    with rasterio.open(odds) as dataset:
        best = dataset.read().max(0)
    means = [best[numbers == number].mean() / 100 for number in range(len(polygons))]
    np.testing.assert_allclose(fields["confidence"], means, atol=1e-3)
    assert not [*tmp_path.glob(".*")]

    if shutil.which("ogrinfo"):
        read = subprocess.run(["ogrinfo", "-so", "-al", shapes], capture_output=True, text=True)
        assert f"Feature Count: {len(polygons)}" in read.stdout and not read.stderr


def test_probabilities_are_the_networks_and_change_no_label(run, scene, tmp_path):
    plain = read_map(gigaseg.predict(run, scene, tmp_path / "plain.tif").maps[0])
    gigaseg.predict(run, scene, tmp_path / "map.tif", probabilities=tmp_path / "odds.tif")
    np.testing.assert_array_equal(read_map(tmp_path / "map.tif"), plain)
    assert cog_validate(tmp_path / "odds.tif", strict=True)[0]
    with rasterio.open(tmp_path / "odds.tif") as dataset:
        assert dataset.descriptions == ("red", "green", "blue") and dataset.scales == (0.01,) * 3
        assert dataset.transform == PLACE["transform"]
        percent = dataset.read(masked=True)
    np.testing.assert_array_equal(percent.mask[0], plain == 255)
    assert np.abs(percent.sum(0, int) - 100).max() <= 1
    chosen = np.take_along_axis(percent, np.searchsorted(VALUES, plain).clip(max=2)[None], 0)
    assert (chosen == percent.max(0)).all()


def test_a_threshold_moves_the_line_and_the_background_gets_no_polygon(two_classes, tmp_path):
    ramp = np.linspace(0, 1, 300)[:, None] * np.array([-140, 140, 0]) + (200, 60, 60)
    image = save_tiff(tmp_path / "in.tif", np.tile(ramp, (64, 1, 1)).astype(np.uint8), **PLACE)
    for threshold in (0.2, 0.8):
        out, shapes, odds = (tmp_path / f"{threshold}{end}" for end in (".tif", ".gpkg", "p.tif"))
        gigaseg.predict(
            two_classes, image, out, threshold=threshold, polygons=shapes, probabilities=odds
        )
        with rasterio.open(odds) as dataset:
            percent, found = dataset.read(2), read_map(out) == 255
        assert percent[found].min() >= 100 * threshold >= percent[~found].max()
        assert percent[found].min() - percent[~found].max() < 10
        assert {*layer(shapes)[1]["value"]} == {255}


@pytest.mark.parametrize(("crs", "size", "top"), [(4326, 0.02, 70), (3857, 300, 9e6)])
def test_areas_are_those_on_the_ground(run, tmp_path, crs, size, top):
    place = {"crs": f"EPSG:{crs}", "transform": rasterio.Affine(size, 0, 0, 0, -size, top)}
    image = save_tiff(tmp_path / "=in.tif", painted(blobs(400, 100, cell=50)), **place)
    result = gigaseg.predict(
        renamed(run, tmp_path / "model", NAMES), image, tmp_path / "@map.tif", resample=False,
        areas=tmp_path / "areas.csv",
    )  # fmt: skip
    cells = shapely.box(0, top - size * np.arange(1, 401), size, top - size * np.arange(400))
    measure = pyproj.Geod(ellps="WGS84").geometry_area_perimeter
    by_row = [abs(measure(cell)[0]) for cell in in_crs(cells, crs, 4326)]
    wanted = [(read_map(result.maps[0]) == value).sum(1) @ by_row for value in VALUES]
    np.testing.assert_allclose([row.area for row in result.areas], wanted, rtol=1e-3)
    with (tmp_path / "areas.csv").open(encoding="utf-8-sig") as file:
        rows = [*csv.DictReader(file)]
    assert [(row["map"], row["class"]) for row in rows][:2] == [
        ("'@map.tif", "'=1+1"),
        ("'@map.tif", NAMES[1]),
    ]
    np.testing.assert_allclose([float(row["area"]) for row in rows], wanted, rtol=1e-3)


def test_sheets_give_one_layer_with_no_cut_and_no_ground_counted_twice(run, tmp_path):
    for column, end in ((0, 400), (380, 800)):
        save_tiff(tmp_path / f"sheets/{column}.tif", IMAGE[:, column:end], **sheet_at(column))
    whole = save_tiff(tmp_path / "whole.tif", IMAGE[:, :800], **PLACE)
    wanted = gigaseg.predict(run, whole, tmp_path / "map.tif", polygons=tmp_path / "whole.gpkg")
    for out in ("maps", "mosaic.tif"):
        found = gigaseg.predict(
            run, tmp_path / "sheets", tmp_path / out, polygons=tmp_path / f"{out}.gpkg"
        )
        assert shapely.equals(
            layer(tmp_path / f"{out}.gpkg")[0], layer(tmp_path / "whole.gpkg")[0]
        ).all()
        assert [row.pixels for row in found.areas] == [row.pixels for row in wanted.areas]


def test_a_sheet_in_another_crs_joins_the_layer(run, tmp_path):
    for name, crs in (("a", 32633), ("b", 32634)):
        save_tiff(tmp_path / f"in/{name}.tif", IMAGE[:, :100], **PLACE | {"crs": f"EPSG:{crs}"})
    gigaseg.predict(run, tmp_path / "in", tmp_path / "maps", polygons=tmp_path / "all.fgb")
    polygons, _, crs = layer(tmp_path / "all.fgb")
    second = in_crs(polygons[shapely.bounds(polygons)[:, 0] > 500_000], crs, 32634)
    assert len(second) == len(polygons) / 2
    np.testing.assert_allclose(
        shapely.total_bounds(second), (4e5, 5e6 - 75, 4e5 + 50, 5e6), atol=1e-3
    )


@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
def test_a_photos_polygons_serve_as_its_labels(run, tmp_path, suffix):
    photo, shapes = save_photo(tmp_path / "a.png", IMAGE[:, :300]), tmp_path / f"a.{suffix}"
    gigaseg.predict(run, photo, tmp_path / "map.tif", polygons=shapes)
    field = "class" if suffix == "gpkg" else None
    assert gigaseg.evaluate(tmp_path / "map.tif", photo, labels=shapes, class_field=field).miou == 1
    if suffix == "geojson":
        properties = json.loads(shapes.read_text())["features"][0]["properties"]
        assert (
            properties["objectType"] == "annotation"
            and len(properties["classification"]["color"]) == 3
        )
        assert properties["measurements"].keys() == {"area_px", "confidence"}


def test_a_folder_of_photos_gets_a_file_each_and_a_mended_one_is_added(run, tmp_path):
    photos = write_data(tmp_path, 3) / "images"
    arguments = (
        "predict",
        run,
        photos,
        "--out",
        tmp_path / "maps",
        "--probabilities",
        photos / "odds",
    )
    assert "Name a folder" in cli(*arguments, "--polygons", tmp_path / "all.gpkg").stderr
    sound, arguments = (photos / "1.png").read_bytes(), (*arguments, "--areas", tmp_path / "a.csv")
    (photos / "1.png").write_bytes(sound[:9000])
    assert cli(*arguments, "--polygons", tmp_path / "shapes").exit_code == 1
    assert len([*(tmp_path / "shapes").iterdir()]) == 2 and not (tmp_path / "a.csv").exists()
    (photos / "1.png").write_bytes(sound)
    assert cli(*arguments, "--polygons", tmp_path / "shapes").exit_code == 0
    for folder in (tmp_path / "shapes", tmp_path / "maps", photos / "odds"):
        assert sorted(path.stem for path in folder.iterdir()) == ["0", "1", "2"]
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 10


@pytest.mark.parametrize("task", ["Mapping", "Tracing"])
def test_a_job_that_is_cut_short_goes_on_to_the_same_files(run, scene, tmp_path, task):
    def files(name):
        return {
            key: tmp_path / name / f"{key}.{end}"
            for key, end in (
                ("out", "tif"),
                ("probabilities", "tif"),
                ("polygons", "geojson"),
                ("areas", "csv"),
            )
        }

    gigaseg.predict(run, scene, **files("unbroken"))
    with pytest.raises(KeyboardInterrupt):
        gigaseg.predict(run, scene, **files("broken"), reporter=Interrupt(task, 0.9))
    assert not files("broken")["polygons"].exists()
    model = gigaseg.load(run)
    model.predictor.runtime.probabilities = None
    gigaseg.predict(model, scene, **files("broken"))
    for one, other in zip(files("broken").values(), files("unbroken").values(), strict=True):
        assert one.read_bytes() == other.read_bytes()
    assert len([*(tmp_path / "broken").iterdir()]) == 4


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "fgb"])
def test_a_full_disk_leaves_no_layer(tmp_path, suffix):
    mask = save_tiff(tmp_path / "mask.tif", blobs(300, 300, cell=5), compress="deflate", **PLACE)
    size = gigaseg.polygons(mask, tmp_path / f"a.{suffix}").path.stat().st_size
    for share in (0.1, 0.6, 0.95, 0.9999):
        with (
            files_limited_to(int(share * size)),
            pytest.raises(gigaseg.GigasegError, match="could not be written"),
        ):
            gigaseg.polygons(mask, tmp_path / f"b.{suffix}")
    assert len([*tmp_path.iterdir()]) == 2


def test_a_finished_mask_becomes_footprints(tmp_path):
    plans = [
        shapely.affinity.rotate(shapely.box(20 + 60 * n, 20, 60 + 60 * n, 45), 17 * n)
        for n in range(4)
    ]
    mask = rasterize([*plans, shapely.box(2, 2, 5, 5)], (70, 280), dtype="uint8") * 255
    path, out = save_tiff(tmp_path / "mask.tif", mask, **PLACE), tmp_path / "a.gpkg"
    assert cli("polygons", path, "--out", out, "--square", "--min-area", 2.5).exit_code == 0
    polygons, fields, _ = layer(out)
    assert shapely.get_num_coordinates(polygons).tolist() == [5] * 4
    np.testing.assert_allclose(fields["area_m2"], 250, rtol=0.02)
    assert np.isnan(fields["confidence"]).all()


def test_geojson_across_the_180th_meridian_is_cut_there(tmp_path):
    labels = np.pad(np.ones((20, 80), np.uint8), 10)
    place = {"crs": "EPSG:32760", "transform": rasterio.Affine(100, 0, 815_000, 0, -100, 8_150_000)}
    (shape,) = layer(
        gigaseg.polygons(
            save_tiff(tmp_path / "a.tif", labels, **place), tmp_path / "a.geojson"
        ).path
    )[0]
    assert shape.is_valid and len(shape.geoms) == 2 and shape.area < 0.01


def test_a_map_with_no_object_gives_an_empty_layer(two_classes, tmp_path):
    image = save_tiff(tmp_path / "in.tif", painted(np.zeros((64, 64), int)), **PLACE)
    for suffix in ("gpkg", "geojson", "fgb"):
        shapes = tmp_path / f"a.{suffix}"
        result = gigaseg.predict(
            two_classes, image, tmp_path / f"{suffix}.tif", polygons=shapes, min_area=1e6
        )
        assert result.polygons == 0 == len(layer(shapes)[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--polygons a.shp", "End it in .gpkg"),
        ("--polygons a.gpkg --square", "takes one class"),
        ("--polygons a.gpkg --only pink", "There is no class pink"),
        ("--polygons a.gpkg --min-area -1", "expected 0 or more"),
        ("--polygons project.gpkg --overwrite", "roads, which would be lost"),
        ("--polygons aoi.geojson --aoi aoi.geojson --overwrite", "would replace an input"),
        ("--polygons aoi.geojson", "already exists"),
        ("--square", "need --polygons"),
        ("--probabilities map.tif", "Name them apart"),
        ("--probabilities scene.tif --overwrite", "would replace an input"),
        ("--probabilities a.png", "must be a .tif"),
        ("--areas a.txt", "End it in .csv"),
        ("--threshold 0.3", "the model has 3"),
        ("--threshold 30", "less than 1"),
        ("--normalise imagenet", "knows its classes"),
    ],
)
def test_bad_outputs_are_refused_before_any_work(
    run, scene, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    box = shapely.to_wkb([shapely.box(4e5, 5e6 - 50, 4e5 + 50, 5e6)])
    for path in ("project.gpkg", "aoi.geojson"):
        pyogrio.raw.write(
            path, box, [], [], layer="roads", crs=PLACE["crs"], geometry_type="Polygon"
        )
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = cli("predict", run, "scene.tif", "--out", "map.tif", *options.split())
    assert result.exit_code == 1 and message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
