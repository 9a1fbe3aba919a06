"""Arguments and options that several commands share."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gigaseg.core.errors import GigasegError

Data = Annotated[
    str, Argument(metavar="DATA", help="A folder of images and masks, or images with --labels.")
]
Val = Annotated[
    str | None, Option(metavar="DATA", help="Default: DATA's val folder, or a held-out fifth.")
]
Labels = Annotated[
    Path | None, Option(metavar="PATH", help="Shapes, a mask, or a folder of either.")
]
ClassField = Annotated[
    str | None, Option(metavar="NAME", help="The shapes' field that holds their class.")
]
Aoi = Annotated[Path | None, Option(metavar="FILE", help="Polygons; nothing outside them counts.")]
Bands = Annotated[
    str | None,
    Option(metavar="LIST", help="Numbers such as 4,3,2, or words in file names such as B04,B03."),
]
BareGround = Annotated[
    str | None, Option(metavar="NAME", help="What ground with no shape is: background or ignore.")
]
LineWidth = Annotated[
    str | None, Option(metavar="M_OR_FIELD", help="Of lines and points. Default: 4 m, or 5 px.")
]
NoResample = Annotated[
    bool, Option("--no-resample", help="Take pixels as they are, whatever their ground size.")
]
Classes = Annotated[
    Path | None, Option(metavar="CSV", help="Rows of name,value or name,color or name,r,g,b.")
]
Benchmark = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Read a download of deepglobe, inria, cityscapes, isic, crag, ade20k, "
        "pascal-context or pascal-context-59.",
    ),
]
Splits = Annotated[
    Path | None, Option(metavar="PATH", help="A folder with train.txt, val.txt or test.txt.")
]
Split = Annotated[
    str | None, Option(metavar="NAME", help="train, val or test. Default: the one papers report.")
]

Run = Annotated[Path, Option(metavar="RUN", help="The folder for the model and its records.")]
Preset = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="bpt (default), bpt-fast, bpt-pvt, graph-segmenter, graph-segmenter-t or "
        "swin-upernet-t; the last two also in s, b and l.",
    ),
]
Minutes = Annotated[
    float | None, Option(metavar="M", help="Time to train, validation included. Default: 5.")
]
Steps = Annotated[int | None, Option(metavar="N", help="Steps to train, for a repeatable run.")]
Seed = Annotated[int | None, Option(metavar="S", help="Default: 0.")]
Recipe = Annotated[
    str | None,
    Option(
        metavar="NAME_OR_TOML", help="A paper's, such as bpt-deepglobe, or a run's recipe.toml."
    ),
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting.")
]

Mode = Annotated[
    str | None, Option(metavar="NAME", help="blocks, whole or sliding. Default: the model's own.")
]
Scales = Annotated[
    str | None, Option(metavar="LIST", help="Average over scales, such as 0.75,1,1.25.")
]
Flip = Annotated[bool | None, Option("--flip/--no-flip", help="Average with the mirror image.")]

Threshold = Annotated[
    float | None,
    Option(metavar="P", help="Of two classes, the probability from which the foreground wins."),
]
Normalise = Annotated[
    str | None,
    Option(metavar="HOW", help="Of your own model: imagenet, 0-1, none, or MEANS/DEVIATIONS."),
]
Window = Annotated[
    str | None, Option(metavar="PX", help="Slide your own model at this side, or WIDTHxHEIGHT.")
]

Only = Annotated[
    list[str] | None,
    Option(metavar="CLASS", help="Trace this class; may be repeated. Default: all but background."),
]
MinArea = Annotated[
    float,
    Option(metavar="A", help="Give smaller objects to a neighbour. In m2; on slides um2; else px."),
]
NoSimplify = Annotated[bool, Option("--no-simplify", help="Follow the pixels' edges.")]
Square = Annotated[bool, Option("--square", help="Straight walls and right angles, for buildings.")]

Tensorboard = Annotated[bool, Option("--tensorboard", help="Also log to RUN/tensorboard.")]
Devices = Annotated[
    str,
    Option(metavar="NAME", help="auto, cpu, cuda, mps, cuda:all, or a list such as cuda:0,cuda:2."),
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
Runtime = Annotated[str, Option(metavar="NAME", help="auto, float32, pytorch or pytorch-compiled.")]
Threads = Annotated[
    int | None,
    Option(metavar="N", help="CPU threads. Default: what CPU affinity and container quota allow."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def settings_of(assignments: list[str] | None) -> dict[str, object]:
    """Read each value as JSON, in which numbers, lists, true and false are; any other is text."""
    settings: dict[str, object] = {}
    for text in assignments or []:
        key, equals, value = text.partition("=")
        if not equals:
            raise GigasegError(f"--set {text} has no value. Expected --set KEY=VALUE.")
        try:
            settings[key.strip()] = json.loads(value)
        except ValueError:
            settings[key.strip()] = value.strip()
    return settings


def scales_of(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError as error:
        raise GigasegError(f"--scales {text} is no list of numbers, such as 0.5,1.") from error


def window_of(text: str | None) -> tuple[int, int] | None:
    return None if text is None else size_of(text, "--window")


def size_of(text: str, option: str = "--size") -> tuple[int, int]:
    """Return (height, width) from PX or WIDTHxHEIGHT."""
    width, _, height = text.lower().partition("x")
    try:
        return int(height or width), int(width)
    except ValueError as error:
        raise GigasegError(f"{option} {text} is no size, such as 512 or 2048x1024.") from error
