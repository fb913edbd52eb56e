"""Keep GDAL off the network while it reads a user's file, and leave it as it was afterwards.

rasterio and pyogrio each bring a GDAL of their own. Neither wraps the hook for HTTP requests, and
both set options for the whole process, so GDAL's C functions are called directly.
"""

import ctypes
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Literal

from somrpm._runtime.isolation import shared_setting

Binding = Literal["rasterio", "pyogrio"]

EXTENSIONS = {"rasterio": "rasterio._base", "pyogrio": "pyogrio._ogr"}
GDAL_DLL = re.compile(r"(lib)?gdal(\d*|-\w+)\.dll", re.IGNORECASE)
NO_PROXY = "offline://somrpm"  # curl rejects the scheme before it looks up or connects to anything
OPTIONS = {
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_HTTP_PROXY": NO_PROXY,
    "GDAL_HTTPS_PROXY": NO_PROXY,
    "GDAL_HTTP_MAX_RETRY": "0",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    # GDAL's own threads would not see these options.
    "GDAL_NUM_THREADS": "1",
    "VRT_NUM_THREADS": "1",
}
FETCH = ctypes.CFUNCTYPE(c_void_p, *[c_void_p] * 7)
RESULT_BYTES = 256  # more than a CPLHTTPResult, whose first field is its status


def _file_with_symbols(binding: Binding) -> str | None:
    """Return the file that has the symbols of this binding's GDAL.

    An extension module gives the symbols of the GDAL that it is linked to, but not on Windows.
    There, a wheel keeps its GDAL in a folder of its own, and conda has one for all packages.
    """
    extension = import_module(EXTENSIONS[binding])
    if sys.platform != "win32":
        return extension.__file__
    from ctypes.util import dllist

    loaded = [file for file in map(Path, dllist()) if GDAL_DLL.fullmatch(file.name)]
    own = [file for file in loaded if file.parent.name == f"{binding}.libs"]
    return str((own or [file for file in loaded if file.parent.suffix != ".libs"])[0])


@cache
def _library(binding: Binding) -> ctypes.CDLL:
    gdal = ctypes.CDLL(_file_with_symbols(binding))
    gdal.CPLGetThreadLocalConfigOption.restype = c_char_p
    gdal.VSICalloc.argtypes, gdal.VSICalloc.restype = (c_size_t, c_size_t), c_void_p
    return gdal


def _failed_request(gdal: ctypes.CDLL, *request: object) -> int:
    result: int = gdal.VSICalloc(1, RESULT_BYTES)
    c_int.from_address(result).value = 1
    return result


@cache
def _without_remote_grids(binding: Binding) -> Callable[[], AbstractContextManager[None]]:
    """Return a setting that keeps PROJ off the network.

    PROJ has only one switch for the whole process. It is off unless the user turned it on.
    """
    gdal = _library(binding)

    @contextmanager
    def switched_off() -> Iterator[None]:
        with ExitStack() as undo:
            if gdal.OSRGetPROJEnableNetwork():
                gdal.OSRSetPROJEnableNetwork(0)
                undo.callback(gdal.OSRSetPROJEnableNetwork, 1)
            yield

    return shared_setting(switched_off)


@contextmanager
def offline(binding: Binding = "rasterio", **options: str) -> Iterator[None]:
    """Make every request of GDAL's on this thread fail, and set more `options` for this thread."""
    gdal = _library(binding)
    refuse = FETCH(partial(_failed_request, gdal))
    with _without_remote_grids(binding)(), ExitStack() as undo:
        for name, value in (options | OPTIONS).items():
            key = name.encode()
            before = gdal.CPLGetThreadLocalConfigOption(key, None)
            undo.callback(gdal.CPLSetThreadLocalConfigOption, key, before)
            gdal.CPLSetThreadLocalConfigOption(key, value.encode())
        gdal.CPLHTTPPushFetchCallback(refuse, None)
        undo.callback(gdal.CPLHTTPPopFetchCallback)
        yield
