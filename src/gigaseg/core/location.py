"""Where an input is, and whether it has changed."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from gigaseg.core.errors import GigasegError

WHOLLY_HASHED_BYTES = 16 << 20
SAMPLE_BYTES = 64 << 10
GDAL_HTTP_OPTIONS = {
    "GDAL_HTTP_MAX_RETRY": 3, "GDAL_HTTP_RETRY_DELAY": 1, "GDAL_HTTP_CONNECTTIMEOUT": 20,
    "GDAL_HTTP_LOW_SPEED_TIME": 60, "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
    "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": True,
}  # fmt: skip
GDAL_URL_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/http",
}
"""Do not list the server's directory, or cache a file that may change after it is closed."""


@dataclass(frozen=True, repr=False)
class Url:
    address: str

    def __repr__(self) -> str:
        """Without the password and the query, which may hold a token."""
        parts = urlsplit(self.address)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    @property
    def name(self) -> str:
        return PurePosixPath(unquote(urlsplit(self.address).path)).name or "image"

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def gdal_name(self) -> str:
        return f"/vsicurl/{self.address}"

    def redacted(self, text: str) -> str:
        parts = urlsplit(self.address)
        for secret in (parts.query, parts.password):
            text = text.replace(secret, "...") if secret else text
        return text


Location = Path | Url


def location_of(given: str | os.PathLike[str]) -> Location:
    # A Path keeps only one of a URL's two slashes.
    match = re.fullmatch(r"(https?):[/\\]+(.+)", os.fspath(given), re.IGNORECASE)
    return Url(f"{match[1].lower()}://{match[2]}") if match else Path(given)


def escape_file_name(name: str) -> str:
    """Return `name` as valid Unicode, with a backslash escape for each byte that is not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def fingerprint(location: Location) -> str:
    """Changes when the content does. Only a small file is read whole."""
    if isinstance(location, Url):
        return _remote_fingerprint(location)
    if not location.is_file():
        return "missing"
    status = location.stat()
    with location.open("rb") as file:
        if status.st_size <= WHOLLY_HASHED_BYTES:
            return hashlib.file_digest(file, "sha256").hexdigest()
        digest = hashlib.sha256(f"{status.st_size} {status.st_mtime_ns}".encode())
        for start in range(0, status.st_size, status.st_size // 16):
            file.seek(start)
            digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()


def _remote_fingerprint(url: Url) -> str:
    """Hash the validators, the size and the first bytes. Unfinished runs store this value."""
    import rasterio

    from gigaseg.core.libgdal import read_file_prefix, read_http_headers

    try:
        with rasterio.Env(**GDAL_HTTP_OPTIONS, **GDAL_URL_OPTIONS):
            content, file_size = read_file_prefix(url.gdal_name, SAMPLE_BYTES)
            headers = read_http_headers(url.gdal_name)
    except OSError as error:
        cause = url.redacted(str(error))
        raise GigasegError(f"{url} cannot be read ({cause}). Check the address.") from None
    content_range = f"bytes 0-{len(content) - 1}/{file_size}"
    validators = [headers.get("etag"), headers.get("last-modified"), content_range]
    return hashlib.sha256(str(validators).encode() + content).hexdigest()
