"""Burnt shapes are held against shapely's point-in-polygon test at each pixel's centre."""

import json

import numpy as np
import pyogrio.raw
import pyproj
import pytest
import shapely
from helpers import (
    PLACE,
    TINY_FLAGS,
    Notes,
    blobs,
    class_table,
    cli,
    inspected,
    labels_of,
    painted,
    read_map,
    save_photo,
    save_tiff,
)
from rasterio import Affine

import gigaseg

SIDE = 200
CENTRES = np.meshgrid(np.arange(SIDE) + 0.5, np.arange(SIDE) + 0.5)
RING = (
    shapely.Point(60.3, 70.1).buffer(45, quad_segs=90).difference(shapely.Point(60, 70).buffer(17))
)
TWINS = shapely.MultiPolygon(
    [shapely.box(80.2, 50.2, 150.7, 90.7), shapely.box(10.2, 150.2, 260, 170.7)]
)
BOW_TIE = shapely.Polygon([(120.1, 100.2), (190.3, 140.4), (190.3, 100.2), (120.1, 140.4)])
SHAPES, KINDS = (
    [RING, TWINS, shapely.Polygon(), None, BOW_TIE],
    ["pond", "roof", "roof", "roof", "pond"],
)


def covers(shape):
    return shapely.contains_xy(shapely.make_valid(shape), *CENTRES)


def on_ground(shapes, crs, place=PLACE):
    to_crs = pyproj.Transformer.from_crs(place["crs"], crs, always_xy=True).transform
    return shapely.transform(
        shapes, lambda xy: np.column_stack(to_crs(*(place["transform"] @ xy.T)))
    )


def save_shapes(path, shapes, crs=PLACE["crs"], place=PLACE, layer=None, **fields):
    wkb = shapely.to_wkb(on_ground(np.array(shapes, object), crs, place))
    columns = [np.array(v, object if isinstance(v[0], str) else None) for v in fields.values()]
    options = {"layer_options": {"SPATIAL_INDEX": "NO"}} if path.suffix == ".fgb" else {}
    pyogrio.raw.write(
        path, wkb, columns, [*fields], layer=layer, crs=crs, geometry_type="Unknown", **options
    )
    return path


def feature(shape, **properties):
    return {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(shape),
        "properties": properties,
    }


@pytest.fixture
def image(tmp_path):
    return save_tiff(tmp_path / "a.tif", painted(blobs(SIDE, SIDE)), **PLACE)


@pytest.mark.parametrize("crs", [PLACE["crs"], "EPSG:4326", "EPSG:3857", "EPSG:3035"])
@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp", ".fgb"])
def test_any_format_and_crs_burns_by_centre_with_later_shapes_winning(image, suffix, crs):
    path = save_shapes(image.with_name(f"drawn{suffix}"), SHAPES, crs, kind=KINDS)
    expected = np.select([covers(BOW_TIE), covers(TWINS), covers(RING)], [1, 2, 1], -1)
    np.testing.assert_array_equal(
        labels_of(image, labels=path, class_field="KIND")["a.tif"], expected
    )
    np.testing.assert_array_equal(labels_of(image, labels=path)["a.tif"], expected > 0)


def test_windows_burn_as_the_whole_does(image):
    path = save_shapes(image.with_name("drawn.gpkg"), SHAPES, kind=KINDS)
    scene = inspected(image, labels=path, class_field="kind").split.train[0]
    whole, random = scene.labels(scene.image.extent), np.random.default_rng(0)
    for _ in range(40):
        window = scene.image.extent.around(*random.integers(1, SIDE, 4).tolist())
        np.testing.assert_array_equal(scene.labels(window), whole[window.slices])


