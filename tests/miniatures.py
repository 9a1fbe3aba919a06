"""Miniatures of a slide, and of the benchmarks' downloads, which return their true labels."""

import json

import numpy as np
import scipy.io
import tifffile
from helpers import blobs, painted, save_photo, save_tiff
from PIL import Image

SIZE = (72, 96)
CITYSCAPES_IDS = [7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33]


def scene(seed, classes):
    labels = blobs(*SIZE, classes, seed, cell=8)
    return painted(labels % 3), labels


def write_lists(folder, **names):
    folder.mkdir(parents=True, exist_ok=True)
    for split, lines in names.items():
        (folder / f"{split}.txt").write_text("\n".join(lines) + "\n")


def deepglobe(root):
    colors = np.array([(0, 0, 0), (0, 1, 1), (1, 1, 0), (1, 0, 1), (0, 1, 0), (0, 0, 1), (1, 1, 1)])
    truth = {}
    for index in range(5):
        image, truth[f"{index}7_sat"] = scene(index, 7)
        inexact = np.random.default_rng(index).integers(9, size=(*SIZE, 3))
        save_photo(root / f"train/{index}7_sat.jpg", image)
        mask = np.abs(255 * colors[truth[f"{index}7_sat"]] - inexact).astype(np.uint8)
        save_photo(root / f"train/{index}7_mask.png", mask)
    save_photo(root / "valid/99_sat.jpg", image)
    names = [f"{name}.jpg" for name in truth]
    write_lists(root / "lists", train=names[:2], crossvali=names[2:3], test=names[3:])
    return {name: truth[name] for name in ("37_sat", "47_sat")}


def inria(root):
    truth, folder = {}, root / "AerialImageDataset"
    for index, name in enumerate(["austin1", "austin11", "tyrol-w6", "vienna5", "kitsap36"]):
        image, truth[name] = scene(index, 2)
        save_tiff(folder / f"train/images/{name}.tif", image)
        save_tiff(folder / f"train/gt/{name}.tif", truth[name] * 255)
    save_tiff(folder / "test/images/sfo1.tif", image)
    names = [f"{name}_sat.tif" for name in truth]
    write_lists(root / "lists", train=names[:2], crossvali=names[2:3], test=names[3:])
    return {name: truth[name] for name in ("vienna5", "kitsap36")}


def cityscapes(root):
    truth, lookup = {}, np.full(34, 255, np.uint8)
    lookup[CITYSCAPES_IDS] = range(19)
    places = ["train/aachen", "train/ulm", "val/lindau", "val/munster", "test/berlin"]
    for index, place in enumerate(places):
        name, (image, ids) = f"{place.split('/')[1]}_00000{index}_000019", scene(index, 34)
        ids[ids == 31] = 0
        save_photo(root / f"leftImg8bit/{place}/{name}_leftImg8bit.png", image)
        save_photo(root / f"gtFine/{place}/{name}_gtFine_labelIds.png", ids * ("test" not in place))
        save_photo(root / f"gtFine/{place}/{name}_gtFine_instanceIds.png", ids.astype(np.uint16))
        save_photo(root / f"gtFine/{place}/{name}_gtFine_color.png", image)
        if place.startswith("val"):
            truth[f"{name}_leftImg8bit"] = lookup[ids]
    return truth


def isic(root):
    truth = {}
    for index in range(6):
        name = f"ISIC_000000{index}"
        image, truth[name] = scene(index, 2)
        save_photo(root / f"ISIC2018_Task1-2_Training_Input/{name}.jpg", image)
        mask = root / f"ISIC2018_Task1_Training_GroundTruth/{name}_segmentation.png"
        save_photo(mask, truth[name] * 255)
    (root / "ISIC2018_Task1-2_Training_Input/LICENSE.txt").write_text("CC0")
    return truth


def crag(root):
    truth = {}
    for index, name in enumerate(["train_1", "train_2", "test_1", "test_2"]):
        folder, (image, glands) = (
            root / "CRAG" / ("train" if index < 2 else "valid"),
            scene(index, 4),
        )
        save_photo(folder / f"Images/{name}.png", image)
        save_photo(folder / f"Overlay/{name}.png", image)
        save_photo(folder / f"Annotation/{name}.png", glands * 85)
        if index >= 2:
            truth[name] = (glands > 0).astype(np.uint8)
    save_photo(folder / "Annotation/test_41.png", glands)
    return truth


