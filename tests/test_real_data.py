"""The public data sets as their publishers saved them. Skipped where they are absent."""

from pathlib import Path

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import rasterio.features
import shapely
from helpers import TINY, inspected, read_map, save_tiff
from PIL import Image, ImageOps

import gigaseg
from gigaseg.core.classes import IGNORE
from gigaseg.data.classes_csv import read_classes

DATA = Path(__file__).parents[2] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are not here")


@pytest.mark.parametrize(
    ("name", "counts"), [("dubai", (40, 16)), ("hrf", (15, 6)), ("camvid", (92, 26))]
)
def test_pairs_and_labels_agree_with_pillow(name, counts):
    table = read_classes(DATA / name / "classes.csv")
    split = inspected(DATA / name / "train", DATA / name / "val", classes=table).split
    assert (len(split.train), len(split.val)) == counts
    for scene in split.val[::2]:
        assert scene.mask.path.stem == scene.name.stem
        with Image.open(scene.mask.path) as mask:
            codes = (
                np.asarray(mask.convert("RGB")) @ (65536, 256, 1)
                if table.colors
                else np.array(mask)
            )
        expected = np.full(codes.shape, IGNORE)
        for index, label_class in enumerate(table.classes):
            expected[codes == (label_class.color if table.colors else label_class.value)] = index
        np.testing.assert_array_equal(scene.labels(scene.area), expected)
        scene.release()


FORMATS = sorted(
    path
    for path in (DATA / "formats").glob("*/*")
    if path.suffix in (".png", ".jpg", ".tif", ".vrt", ".svs")
)


def by_another_reader(path):
    """Return (height, width, bands), and where it is valid."""
    if path.suffix == ".jpg" or path.stem[4:6] == "3p" or path.stem[4:] in ("0g01", "0g02", "0g04"):
        with Image.open(path) as picture:
            rgba = np.asarray(ImageOps.exif_transpose(picture).convert("RGBA"))
            pixels = rgba[..., : 1 if picture.mode in "1L" else 3]
        if path.stem[4:6] != "0g":
            return pixels, rgba[..., 3] > 0
    with rasterio.open(path) as dataset:
        bands = [n for n, kind in enumerate(dataset.colorinterp, 1) if kind.name != "alpha"]
        stored, valid = dataset.read(bands).transpose(1, 2, 0), dataset.dataset_mask() > 0
    if path.stem[4:] in ("0g01", "0g02", "0g04"):
        return pixels, valid
    return stored, valid & np.isfinite(stored).any(2)


@pytest.fixture(scope="module")
def model_for(tmp_path_factory):
    """Models that tell bright from dark, so that a map shows whether it is aligned."""
    models = {}

    def model_for(pixels):
        bands, dtype = pixels.shape[2], pixels.dtype.name
        top = {"uint8": 255, "uint16": 65535}.get(dtype, 2)
        if (bands, dtype) not in models:
            folder, random = tmp_path_factory.mktemp("kind"), np.random.default_rng(0)
            image = random.random((30, 30, bands)).repeat(6, 0).repeat(6, 1)
            save_tiff(folder / "a.tif", (image * top).astype(dtype))
            save_tiff(folder / "a_mask.tif", (image.mean(2) > 0.5).astype(np.uint8))
            run = gigaseg.train(folder, folder / "run", steps=60, settings=TINY).run
            models[bands, dtype] = gigaseg.load(run)
        return models[bands, dtype]

    return model_for


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", FORMATS, ids=lambda path: path.name)
def test_every_format_is_mapped_as_its_pixels_are(path, model_for, tmp_path):
    pixels, valid = by_another_reader(path)
    model = model_for(pixels)
    values = read_map(gigaseg.predict(model, path, tmp_path / "map.tif").maps[0])
    expected = model.predict(np.ma.array(pixels, mask=np.dstack([~valid] * pixels.shape[2])))
    if path.suffix == ".svs":
        valid = values != model.nodata
        assert pixels[~valid].min(initial=255) > 190 and valid.mean() > 0.5
    np.testing.assert_array_equal(values != model.nodata, valid)
    lossy = path.suffix in (".jpg", ".svs")
    assert (values != expected)[valid].sum() <= 0.01 * lossy * valid.size
    with rasterio.open(path) as source, rasterio.open(tmp_path / "map.tif") as made:
        assert (made.gcps[1] or made.crs) == (source.gcps[1] or source.crs)
        assert made.transform == source.transform
        assert len(made.gcps[0]) == len(source.gcps[0])


@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("sample_geotiff.tif", "geotiff_labels.geojson"),
        ("road_mask_input.tif", "sample_roads_for_masking.geojson"),
    ],
)
def test_spacenet_trains_from_its_geotiff_and_geojson(image, labels, tmp_path):
    folder = DATA / "formats/spacenet"
    result = gigaseg.train(folder / image, tmp_path, labels=folder / labels, steps=4, settings=TINY)
    background, drawn = result.scores.classes
    assert 0.02 < drawn.pixels / background.pixels < 0.2


def test_hrf_needs_no_classes_file():
    result = gigaseg.check(DATA / "hrf")
    assert [row.value for row in result.classes] == [0, 255]
    assert result.problems == result.warnings == ()


def test_squared_spacenet_buildings_have_few_corners_and_keep_their_shape(tmp_path):
    folder = DATA / "formats/spacenet"
    drawn = shapely.from_wkb(pyogrio.raw.read(folder / "geotiff_labels.geojson")[2])
    with rasterio.open(folder / "sample_geotiff.tif") as dataset:
        place = {"crs": dataset.crs, "transform": dataset.transform}
        mask = rasterio.features.rasterize(drawn, dataset.shape, transform=dataset.transform)
    path = save_tiff(tmp_path / "mask.tif", mask.astype(np.uint8), **place)
    out = gigaseg.polygons(path, tmp_path / "a.gpkg", square=True).path
    squared = shapely.from_wkb(pyogrio.raw.read(out)[2])
    ours, theirs = shapely.union_all(squared), shapely.union_all(drawn)
    assert np.median(shapely.get_num_coordinates(squared)) <= 12
    assert (ours & theirs).area / (ours | theirs).area >= 0.9