def test_bare_ground_is_printed_and_can_be_changed(image):
    path = save_shapes(image.with_name("drawn.gpkg"), [RING, BOW_TIE], code=[7, 30])
    aoi = save_shapes(image.with_name("aoi.geojson"), [shapely.box(0, 0, SIDE, 130)], "EPSG:4326")
    drawn = np.select([covers(RING), covers(BOW_TIE)], [7, 30], 0)
    for options, said, expected in (
        ({}, "no shape is ignored", np.where(drawn, drawn, -1)),
        ({"bare_ground": "background"}, "no shape is background", drawn),
        ({"aoi": aoi}, "area of interest is background", np.where(CENTRES[1] < 130, drawn, -1)),
    ):
        labels = labels_of(image, notes := Notes(), labels=path, class_field="code", **options)
        np.testing.assert_array_equal(labels["a.tif"], expected)
        assert said in notes.text


@pytest.mark.parametrize(
    "place",
    [
        PLACE,
        {"crs": "EPSG:4326", "transform": Affine(5e-6, 0, 10, 0, -5e-6, 60)},
        {"crs": "EPSG:3857", "transform": Affine(1, 0, 1e6, 0, -1, 8.4e6)},
    ],
    ids=["UTM", "degrees", "Web Mercator"],
)
def test_lines_are_as_wide_on_the_ground_as_asked(tmp_path, place):
    image = save_tiff(tmp_path / "a.tif", painted(blobs(SIDE, SIDE)), **place)
    lines = [shapely.LineString([(-9, 50), (220, 50)]), shapely.LineString([(130, -9), (130, 220)])]
    path = save_shapes(tmp_path / "roads.geojson", lines, "EPSG:4326", place, width=[6.0, np.nan])
    corner, below, beside = shapely.get_coordinates(
        on_ground(shapely.multipoints([(0, 0), (0, 1), (1, 0)]), "EPSG:4326", place)
    )
    down, across = (pyproj.Geod(ellps="WGS84").inv(*corner, *end)[2] for end in (below, beside))
    for given, widths in ((None, (6, 4)), (10.0, (10, 10))):
        labels = labels_of(image, labels=path, line_width=given)["a.tif"]
        assert labels[:, 20].sum() == pytest.approx(widths[0] / down, abs=1)
        assert labels[150].sum() == pytest.approx(widths[1] / across, abs=1)


def test_each_image_of_a_folder_takes_the_shapes_over_it(tmp_path):
    for name, column in (("west", 0), ("east", 100), ("abroad", 9000)):
        place = PLACE | {"transform": PLACE["transform"] @ Affine.translation(column, 0)}
        save_tiff(tmp_path / f"{name}.tif", painted(blobs(SIDE, 100), column), **place)
    save_shapes(tmp_path / "roofs.shp", [TWINS], "EPSG:4326")
    labels = labels_of(tmp_path, notes := Notes())
    np.testing.assert_array_equal(
        np.hstack([labels["west.tif"], labels["east.tif"]]), covers(TWINS)
    )
    assert "1 image(s) beyond the labels: abroad.tif" in notes.text


@pytest.mark.parametrize("form", ["collection", "list", "with BOM", "UTF-16"])
def test_qupath_annotations_lie_in_pixels(tmp_path, form):
    image = save_photo(tmp_path / "a.png", painted(blobs(SIDE, SIDE)))
    features = [
        feature(
            RING, objectType="annotation", classification={"name": "Tumör", "color": [9, 9, 9]}
        ),
        feature(TWINS, objectType="annotation", classification={"name": "Stroma"}),
        feature(shapely.box(0, 0, 200, 200), objectType="annotation"),
    ]
    top = features if form == "list" else {"type": "FeatureCollection", "features": features}
    encoding = {"with BOM": "utf-8-sig", "UTF-16": "utf-16"}.get(form, "utf-8")
    (tmp_path / "a.geojson").write_text(json.dumps(top, ensure_ascii=False), encoding)
    assert inspected(tmp_path).split.val[0].classes.names == ["Stroma", "Tumör"]
    expected = np.select([covers(TWINS), covers(RING)], [1, 2], -1)
    np.testing.assert_array_equal(
        labels_of(image, labels=tmp_path / "a.geojson")["a.png"], expected
    )


