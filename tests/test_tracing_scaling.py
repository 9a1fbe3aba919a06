"""Work and memory of tracing on speckled, noisy and jagged maps, by counts and traced peaks."""

import sqlite3
import tracemalloc

import numpy as np
import pytest
import shapely
from rasterio.features import rasterize
from scipy import ndimage

from gigaseg.core.errors import GigasegError
from gigaseg.raster.source import ArraySource
from gigaseg.vector import footprint_index, outlines, runs, sieve, simplifying, squaring
from gigaseg.vector.tracing import Features, TracedMap, Tracing, traced


def trace_batches(labels, classes=(1,), min_area=0, simplify=True, square=False, confidence=None):
    planes = np.stack([labels] if confidence is None else [labels, confidence]).astype(np.uint8)
    source = TracedMap(
        ArraySource(planes[0]), lambda window: planes[:, *window.slices], lambda: None
    )
    return traced(source, Tracing(classes, min_area, simplify, square), lambda fraction: None)


def trace_features(labels, **options):
    return Features(*map(np.concatenate, zip(*trace_batches(labels, **options), strict=True)))


def create_noise(shape):
    return np.random.default_rng(0).integers(5, size=shape, dtype=np.uint8)


def create_sawtooth(tooth_count):
    return np.arange(6)[:, None] > np.tile([1, 3, 2], tooth_count)


def measure_peak_bytes(batches):
    tracemalloc.start()
    try:
        for _ in batches:
            pass
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def record_costs(monkeypatch, module, name, compute_cost):
    """Return a list that receives `compute_cost(*args)` for each call of a function."""
    function, costs = getattr(module, name), []

    def record_call(*args, **kwargs):
        costs.append(compute_cost(*args))
        return function(*args, **kwargs)

    monkeypatch.setattr(module, name, record_call)
    return costs


def count_vertices(*geometries):
    return sum(shapely.get_num_coordinates(geometry).sum() for geometry in geometries)


def assert_valid_and_disjoint(polygons):
    assert shapely.is_valid(polygons).all()
    assert shapely.union_all(polygons).area == pytest.approx(shapely.area(polygons).sum(), abs=1e-6)


@pytest.mark.parametrize(("max_strip_runs", "max_batch_turns"), [(1, 10**6), (300, 40)])
def test_features_do_not_depend_on_strip_and_batch_sizes(
    monkeypatch, max_strip_runs, max_batch_turns
):
    random = np.random.default_rng(0)
    labels = ndimage.gaussian_filter(random.normal(size=(3, 50, 70)), (0, 1, 1)).argmax(0)
    confidence = random.integers(101, size=labels.shape)

    def trace_rows():
        polygons, *fields = trace_features(labels, classes=(1, 2), confidence=confidence)
        return sorted(zip(shapely.to_wkb(polygons), *fields, strict=True))

    expected = trace_rows()
    monkeypatch.setattr(runs, "TILE_COLUMNS", 32)
    monkeypatch.setattr(runs, "MAX_STRIP_RUNS", max_strip_runs)
    monkeypatch.setattr(outlines, "MAX_BATCH_TURNS", max_batch_turns)

    assert trace_rows() == expected


def test_tall_objects_that_end_in_one_row_are_split_into_batches(monkeypatch):
    monkeypatch.setattr(runs, "STRIP_ROWS", 8)
    monkeypatch.setattr(outlines, "MAX_BATCH_TURNS", 500)
    rows, columns = np.ogrid[:100, :120]
    labels = columns % 3 <= rows % 2

    batches = [batch.polygons for batch in trace_batches(labels, simplify=False)]

    assert max(map(count_vertices, batches)) <= 500
    assert shapely.area(np.concatenate(batches)).tolist() == [150] * 40


def test_peak_memory_on_noise_grows_by_a_few_bytes_per_pixel(monkeypatch):
    monkeypatch.setattr(runs, "MAX_STRIP_RUNS", 4000)
    monkeypatch.setattr(runs, "TILE_COLUMNS", 128)
    narrow, wide = create_noise((128, 128)), create_noise((128, 768))

    narrow_peak, wide_peak = (measure_peak_bytes(trace_batches(m)) for m in (narrow, wide))

    assert wide_peak - narrow_peak < 10 * (wide.size - narrow.size)


def test_sieve_peak_memory_is_under_100_bytes_per_region(monkeypatch):
    monkeypatch.setattr(runs, "STRIP_ROWS", 8)
    labels = create_noise((400, 150))
    region_count = sum(ndimage.label(labels == label)[1] for label in range(5))

    peak = measure_peak_bytes(trace_batches(labels, classes=range(5), min_area=9))

    assert peak < 100 * region_count


