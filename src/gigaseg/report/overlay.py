"""Labels over images, for the eye to check that they line up."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gigaseg.core.classes import IGNORE, ClassTable
from gigaseg.core.window import Window
from gigaseg.data.scene import Scene
from gigaseg.data.survey import Survey
from gigaseg.report.colors import as_png, as_rgb

PANEL, GAP, TEXT_ROW = 360, 10, 28
MOST_PANELS, PAIRS_A_ROW = 8, 2
LARGEST_SHOWN = 4096
OPACITY = 0.5


class Shown(NamedTuple):
    scene: Scene
    window: Window
    title: str
    held: list[Window]


def overlay_picture(train: Sequence[Scene], val: Sequence[Scene], survey: Survey) -> bytes:
    """Return a PNG: a few images, each beside itself under its labels, and a legend."""
    chosen, classes = _chosen(train, val, survey), train[0].classes
    across = min(len(chosen), PAIRS_A_ROW)
    pairs = [_pair(shown, survey) for shown in chosen]
    rows = [pairs[start : start + across] for start in range(0, len(pairs), across)]
    width, font = across * 2 * (PANEL + GAP) + GAP, ImageFont.load_default(size=15)
    legend = _legend(classes, width, font)
    heights = [TEXT_ROW + max(pair.height for pair in row) for row in rows]
    sheet = Image.new("RGB", (width, sum(heights) + GAP + legend.height), "white")
    for index, (shown, pair) in enumerate(zip(chosen, pairs, strict=True)):
        left, top = GAP + index % across * 2 * (PANEL + GAP), sum(heights[: index // across])
        ImageDraw.Draw(sheet).text((left, top + TEXT_ROW - 7), shown.title, "black", font, "ls")
        sheet.paste(pair, (left, top + TEXT_ROW))
    sheet.paste(legend, (0, sum(heights) + GAP))
    return as_png(sheet)


def _chosen(train: Sequence[Scene], val: Sequence[Scene], survey: Survey) -> list[Shown]:
    """Look where each class lies, the rarest first, and at some of the val data."""
    held = defaultdict(list)
    for scene in val:
        held[scene.image].append(scene.area)
    rarest_first = [
        survey.points[i] for i in np.argsort(survey.pixels.sum(0)) if len(survey.points[i])
    ]
    random = np.random.default_rng(0)
    spots = [random.choice(points).tolist() for _ in range(16) for points in rarest_first[:16]]
    trained = {scene.image for scene in train}
    apart = [scene for scene in val if scene.image not in trained][:2]
    chosen: list[Shown] = []
    for index, row, column in spots:
        scene = train[index]
        seen = (s.window for s in chosen if s.scene.image is scene.image)
        is_new = not any(Window(row, column, 1, 1).clipped_to(window).area for window in seen)
        if is_new and len(chosen) + len(apart) < MOST_PANELS:
            chosen.append(_shown(scene, row, column, "train", held[scene.image]))
    for scene in apart:
        middle = scene.area.row + scene.area.height // 2, scene.area.column + scene.area.width // 2
        chosen.append(_shown(scene, *middle, "val", []))
    return chosen


def _shown(scene: Scene, row: int, column: int, part: str, held: list[Window]) -> Shown:
    extent = scene.image.extent
    is_whole = max(extent.height, extent.width) <= LARGEST_SHOWN
    window = extent if is_whole else extent.around(row, column, 4 * PANEL, 4 * PANEL)
    where = "" if is_whole else f", from row {window.row} and column {window.column}"
    boxed = " (val in white boxes)" * any(area.clipped_to(window).area for area in held)
    return Shown(scene, window, f"{part}: {scene.name.as_posix()[-50:]}{where}{boxed}", held)


def _pair(shown: Shown, survey: Survey) -> Image.Image:
    window = shown.window
    longest = max(window.height, window.width)
    patch, labels = shown.scene.read(window, max(longest // (2 * PANEL), 1))
    rgb = np.asarray(as_rgb(patch, survey.ranges), float)

    colors = np.zeros((IGNORE + 1, 3))
    colors[: len(shown.scene.classes)] = [row.rgb for row in shown.scene.classes.classes]
    stripes = np.add.outer(*map(np.arange, labels.shape)) * 40 // max(labels.shape) % 2
    paint = np.where((labels == IGNORE)[..., None], 255 * stripes[..., None], colors[labels])
    size = max(window.width * PANEL // longest, 1), max(window.height * PANEL // longest, 1)
    pair = Image.new("RGB", (2 * size[0] + GAP, size[1]), "white")
    plain, over = (
        Image.fromarray(pixels.astype(np.uint8)).resize(size, Image.Resampling.BOX)
        for pixels in (rgb, rgb + OPACITY * (paint - rgb))
    )
    for area in shown.held:
        if (box := area.clipped_to(window).relative_to(window)).area:
            corners = [n * PANEL / longest for n in (box.column, box.row, box.right, box.bottom)]
            ImageDraw.Draw(over).rectangle(corners, outline="white", width=3)
    pair.paste(plain, (0, 0))
    pair.paste(over, (size[0] + GAP, 0))
    return pair


def _legend(
    classes: ClassTable, width: int, font: ImageFont.FreeTypeFont | ImageFont.ImageFont
) -> Image.Image:
    entries = [(" ".join(row.name[:40].split()), row.rgb) for row in classes.classes]
    sheet = Image.new("RGB", (width, TEXT_ROW * (len(entries) + 2)), "white")
    draw, left, top = ImageDraw.Draw(sheet), GAP, 0
    for name, color in [*entries, ("striped: ignored", (200, 200, 200))]:
        length = 44 + round(draw.textlength(name, font))
        if left + length > width:
            left, top = GAP, top + TEXT_ROW
        draw.rectangle((left, top + 2, left + 16, top + 18), color, "grey")
        draw.text((left + 22, top + 10), name, "black", font, "lm")
        left += length
    return sheet.crop((0, 0, width, top + TEXT_ROW))
