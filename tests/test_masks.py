import numpy as np
import pytest
from helpers import Notes, blobs, class_table, labels_of, painted, save_photo, save_tiff
from PIL import Image, ImageDraw

from gigaseg import GigasegError
from gigaseg.core.classes import IGNORE, ClassTable
from gigaseg.core.reporter import SILENT
from gigaseg.data.class_discovery import discover_classes
from gigaseg.data.masks import MaskFile, RasterLabels

LABELS = blobs(40, 50, 3, cell=7)
COLORS = np.array([(0, 0, 255), (0, 255, 0), (255, 0, 9)], np.uint8)


def decoded(path, table=None):
    mask = MaskFile(path)
    return RasterLabels(mask, table or discover_classes([mask], SILENT)).read(mask.file.extent)


def with_palette(labels, order):
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[labels])
    image.putpalette(COLORS[order].ravel().tolist())
    return image


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32", "float32"])
def test_any_codes_decode_and_come_back(tmp_path, dtype, seed):
    low, high = {"uint8": (0, 255), "uint16": (0, 65536)}.get(dtype, (-32768, 32768))
    codes = np.sort(np.random.default_rng(seed).choice(np.arange(low, high), 3, replace=False))
    mask = MaskFile(save_tiff(tmp_path / "m.tif", codes.astype(dtype)[LABELS]))
    table = discover_classes([mask], SILENT)
    labels = RasterLabels(mask, table).read(mask.file.extent)
    np.testing.assert_array_equal(table.value_lookup()[labels], codes[LABELS])
    assert table.nodata not in codes and table.value_lookup()[IGNORE] == table.nodata


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "1"])
def test_black_and_white_is_two_classes(tmp_path, mode, suffix):
    image = Image.fromarray((LABELS > 0).astype(np.uint8) * 255).convert(mode)
    path = save_photo(tmp_path / f"m{suffix}", image)
    assert discover_classes([MaskFile(path)], SILENT).names == ["0", "255"]
    np.testing.assert_array_equal(decoded(path, class_table(0, 255)), LABELS > 0)


def test_palettes_that_disagree_go_by_colour(tmp_path):
    paths = [
        save_photo(tmp_path / "a.png", with_palette(LABELS, [0, 1, 2])),
        save_photo(tmp_path / "b.png", with_palette(LABELS, [2, 0, 1])),
        save_photo(tmp_path / "c.png", COLORS[LABELS]),
    ]
    for some in (paths[:2], paths):
        table = discover_classes([MaskFile(path) for path in some], SILENT)
        assert table.names == ["#0000FF", "#00FF00", "#FF0009"]
        for path in paths:
            np.testing.assert_array_equal(decoded(path, table), LABELS)


def test_one_palette_goes_by_index(tmp_path):
    path = save_photo(tmp_path / "a.png", with_palette(LABELS, [2, 0, 1]))
    np.testing.assert_array_equal(decoded(path), np.array([1, 2, 0])[LABELS])


@pytest.mark.parametrize(
    ("codes", "nodata", "expected"),
    [
        (np.uint8([0, 1, 255]), None, [0, 1, IGNORE]),
        (np.uint8([0, 128, 255]), None, [0, 1, 2]),
        (np.uint8([0, 1, 2]), 0, [IGNORE, 0, 1]),
        (np.float32([np.nan, 1, 2]), None, [IGNORE, 0, 1]),
        (np.float32([-3e38, 1, 2]), float(np.float32(-3e38)), [IGNORE, 0, 1]),
    ],
)
def test_what_is_ignored_without_a_classes_file(tmp_path, codes, nodata, expected):
    path = save_tiff(tmp_path / "m.tif", codes[LABELS], nodata=nodata)
    np.testing.assert_array_equal(decoded(path), np.array(expected)[LABELS])


def test_a_listed_class_wins_over_declared_nodata(tmp_path):
    path = save_tiff(tmp_path / "m.tif", LABELS, nodata=0)
    np.testing.assert_array_equal(decoded(path, class_table(0, 1, 2)), LABELS)


def test_an_unlisted_value_is_named_with_its_file_and_count(tmp_path):
    path = save_photo(tmp_path / "m.png", LABELS)
    with pytest.raises(GigasegError, match=rf"m\.png holds value 2 \({(LABELS == 2).sum()} pixels"):
        decoded(path, class_table(0, 1))


@pytest.mark.parametrize(
    ("array", "nodata", "cause"),
    [
        (np.float32([0, 0.5, 1])[LABELS], None, "whole numbers"),
        (np.uint8([0, 255, 255])[LABELS], 0, "besides nodata"),
        (np.arange(2000, dtype=np.uint16).reshape(40, 50), None, "over 255"),
    ],
)
def test_an_ambiguous_mask_gets_its_cause(tmp_path, array, nodata, cause):
    with pytest.raises(GigasegError, match=cause):
        decoded(save_tiff(tmp_path / "m.tif", array, nodata=nodata))


