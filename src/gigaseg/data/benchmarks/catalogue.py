"""The seven benchmarks: where their files lie, how they are split, and how they are scored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gigaseg.core.classes import ClassTable
from gigaseg.core.errors import GigasegError
from gigaseg.data.benchmarks import class_lists, decoding
from gigaseg.data.labels import LabelSource
from gigaseg.metrics import rules
from gigaseg.metrics.rules import Rule
from gigaseg.raster.image import ImageFile


@dataclass(frozen=True)
class Benchmark:
    layout: str
    images: tuple[str, ...]
    """Patterns for the end of a path. The first that finds a file is used.

    The group `key` pairs an image with its mask, and `split` names the split's folder.
    """
    masks: tuple[str, ...]
    classes: Callable[[Path], ClassTable]
    """Takes the path of any of the images."""
    labels: Callable[[Path, ImageFile, ClassTable], LabelSource]
    division: Literal["folders", "seeded", "first tiles", "image sets"]
    """How it is split when the user gives no lists."""
    sizes: dict[str, int]
    """Of the papers' splits."""
    rule: Rule
    takes_submissions: bool = False


_PASCAL_CONTEXT = Benchmark(
    layout="VOC2010/JPEGImages, with NAME.mat files or SegmentationClassContext/NAME.png",
    images=(r"VOC2010/JPEGImages/(?P<key>[^/]+)\.jpg", r"JPEGImages/(?P<key>[^/]+)\.jpg"),
    masks=(r"SegmentationClassContext/(?P<key>[^/]+)\.png", r"(?P<key>\d+_\d+)\.mat"),
    classes=lambda image: class_lists.pascal_context(background=True),
    labels=decoding.by_table,
    division="image sets",
    sizes={"train": 4998, "val": 5105},
    rule=Rule("mean IoU of 60 classes, background included"),
)

BENCHMARKS = {
    "deepglobe": Benchmark(
        layout="ID_sat.jpg and ID_mask.png",
        images=(r"(?P<key>\d+)_sat\.jpg",),
        masks=(r"(?P<key>\d+)_mask\.png",),
        classes=lambda image: class_lists.deepglobe(),
        labels=decoding.thresholded_colors,
        division="seeded",
        sizes={"train": 454, "val": 207, "test": 142},
        rule=Rule(
            "mean IoU of the 6 known classes; unknown pixels stay in the matrix",
            skipped=1,
            others=rules.without_unknown,
        ),
    ),
    "inria": Benchmark(
        layout="train/images/CITYn.tif and train/gt/CITYn.tif",
        images=(r"images/(?P<key>[a-z-]+\d+)\.tif",),
        masks=(r"gt/(?P<key>[a-z-]+\d+)\.tif",),
        classes=lambda image: class_lists.against_background("building"),
        labels=decoding.above_zero,
        division="first tiles",
        sizes={"train": 126, "val": 27, "test": 27},
        rule=Rule("building IoU alone", skipped=1, others=rules.two_class_mean),
    ),
    "cityscapes": Benchmark(
        layout="leftImg8bit/SPLIT/CITY/*_leftImg8bit.png and gtFine/SPLIT/CITY/*_labelIds.png",
        images=(r"(?P<split>train|val|test)/[^/]+/(?P<key>[^/]+)_leftImg8bit\.png",),
        # The test split's masks hold no class.
        masks=(r"(?:train|val)/[^/]+/(?P<key>[^/]+)_gtFine_labelIds\.png",),
        classes=lambda image: class_lists.cityscapes(),
        labels=decoding.by_table,
        division="folders",
        sizes={"train": 2975, "val": 500, "test": 1525},
        rule=Rule(
            "mean IoU of 19 classes; other labels are ignored",
            others=rules.categories([len(group) for group in class_lists.CITYSCAPES.values()]),
        ),
        takes_submissions=True,
    ),
    "isic": Benchmark(
        layout="ISIC2018_Task1-2_Training_Input and ISIC2018_Task1_Training_GroundTruth",
        images=(r"Training_Input/(?P<key>ISIC_\d+)\.jpg", r"(?P<key>ISIC_\d+)\.jpg"),
        masks=(r"(?P<key>ISIC_\d+)_segmentation\.png",),
        classes=lambda image: class_lists.against_background("lesion"),
        labels=decoding.above_zero,
        division="seeded",
        sizes={"train": 2077, "val": 260, "test": 259},
        rule=Rule("mean IoU of lesion and background", others=rules.foreground("lesion")),
    ),
    "crag": Benchmark(
        layout="train and valid (or test), each with Images and Annotation",
        images=(r"(?P<split>train|valid|test)/Images/(?P<key>[^/]+)\.png",),
        masks=(r"(?:train|valid|test)/Annotations?/(?P<key>[^/]+)\.png",),
        classes=lambda image: class_lists.against_background("gland"),
        labels=decoding.above_zero,
        division="folders",
        sizes={"train": 173, "val": 40, "test": 40},
        rule=Rule("mean IoU of gland and background", others=rules.foreground("gland")),
    ),
    "ade20k": Benchmark(
        layout="ADEChallengeData2016/images and annotations, each with training and validation",
        images=(r"(?P<split>training|validation|testing)/(?P<key>ADE_[a-z]+_\d+)\.jpg",),
        masks=(r"annotations/(?:training|validation)/(?P<key>ADE_[a-z]+_\d+)\.png",),
        classes=class_lists.ade20k,
        labels=decoding.by_table,
        division="folders",
        sizes={"train": 20210, "val": 2000, "test": 3352},
        rule=Rule("mean IoU of 150 classes; 0 is ignored", others=rules.ade20k_score),
        takes_submissions=True,
    ),
    "pascal-context": _PASCAL_CONTEXT,
    "pascal-context-59": replace(
        _PASCAL_CONTEXT,
        classes=lambda image: class_lists.pascal_context(background=False),
        rule=Rule("mean IoU of 59 classes; background is ignored"),
    ),
}


def benchmark_named(name: str) -> Benchmark:
    if name not in BENCHMARKS:
        raise GigasegError(f"There is no benchmark {name!r}. Choose from {', '.join(BENCHMARKS)}.")
    return BENCHMARKS[name]