def test_projected_coordinates_in_a_geojson_that_names_no_crs(image):
    path = image.with_name("drawn.json")
    path.write_text(json.dumps(feature(on_ground(RING, PLACE["crs"]))))
    np.testing.assert_array_equal(labels_of(image, labels=path)["a.tif"], covers(RING))


def test_a_layer_is_named_where_there_are_several(image):
    for layer, shape in (("ponds", RING), ("roofs", TWINS)):
        path = save_shapes(image.with_name("drawn.gpkg"), [shape], layer=layer)
    with pytest.raises(gigaseg.GigasegError, match=r"ponds, roofs\. Name one"):
        labels_of(image, labels=path)
    labels = labels_of(image, labels=image.with_name("drawn.gpkg:roofs"))
    np.testing.assert_array_equal(labels["a.tif"], covers(TWINS))


@pytest.mark.parametrize(
    ("shapes", "options", "cause"),
    [
        ([shapely.box(900, 900, 990, 990)] * 2, {}, "Nothing in .* overlaps"),
        ([RING, TWINS], {"class_field": "klass"}, "no field 'klass' .its fields: code"),
        ([RING, TWINS], {"class_field": "code", "classes": class_table(0, 7)}, "1 shape.s. of 30"),
        ([RING, TWINS], {"classes": class_table(0, 7, 30)}, "Pass --class-field"),
    ],
)
def test_shapes_that_do_not_fit_get_their_cause(image, shapes, options, cause):
    path = save_shapes(image.with_name("drawn.gpkg"), shapes, code=[7, 30])
    with pytest.raises(gigaseg.GigasegError, match=cause):
        labels_of(image, labels=path, **options)


@pytest.mark.parametrize("content", ["", "{", "[1]", '{"images": []}', "<OGRVRTDataSource/>"])
@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp"])
def test_a_damaged_file_is_named(image, suffix, content):
    (path := image.with_name(f"drawn{suffix}")).write_text(content)
    with pytest.raises(gigaseg.GigasegError, match=f"drawn{suffix} cannot be read"):
        labels_of(image, labels=path)


def test_train_predict_and_evaluate_from_one_image_and_its_shapes(tmp_path):
    truth = covers(RING) | covers(TWINS)
    image = save_tiff(tmp_path / "a.tif", painted(truth.astype(int)), **PLACE)
    labels = "--labels", save_shapes(tmp_path / "drawn.geojson", [RING, TWINS], "EPSG:4326")
    assert (
        cli("train", image, *labels, "--out", tmp_path / "run", "--steps=80", *TINY_FLAGS).exit_code
        == 0
    )
    cli("predict", tmp_path / "run", image, "--out", tmp_path / "map.tif")
    right = (read_map(tmp_path / "map.tif") == truth).mean()
    assert right > 0.95
    for subject in ("run", "map.tif"):
        scores = json.loads(cli("evaluate", tmp_path / subject, image, *labels, "--json").stdout)
        assert scores["accuracy"] == pytest.approx(right)


def test_a_map_is_nodata_outside_the_area_of_interest_and_unchanged_inside(
    run, tmp_path, monkeypatch
):
    image = save_tiff(tmp_path / "a.tif", painted(blobs(SIDE, 4000)), tiled=True, **PLACE)
    aoi, model = save_shapes(tmp_path / "aoi.gpkg", [RING], "EPSG:4326"), gigaseg.load(run)
    gigaseg.predict(model, image, tmp_path / "all.tif")
    runtime, calls = model.predictor.runtime, []
    labels = runtime.labels
    monkeypatch.setattr(runtime, "labels", lambda *given: calls.append(1) or labels(*given))
    gigaseg.predict(model, image, tmp_path / "some.tif", aoi=aoi)
    inside = np.pad(covers(RING), ((0, 0), (0, 4000 - SIDE)))
    expected = np.where(inside, read_map(tmp_path / "all.tif"), model.nodata)
    np.testing.assert_array_equal(read_map(tmp_path / "some.tif"), expected)
    assert len(calls) == 1