def color_table(colors):
    packed = {int.from_bytes(bytes(color)): index for index, color in enumerate(colors)}
    return ClassTable(classes=class_table(*range(len(colors))).classes, colors=packed)


def drawn_smoothly(colors):
    """Discs drawn large and shrunk, and the class under each pixel's centre."""
    large = Image.new("L", (1000, 1000))
    for index, box in enumerate([(90, 130, 610, 640), (420, 380, 930, 900)][: len(colors) - 1], 1):
        ImageDraw.Draw(large).ellipse(box, index)
    labels = np.asarray(large)
    return Image.fromarray(np.uint8(colors)[labels]).reduce(5), labels[2::5, 2::5]


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize(
    ("colors", "table"),
    [
        ([0, 255], class_table(0, 255)),
        ([0, 255, 128], class_table(0, 255, 128)),
        (COLORS.tolist(), color_table(COLORS)),
    ],
    ids=["black and white", "grey between", "colours"],
)
def test_blurred_masks_are_snapped_and_reported(tmp_path, colors, table, suffix):
    mask, truth = drawn_smoothly(colors)
    save_photo(tmp_path / "a.png", painted(truth))
    save_photo(tmp_path / f"a_mask{suffix}", mask)
    labels = labels_of(tmp_path, notes := Notes(), classes=table)["a.png"]
    values = np.array([row.value for row in table.classes])
    assert "Snapped 1 blurred mask" in notes.text
    assert (labels == -1).mean() < 0.02
    assert (labels == values[truth])[labels != -1].mean() > 0.998
    with pytest.raises(GigasegError, match=r"(JPEG|smoothed edges).*--classes"):
        labels_of(tmp_path)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize(("colors", "listed"), [([0, 255, 128], (0, 255)), ([0, 9, 4], (0, 9, 4))])
def test_a_missing_class_or_close_values_are_not_snapped(tmp_path, colors, listed, suffix):
    path = save_photo(tmp_path / f"m{suffix}", drawn_smoothly(colors)[0])
    with pytest.raises(GigasegError, match="which no class has"):
        decoded(path, class_table(*listed))


def test_transparent_pixels_are_ignored_where_their_colour_is_also_painted(tmp_path):
    alpha = np.full(LABELS.shape, 255, np.uint8)
    alpha[:9] = 0
    path = save_photo(tmp_path / "m.png", np.dstack([COLORS[LABELS], alpha]))
    np.testing.assert_array_equal(decoded(path), np.where(alpha, LABELS, IGNORE))


def test_one_of_two_classes_declared_as_nodata_in_some_masks_gets_a_message(tmp_path):
    mask = np.uint8([0, 255, 255])[LABELS]
    paths = save_tiff(tmp_path / "a.tif", mask), save_tiff(tmp_path / "b.tif", mask, nodata=0)
    with pytest.raises(GigasegError, match=r"b\.tif declares 0 as nodata"):
        discover_classes([*map(MaskFile, paths)], SILENT)


def test_what_is_ignored_is_said(tmp_path):
    save_photo(tmp_path / "a.png", painted(blobs(90, 90, cell=7)))
    save_tiff(tmp_path / "a_mask.tif", np.uint8([1, 2, 9, 255])[blobs(90, 90, 4, cell=7)], nodata=9)
    assert {*labels_of(tmp_path, notes := Notes())["a.png"].flat} == {1, 2, -1}
    assert "255 is ignored" in notes.text and "declare 9 as nodata. It is ignored" in notes.text


@pytest.mark.parametrize("seed", range(12))
def test_any_window_of_any_spelling_decodes_to_its_labels(tmp_path, seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(2, 40))
    labels = blobs(70, 90, count, seed, cell=int(random.integers(1, 9)))
    colors = random.permutation(4096)[:count, None] >> (0, 4, 8) & 15
    colors = (colors * 17).astype(np.uint8)
    order = random.permutation(count)
    indexed = Image.fromarray(np.argsort(order).astype(np.uint8)[labels])
    indexed.putpalette(colors[order].ravel().tolist())
    for picture in (indexed, indexed.convert("RGB"), indexed.convert("RGBA")):
        mask = MaskFile(save_photo(tmp_path / f"m{random.choice(['.png', '.tif'])}", picture))
        window = mask.file.extent.around(*random.integers(1, 70, 4).tolist())
        found = RasterLabels(mask, color_table(colors)).read(window)
        np.testing.assert_array_equal(found, labels[window.slices])
