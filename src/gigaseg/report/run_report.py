"""One page about a run: its curves, its scores, and where it goes wrong."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gigaseg.core.classes import IGNORE, ClassTable, Labels
from gigaseg.core.recipe import Optimisation
from gigaseg.core.window import Window
from gigaseg.metrics.scores import Scores
from gigaseg.raster.sampling import Ranges
from gigaseg.raster.source import Patch
from gigaseg.report.colors import (
    ERROR_PALETTE,
    as_palette_picture,
    as_rgb,
    class_palette,
    errors_of,
)
from gigaseg.report.pages import page

CHART = Window(10, 46, 190, 450)
"""The plot's place in its picture."""
MOST_POINTS, MOST_IN_MATRIX = 400, 30


class Crop(NamedTuple):
    name: str
    window: Window
    patch: Patch
    truth: Labels
    prediction: Labels


@dataclass(frozen=True)
class Findings:
    """What a segmentation run adds to its curves."""

    classes: ClassTable
    ranges: Ranges
    worst: Sequence[Crop]
    tokens: Image.Image | None


def run_report(
    title: str,
    recipe: Optimisation,
    log: list[dict[str, float]],
    record: dict[str, Any],
    findings: Findings | None,
) -> str:
    metric, name = ("miou", "mIoU") if findings else ("accuracy", "accuracy")
    charts = {
        "Training loss": _chart([(e["step"], e["loss"]) for e in log if "loss" in e]),
        f"Validation {name}": _chart([(e["step"], 100 * e[metric]) for e in log if metric in e]),
    }
    found = findings and {
        "classes": findings.classes,
        "scores": Scores.from_record(record),
        "matrix": _matrix(np.array(record["confusion"])),
        "worst": [_panels(crop, findings) for crop in findings.worst],
        "tokens": findings.tokens,
    }
    return page(
        "run.html", title=title, recipe=recipe.text(), last=log[-1], record=record, plot=CHART,
        charts={title: chart for title, chart in charts.items() if chart}, found=found,
    )  # fmt: skip


def _chart(points: list[tuple[float, float]]) -> dict[str, Any] | None:
    if not points:
        return None
    groups = np.array_split(np.array(points), min(len(points), MOST_POINTS))
    steps, values = np.array([group.mean(0) for group in groups]).T
    across, up = _ticks(0, steps.max()), _ticks(values.min(), values.max())

    def x(step: float) -> float:
        return round(float(np.interp(step, (0, across[-1]), (CHART.column, CHART.right))), 1)

    def y(value: float) -> float:
        return round(float(np.interp(value, (up[0], up[-1]), (CHART.bottom, CHART.row))), 1)

    return {
        "points": [
            (x(s), y(v), f"step {s:,.0f}: {v:.3g}") for s, v in zip(steps, values, strict=True)
        ],
        "across": [(x(tick), f"{tick:,g}") for tick in across],
        "up": [(y(tick), f"{tick:.4g}") for tick in up],
    }


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that span the two."""
    rough = (high - low) / 5 or 1
    power = 10 ** math.floor(math.log10(rough))
    step = next(n * power for n in (1, 2, 5, 10) if n * power >= rough)
    first = math.floor(low / step)
    return [n * step for n in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _matrix(confusion: np.ndarray) -> dict[str, Any]:
    """Of many classes, those with the most wrong pixels."""
    square = confusion[:, :-1]
    wrong = square.sum(0) + square.sum(1) - 2 * square.diagonal()
    shown = np.sort(np.argsort(-wrong, kind="stable")[:MOST_IN_MATRIX])
    shares = square / confusion.sum(1, keepdims=True).clip(min=1)
    return {"classes": shown.tolist(), "shares": shares.tolist(), "pixels": square.tolist()}


def _panels(crop: Crop, findings: Findings) -> dict[str, Any]:
    palette, errors = class_palette(findings.classes), errors_of(crop.truth, crop.prediction)
    return {
        "name": crop.name,
        "window": crop.window,
        "wrong": (errors != IGNORE).sum() / (crop.truth != IGNORE).sum().clip(1),
        "image": as_rgb(crop.patch, findings.ranges),
        "layers": {
            "truth": as_palette_picture(crop.truth, palette),
            "prediction": as_palette_picture(crop.prediction, palette),
            "errors": as_palette_picture(errors, ERROR_PALETTE),
        },
    }
