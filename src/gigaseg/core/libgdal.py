"""The few functions of GDAL's C API that rasterio does not expose, called through ctypes."""

import ctypes
import ctypes.util
import os
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import rasterio

from gigaseg.core.errors import GigasegError

_GDAL_OF_RASTER = 0x02
_StringList = POINTER(c_char_p)
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "CPLErrorReset": (None, []),
    "CPLGetConfigOption": (c_char_p, [c_char_p, c_char_p]),
    "CPLGetLastErrorMsg": (c_char_p, []),
    "CSLDestroy": (None, [_StringList]),
    "GDALClose": (None, [c_void_p]),
    "GDALGetFileList": (_StringList, [c_void_p]),
    "GDALOpenEx": (c_void_p, [c_char_p, c_uint, c_void_p, c_void_p, c_void_p]),
    "VSIFCloseL": (c_int, [c_void_p]),
    "VSIFOpenExL": (c_void_p, [c_char_p, c_char_p, c_int]),
    "VSIFReadL": (c_size_t, [c_void_p, c_size_t, c_size_t, c_void_p]),
    "VSIFSeekL": (c_int, [c_void_p, c_uint64, c_int]),
    "VSIFTellL": (c_uint64, [c_void_p]),
    "VSIGetFileMetadata": (_StringList, [c_char_p, c_char_p, c_void_p]),
    "VSIGetLastErrorMsg": (c_char_p, []),
}


class FilePrefix(NamedTuple):
    content: bytes
    file_size: int


def read_file_prefix(name: str, byte_count: int) -> FilePrefix:
    """Read up to `byte_count` bytes from the start of a file in GDAL's virtual file system."""
    gdal = _load_library()
    gdal.CPLErrorReset()
    if not (handle := gdal.VSIFOpenExL(name.encode(), b"rb", True)):
        raise _create_error(gdal, "the file could not be opened")
    try:
        buffer = ctypes.create_string_buffer(byte_count)
        read_count = gdal.VSIFReadL(buffer, 1, byte_count, handle)
        gdal.VSIFSeekL(handle, 0, os.SEEK_END)
        file_size = gdal.VSIFTellL(handle)
        if read_count < min(byte_count, file_size):
            raise _create_error(gdal, "the response was truncated")
        return FilePrefix(buffer.raw[:read_count], file_size)
    finally:
        gdal.VSIFCloseL(handle)


def read_http_headers(name: str) -> dict[str, str]:
    """Return the response headers of a /vsicurl/ file, keyed by lowercase name."""
    gdal = _load_library()
    gdal.CPLErrorReset()
    lines = _consume_string_list(gdal.VSIGetFileMetadata(name.encode(), b"HEADERS", None))
    if not lines:
        raise _create_error(gdal, "the request for its headers failed")
    pairs = (line.decode("latin-1").partition("=") for line in lines)
    return {key.lower(): value for key, _, value in pairs}


def list_dataset_files(name: str) -> list[str]:
    """Return `DatasetReader.files`, including the names that are not valid UTF-8."""
    gdal = _load_library()
    if not (handle := gdal.GDALOpenEx(os.fsencode(name), _GDAL_OF_RASTER, None, None, None)):
        return []
    try:
        return [*map(os.fsdecode, _consume_string_list(gdal.GDALGetFileList(handle)))]
    finally:
        gdal.GDALClose(handle)


@cache
def _load_library() -> ctypes.CDLL:
    """Find rasterio's GDAL. pyogrio's wheel bundles another, which ignores `rasterio.Env`."""
    with rasterio.Env(GIGASEG_LIBRARY_PROBE=True):
        for path in ctypes.util.dllist():
            if Path(path).name.lower().startswith(("gdal", "libgdal")):
                library = ctypes.CDLL(path)
                if not all(hasattr(library, name) for name in _SIGNATURES):
                    continue
                for name, (result_type, argument_types) in _SIGNATURES.items():
                    getattr(library, name).restype = result_type
                    getattr(library, name).argtypes = argument_types
                if library.CPLGetConfigOption(b"GIGASEG_LIBRARY_PROBE", None):
                    return library
    raise GigasegError("rasterio's GDAL is not among the loaded libraries. Reinstall rasterio.")


def _consume_string_list(strings: Any) -> list[bytes]:
    """Copy a NULL-terminated list of C strings, and free it."""
    if not strings:
        return []
    try:
        return [*takewhile(lambda string: string is not None, strings)]
    finally:
        _load_library().CSLDestroy(strings)


def _create_error(gdal: ctypes.CDLL, default_message: str) -> OSError:
    message = gdal.CPLGetLastErrorMsg() or gdal.VSIGetLastErrorMsg()
    return OSError(message.decode(errors="replace") or default_message)
