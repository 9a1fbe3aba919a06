"""An image, its truth and its map, side by side."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rasterio.enums import Resampling

from gigaseg.core.classes import ClassTable
from gigaseg.raster.gdal import reading

PANEL, GAP, TEXT_ROW = 560, 12, 40


def save_comparison(
    out: Path, image: Path, maps: dict[str, Path], classes: ClassTable, image_title: str
) -> None:
    """`image` is a square 8-bit RGB raster; `maps`, by title, hold class values."""
    with reading(image) as dataset:
        small = dataset.read(out_shape=(PANEL, PANEL), resampling=Resampling.average)
    panels = {image_title: small.transpose(1, 2, 0)}
    for title, path in maps.items():
        with reading(path) as dataset:
            values = dataset.read(1, out_shape=(PANEL, PANEL))
        panels[title] = np.zeros((PANEL, PANEL, 3), np.uint8)
        for label_class in classes.classes:
            panels[title][values == label_class.value] = label_class.rgb

    sheet = Image.new("RGB", (len(panels) * (PANEL + GAP) + GAP, PANEL + 2 * TEXT_ROW), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(size=18)
    for index, (title, pixels) in enumerate(panels.items()):
        left = GAP + index * (PANEL + GAP)
        sheet.paste(Image.fromarray(pixels), (left, TEXT_ROW))
        draw.text((left, TEXT_ROW // 2), title, "black", font, anchor="lm")
    left, middle = GAP, PANEL + TEXT_ROW * 3 // 2
    for label_class in classes.classes:
        draw.rectangle((left, middle - 9, left + 18, middle + 9), label_class.rgb)
        draw.text((left + 26, middle), label_class.name, "black", font, anchor="lm")
        left += 54 + round(draw.textlength(label_class.name, font))
    sheet.save(out, optimize=True)
