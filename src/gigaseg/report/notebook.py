"""Results as pictures in a notebook."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path

from PIL import Image

from gigaseg.core.errors import GigasegError
from gigaseg.core.html_table import html_table
from gigaseg.data.masks import MaskFile
from gigaseg.data.predictions import classes_written_in
from gigaseg.inference.areas import ClassArea
from gigaseg.raster.gdal import gdal_job, reading
from gigaseg.report.colors import BACKDROP, data_url

SIDE, MOST_SHOWN = 480, 4


def picture_html(picture: Image.Image, title: object = "") -> str:
    return f'<img src="{data_url(picture)}" title="{escape(str(title))}" style="margin: 2px"> '


def page_html(path: Path) -> str:
    """In a frame, so that its style does not reach the notebook."""
    text = escape(path.read_text(encoding="utf-8"))
    return (
        f'<iframe sandbox srcdoc="{text}" style="width: 100%; height: 720px; border: 0"></iframe>'
    )


def file_html(path: Path | None) -> str:
    if not (path and path.is_file()):
        return ""
    with Image.open(path) as picture:
        return picture_html(picture.convert("RGB"))


@gdal_job()
def maps_html(
    maps: Sequence[Path], areas: Sequence[ClassArea], failures: Mapping[Path, str]
) -> str:
    html = ""
    for path in maps[:MOST_SHOWN]:
        with suppress(GigasegError):
            html += picture_html(_thumbnail(path), path.name)
    html += html_table(("class", "area", "share"), (row.cells for row in areas))
    return html + (html_table(("not mapped", "why"), failures.items()) if failures else "")


def _thumbnail(path: Path) -> Image.Image:
    classes = classes_written_in(MaskFile(path))
    with reading(path) as dataset:
        shape = tuple(max(side * SIDE // max(dataset.shape), 1) for side in dataset.shape)
        values = dataset.read(1, out_shape=shape)
    picture = Image.new("RGBA", (shape[1], shape[0]), BACKDROP)
    for row in classes.classes if classes else ():
        picture.paste(row.rgb, mask=Image.fromarray(values == row.value))
    return picture
