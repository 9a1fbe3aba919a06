from pathlib import Path

import numpy as np
import pytest
from helpers import Notes

from gigaseg import GigasegError
from gigaseg.core.bands import band_choice
from gigaseg.core.errors import Problems
from gigaseg.core.reporter import SILENT
from gigaseg.data.listing import list_items
from gigaseg.data.options import DataOptions

CLUTTER = [
    "._a.png", ".git/a.png", "a.tif.aux.xml", "Thumbs.db", ".DS_Store", "images/a.tif.ovr",
    "images/a.tfw", "__MACOSX/a.png", "gigaseg-check.png",
]  # fmt: skip


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def pairs_in(folder, reporter=SILENT, **options):
    problems = Problems()
    items = list_items(folder, DataOptions(**options), reporter, problems)
    problems.raise_any()
    return {
        " ".join(f.relative_to(folder).as_posix() for f in item.files): item.labels.relative_to(
            folder
        ).as_posix()
        for item in items
    }


@pytest.mark.parametrize(
    "pairs",
    [
        {f"Tile {n}/images/image_1.jpg": f"Tile {n}/masks/image_1.png" for n in (1, 2)},
        {"images/01_dr.JPG": "manual1/01_DR.tif", "images/é b.jpg": "manual1/e\u0301 b.tif"},
        {"7_sat.jpg": "7_mask.png", "ISIC_1.jpg": "ISIC_1_segmentation.png"},
        {"train_images/a/x.tif": "train_labels/a/x.tif", "img/image_3.png": "gt/mask_3.png"},
        {"crop_labels/images/a.png": "crop_labels/masks/a.png", "a.b.png": "a.b_gt.png"},
        {"a.svs": "a.geojson", "images/b.tif": "labels/b.gpkg"},
        {"north.tif": "roofs.shp", "south.tif": "roofs.shp"},
    ],
)
def test_usual_layouts_are_paired(tmp_path, pairs):
    touch(tmp_path, *pairs, *pairs.values(), *CLUTTER)
    assert pairs_in(tmp_path, notes := Notes()) == pairs
    assert notes.text == ""


@pytest.mark.parametrize("seed", range(10))
def test_any_tree_pairs_by_name_and_names_the_rest(tmp_path, seed):
    random = np.random.default_rng(seed)
    images, masks = random.choice(["images", "img", "JPEGImages"]), random.choice(["gt", "Labels"])
    layout = random.choice(["{role}/{deep}{name}", "{deep}{role}/{name}", "{deep}{name}_{role}"])
    pairs, alone = {}, []
    for deep in ("", "north/", "north/été 2/", "south/"):
        for name in random.choice(["1", "01", "10", "a b", "a.b", "Ünï"], 3, replace=False):
            image = layout.format(role=images, deep=deep, name=name) + random.choice(
                [".JPG", ".tif"]
            )
            mask = layout.format(role=masks, deep=deep, name=name.swapcase()) + ".png"
            if pairs and random.random() < 0.3:
                alone.append(random.choice([image, mask]))
            else:
                pairs[image] = mask
    touch(tmp_path, *pairs, *pairs.values(), *alone)
    assert pairs_in(tmp_path, notes := Notes()) == pairs
    assert not alone or (
        f"{len(alone)} file(s)" in notes.text and str(min(map(Path, alone))) in notes.text
    )


def test_two_masks_for_one_image_are_an_error(tmp_path):
    touch(tmp_path, "images/a.png", "masks/a.png", "labels/a.tif")
    with pytest.raises(GigasegError, match="one name"):
        pairs_in(tmp_path)


def test_a_folder_of_labels_may_have_any_name(tmp_path):
    touch(tmp_path, "raw/a.tif", "raw/b.tif", "drawn/a.png", "drawn/b.geojson")
    expected = {"raw/a.tif": "drawn/a.png", "raw/b.tif": "drawn/b.geojson"}
    assert pairs_in(tmp_path, labels=tmp_path / "drawn") == expected


@pytest.mark.parametrize(
    "pairs",
    [
        {f"images/{n}_B04.tif images/{n}_B11.tif": f"masks/{n}.tif" for n in "ab"},
        {f"{n}/b04.tif {n}/b11.tif": f"{n}/mask.tif" for n in "ab"},
        {"B04/a.tif B11/a.tif": "labels/a.tif"},
        {"R10m/T_B04_10m.jp2 R20m/T_B11_20m.jp2": "T_mask.tif"},
    ],
)
def test_band_files_are_stacked_in_the_order_asked_for(tmp_path, pairs):
    files = " ".join(pairs).split()
    unused = [name.replace("04", "8A") for name in files]
    touch(tmp_path, *files, *unused, *pairs.values(), *(f.replace("10m", "20m") for f in files))
    assert pairs_in(tmp_path, bands=band_choice("B04,B11")) == pairs
    with pytest.raises(GigasegError, match="0 files for the band B02"):
        pairs_in(tmp_path, bands=band_choice("B04,B02"))
