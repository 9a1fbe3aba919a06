"""File names that rasterio, pyogrio and GDAL take literally.

Both bindings accept only UTF-8, and parse a relative path such as `zip:a` as a URI. pyogrio also
splits any path at `!` and `;`, and GDAL splits one at a backslash on every platform.
"""

import html
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from gigaseg.core.errors import GigasegError
from gigaseg.core.location import escape_file_name

_ENCODED_PREFIX = "/vsicached?file="
"""GDAL percent-decodes the rest, so it can name any file, for reading only."""
_VRT_SOURCE = re.compile(r"<(SourceFilename|SourceDataset)\b([^>]*)>([^<]+)</\1>")


def is_literal_for_gdal(path: Path) -> bool:
    name = path.absolute().as_posix()
    return escape_file_name(name) == name and "\\" not in name


def is_literal_for_pyogrio(path: Path) -> bool:
    from pyogrio.util import vsi_path

    name = str(path.absolute())
    return is_literal_for_gdal(path) and vsi_path(name) == name


def encode_raster_name(path: Path) -> str:
    """Return the name under which rasterio reads `path` and finds its sidecars."""
    if is_literal_for_gdal(path):
        return str(path.absolute())
    return _ENCODED_PREFIX + quote(os.fsencode(path.absolute()))


def decode_raster_name(name: str) -> Path:
    """Invert `encode_raster_name`, also for the names that GDAL derives from its result."""
    if not name.startswith(_ENCODED_PREFIX):
        return Path(name)
    return Path(os.fsdecode(unquote_to_bytes(os.fsencode(name.removeprefix(_ENCODED_PREFIX)))))


def encode_vrt_sources(path: Path, parents: tuple[Path, ...] = ()) -> str | None:
    """Return the XML of a .vrt with encoded source names, or None if no source needs that.

    rasterio drops a GDAL error whose message is not UTF-8, so it would read a damaged source with
    such a name as zeros. `parents` are the VRTs that include this one.
    """
    if path.suffix.lower() != ".vrt" or (resolved_path := path.resolve()) in parents:
        return None
    try:
        text = os.fsdecode(path.read_bytes())
    except OSError:
        return None  # GDAL reports it.
    is_literal = escape_file_name(text) == text
    is_literal &= is_literal_for_gdal(path) and is_literal_for_gdal(resolved_path)
    if is_literal and ".vrt" not in text.lower():
        return None

    def encode_source(match: re.Match[str]) -> str:
        nonlocal is_literal
        tag, attributes, name = match[1], match[2], html.unescape(match[3])
        is_relative = re.search(r"""relativeToVRT=["']1""", attributes, re.IGNORECASE)
        source = resolved_path.parent / name if is_relative else Path(name)
        if nested_xml := encode_vrt_sources(source, (*parents, resolved_path)):
            is_literal = False
            name = nested_xml
        elif source.is_file():
            name = encode_raster_name(source)
        elif is_relative or escape_file_name(name) != name:
            if not is_literal_for_gdal(source):
                raise GigasegError(f"{source}, a source of {path}, does not exist.")
            name = str(source)
        return f'<{tag} relativeToVRT="0">{html.escape(name)}</{tag}>'

    text = _VRT_SOURCE.sub(encode_source, text)
    return None if is_literal else escape_file_name(text[text.find("<VRTDataset") :])


@contextmanager
def alias_output_path(
    path: Path, is_literal: Callable[[Path], bool] = is_literal_for_gdal
) -> Iterator[Path]:
    """Yield a literal path that creates `path`. Only its directory may have special characters."""
    if is_literal(path):
        yield path.absolute()
        return
    with tempfile.TemporaryDirectory(prefix="gigaseg-") as temporary_directory:
        link = Path(temporary_directory, "output")
        link.symlink_to(path.parent.absolute(), target_is_directory=True)
        yield link / path.name


@contextmanager
def alias_vector_input(path: Path) -> Iterator[Path]:
    """Yield a path under which pyogrio reads `path` and its sidecars, such as a .dbf."""
    if is_literal_for_pyogrio(path):
        yield path.absolute()
        return
    with tempfile.TemporaryDirectory(prefix="gigaseg-") as temporary_directory:
        for file in path.absolute().parent.iterdir():
            if file.stem == path.stem:
                Path(temporary_directory, f"input{file.suffix}").symlink_to(file)
        yield Path(temporary_directory, f"input{path.suffix}")