def ade20k(root):
    truth, folder = {}, root / "ADEChallengeData2016"
    for index, split in enumerate(["training", "training", "validation", "validation"]):
        name, (image, ids) = (
            f"ADE_{split[:3].replace('tra', 'train')}_0000000{index}",
            scene(index, 151),
        )
        save_photo(folder / f"images/{split}/{name}.jpg", image if index % 2 else image[..., 0])
        save_photo(folder / f"annotations/{split}/{name}.png", ids)
        if split == "validation":
            truth[name] = ids - np.uint8(1)
    save_photo(root / "release_test/testing/ADE_test_00000001.jpg", image)
    rows = (f"{i}\t0.0100\t100\t10\tthing {i}, object\n" for i in range(1, 151))
    (folder / "objectInfo150.txt").write_text("Idx\tRatio\tTrain\tVal\tName\n" + "".join(rows))
    return truth


def pascal_context(root, as_png=False):
    """Raw 2, 9, 284 and 458 rank 1, 2, 37 and 59. Raw 1, 431 and 459 are background."""
    raw, ranks = np.uint16([2, 9, 284, 458, 1, 431, 459]), np.uint8([1, 2, 37, 59, 0, 0, 0])
    truth, folder = {}, root / "VOCdevkit/VOC2010"
    names = [f"2008_00000{index}" for index in range(4)]
    for index, name in enumerate(names):
        image, which = scene(index, len(raw))
        truth[name] = ranks[which]
        save_photo(folder / f"JPEGImages/{name}.jpg", image)
        save_photo(folder / f"SegmentationClass/{name}.png", which)
        if as_png:
            save_photo(folder / f"SegmentationClassContext/{name}.png", ranks[which])
        else:
            (root / "trainval").mkdir(exist_ok=True)
            scipy.io.savemat(
                root / f"trainval/{name}.mat", {"LabelMap": raw[which]}, do_compression=True
            )
    save_photo(folder / "JPEGImages/2007_000027.jpg", image)
    write_lists(folder / "ImageSets/Main", train=names[:2], val=names[2:], trainval=names)
    return {name: truth[name] for name in names[2:]}


SLIDE_LABELS = np.full((2048, 4096), 2, np.uint8)
SLIDE_LABELS[512:1536, 512:1536] = blobs(1024, 1024, classes=2, cell=128)


def save_slide(path, microns):
    """An Aperio file with a level at a quarter of the size, and a label that is all blue."""
    image = np.where((SLIDE_LABELS == 2)[..., None], np.uint8(240), painted(SLIDE_LABELS))
    header = f"Aperio Image Library\n4096x2048|AppMag = 20|MPP = {microns}"
    options = {
        "photometric": "rgb",
        "metadata": None,
        "compression": "zlib",
        "compressionargs": {"level": 1},
    }
    with tifffile.TiffWriter(path) as file:
        file.write(image, tile=(256, 256), description=header, **options)
        file.write(image[::16, ::16], description=header, **options)
        file.write(
            np.asarray(Image.fromarray(image).reduce(4)),
            tile=(256, 256),
            description=header,
            **options,
        )
        label = np.full((64, 64, 3), (0, 0, 255), np.uint8)
        file.write(label, description="Aperio Image Library\nlabel 64x64", subfiletype=1, **options)
    return path


def save_annotations(path):
    features = [
        {
            "type": "Feature",
            "geometry": {
                "type": "Polygon",
                "coordinates": [[[x, y], [x + 128, y], [x + 128, y + 128], [x, y + 128]]],
            },
            "properties": {
                "objectType": "annotation",
                "classification": {"name": ["Stroma", "Tumor"][SLIDE_LABELS[y, x]]},
            },
        }
        for y in range(512, 1536, 128)
        for x in range(512, 1536, 128)
    ]
    path.write_text(json.dumps(features))