def test_sieve_visits_each_edge_once_per_direction(monkeypatch):
    labels = np.tile([2, 3], (1, 300))
    labels[0, :5] = 1
    edge_counts = record_costs(monkeypatch, sieve, "concatenate_ranges", lambda _, n: n.sum())

    features = trace_features(labels, classes=(1, 2, 3), min_area=5)

    assert features.labels.tolist() == [1]
    assert features.areas.tolist() == [labels.size]
    assert sum(edge_counts) <= 2 * labels.size


def test_sieve_prefers_the_largest_neighbor_across_batches(monkeypatch):
    monkeypatch.setattr(sieve, "MAX_BATCH_REGIONS", 1)
    labels = np.repeat([1, 2, 3], [5, 1, 6])[None]

    features = trace_features(labels, classes=(1, 2, 3), min_area=5)

    assert dict(zip(features.labels, features.areas, strict=True)) == {1: 5, 3: 7}


def test_simplifying_a_sawtooth_takes_linear_work(monkeypatch):
    costs = record_costs(monkeypatch, simplifying, "_worst_turns", lambda *a: (a[2] - a[1]).sum())
    trace_features(create_sawtooth(400))
    short_cost = sum(costs)
    costs.clear()

    trace_features(create_sawtooth(1600))

    assert sum(costs) < 8 * short_cost


@pytest.mark.parametrize("seed", range(4))
def test_bisected_chords_keep_shared_edges_and_pixels(monkeypatch, seed):
    monkeypatch.setattr(simplifying, "MAX_SPLIT_DEPTH", seed % 2)
    noise = np.random.default_rng(seed).normal(size=(3, 70, 70))
    labels = ndimage.gaussian_filter(noise, (0, 2, 2)).argmax(0)

    polygons, values, areas, _ = trace_features(labels, classes=range(3))

    assert shapely.is_valid(polygons).all()
    assert shapely.coverage_is_valid(polygons)
    assert areas.sum() == pytest.approx(labels.size)
    np.testing.assert_array_equal(rasterize(zip(polygons, values, strict=True), (70, 70)), labels)


def test_squaring_simplifies_a_long_ring_in_parts(monkeypatch):
    monkeypatch.setattr(squaring, "MAX_LINE_EDGES", 50)
    building = shapely.affinity.rotate(shapely.box(30, 30, 130, 90), 27)
    costs = record_costs(monkeypatch, shapely, "simplify", lambda line, _: count_vertices(line))

    (footprint,) = trace_features(rasterize([building], (130, 160)), square=True).polygons

    assert max(costs) == 51
    assert count_vertices(footprint) == 5
    assert (footprint & building).area / (footprint | building).area > 0.98


@pytest.mark.parametrize("max_batch_turns", [2000, 10**6])
def test_squaring_overlays_a_speckled_object_a_few_times(monkeypatch, max_batch_turns):
    monkeypatch.setattr(outlines, "MAX_BATCH_TURNS", max_batch_turns)
    labels = np.random.default_rng(0).random((110, 110)) > 0.38
    costs = [
        record_costs(monkeypatch, shapely, name, count_vertices)
        for name in ("difference", "intersection")
    ]

    polygons = trace_features(labels, square=True).polygons

    assert sum(map(sum, costs)) < 5 * count_vertices(polygons)
    assert_valid_and_disjoint(polygons)


def test_squaring_counts_holes_in_the_iou():
    labels = np.ones((100, 210), np.uint8)
    labels[:, 100:110] = 0
    labels[1:99:4, 1:99:4] = labels[1:99:2, 111:209:2] = 0

    sparse_holes, dense_holes = trace_features(labels, square=True, simplify=False).polygons

    assert len(sparse_holes.interiors) == 0
    assert len(dense_holes.interiors) == 49 * 49


@pytest.mark.parametrize("large_vertex_count", [0, 1000])
def test_footprint_index_subtracts_footprints_of_all_earlier_batches(
    monkeypatch, large_vertex_count
):
    monkeypatch.setattr(footprint_index, "MAX_FETCH_ROWS", 2)
    monkeypatch.setattr(footprint_index, "LARGE_VERTEX_COUNT", large_vertex_count)
    index = footprint_index.FootprintIndex()
    for row in range(0, 5000, 1000):
        index.insert(np.array([shapely.box(0, row, 10, row + 10)]), np.array([True]))
    tall, covered = shapely.box(8, 0, 20, 5000), shapely.box(1, 1, 3, 3)

    clipped, removed = index.insert(np.array([tall, covered]), np.array([False, True]))
    index.close()

    assert clipped.area == tall.area - 5 * 2 * 10
    assert removed is None


def test_footprint_index_reports_a_full_disk(monkeypatch):
    database = sqlite3.connect("", check_same_thread=False)
    database.execute("PRAGMA max_page_count = 10")
    monkeypatch.setattr(sqlite3, "connect", lambda *args, **kwargs: database)
    labels = np.kron(np.ones((30, 30)), [[1, 0], [0, 0]])

    with pytest.raises(GigasegError, match=r"disk is full.*TMPDIR"):
        trace_features(labels, square=True)
