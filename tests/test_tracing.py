"""From labels to polygons, against SciPy's components, GDAL's burning and GEOS's checks."""

import numpy as np
import pytest
import shapely
from rasterio.features import rasterize, sieve
from scipy import ndimage

from gigaseg.raster.source import ArraySource
from gigaseg.vector import runs, simplifying
from gigaseg.vector.tracing import Features, TracedMap, Tracing, traced


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(runs, "STRIP_ROWS", 7)
    monkeypatch.setattr(runs, "TILE_COLUMNS", 9)
    monkeypatch.setattr(simplifying, "POINTS_AT_ONCE", 50)


def features_of(labels, classes, confidence=None, smallest=0, simplify=False, square=False):
    planes = np.stack([labels] if confidence is None else [labels, confidence]).astype(np.uint8)
    source = TracedMap(ArraySource(labels), lambda window: planes[:, *window.slices], lambda: None)
    batches = [*traced(source, Tracing(classes, smallest, simplify, square), lambda done: None)]
    return Features(*map(np.concatenate, zip(*batches, strict=True))) if batches else None


def burnt(polygons, values, shape):
    return rasterize(zip(polygons, values, strict=True), shape, fill=-1, dtype="int32")


def random_map(seed):
    """From pure noise, which has every kind of corner, to smooth blobs."""
    random = np.random.default_rng(seed)
    noise = random.normal(size=(random.integers(2, 5), *random.integers(1, 45, 2)))
    blur = random.choice([0, 0.7, 1.5, 3])
    return ndimage.gaussian_filter(noise, (0, blur, blur)).argmax(0).astype(np.uint8)


@pytest.mark.parametrize("simplify", [False, True])
def test_polygons_are_the_maps_regions_and_burn_back_exactly(simplify):
    for seed in range(120):
        labels, classes = random_map(seed), range(seed % 2, 4)
        if seed % 3 == 0:
            labels[labels == 1] = 255
        percent = np.random.default_rng(seed).integers(101, size=labels.shape)
        found = features_of(labels, classes, percent, simplify=simplify)
        regions = sum(ndimage.label(labels == label)[1] for label in classes)
        assert (len(found.polygons) if found else 0) == regions
        if not found:
            continue
        assert shapely.is_valid(found.polygons).all() and shapely.coverage_is_valid(found.polygons)
        numbers = burnt(found.polygons, range(regions), labels.shape)
        np.testing.assert_array_equal(numbers >= 0, np.isin(labels, classes))
        np.testing.assert_array_equal(found.labels[numbers][numbers >= 0], labels[numbers >= 0])
        np.testing.assert_allclose(
            found.confidence, ndimage.mean(percent / 100, numbers, range(regions))
        )
        if (numbers >= 0).all():
            assert found.areas.sum() == pytest.approx(labels.size), "a gap or an overlap"


def test_a_shape_across_many_windows_is_one_polygon_with_its_hole():
    rows, columns = np.mgrid[:60, :60]
    distance = np.hypot(rows - 30, columns - 29)
    labels = ((distance > 12) & (distance < 27)).astype(np.uint8)
    (exact,), (simple,) = (features_of(labels, [1], simplify=s).polygons for s in (False, True))
    assert len(exact.interiors) == len(simple.interiors) == 1 and exact.area == labels.sum()
    assert shapely.get_num_coordinates(simple) < 0.5 * shapely.get_num_coordinates(exact)


def test_specks_go_to_a_neighbour_and_leave_no_hole():
    for seed in range(60):
        labels = random_map(seed)
        if not (found := features_of(labels, range(4), smallest=6)):
            assert (
                max(
                    np.bincount(ndimage.label(labels == n)[0].ravel())[1:].max(initial=0)
                    for n in range(4)
                )
                < 6
            )
            continue
        assert found.areas.min() >= 6 and found.areas.sum() == labels.size
        after = burnt(found.polygons, found.labels.tolist(), labels.shape)
        for label in range(4):
            regions = ndimage.label(labels == label)[0]
            is_large = (np.bincount(regions.ravel()) >= 6)[regions] & (regions > 0)
            assert (after[is_large] == label).all()


def test_a_speck_between_two_goes_to_the_larger_as_in_gdal():
    labels = np.zeros((20, 30), np.uint8)
    labels[:, 10:], labels[6:8, 9:11], labels[15, 3] = 1, 2, 2
    found = features_of(labels, range(3), smallest=5)
    np.testing.assert_array_equal(
        burnt(found.polygons, found.labels.tolist(), labels.shape), sieve(labels, 5)
    )


@pytest.mark.parametrize("degrees", [0, 9, 27, 45, 71])
def test_squaring_finds_the_right_angles_of_a_turned_building(degrees):
    plan = shapely.box(20, 20, 70, 60) - shapely.box(48, 42, 70, 60)
    plan = shapely.affinity.rotate(plan, degrees)
    rounded = rasterize([plan.buffer(-2).buffer(2)], (90, 90), dtype="uint8")
    (found,) = features_of(rounded, [1], square=True).polygons
    edges = np.diff(shapely.get_coordinates(found), axis=0)
    assert len(edges) == 6 and np.abs((edges * np.roll(edges, 1, 0)).sum(1)).max() < 1e-6
    assert (found & plan).area / (found | plan).area > 0.95


def test_squared_shapes_are_valid_and_never_overlap():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(200, 200)), 1.6)
    shapes = features_of((noise > 0.07).astype(np.uint8), [1], simplify=True, square=True).polygons
    assert len(shapes) > 100 and shapely.is_valid(shapes).all()
    assert (shapely.get_type_id(shapes) == shapely.GeometryType.POLYGON).all()
    assert shapely.union_all(shapes).area == pytest.approx(shapely.area(shapes).sum(), abs=1e-6)
