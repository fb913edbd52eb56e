"""Open a raster in GDAL only once all that it is read from is known to be here, and whole.

GDAL follows the names in a file to wherever they lead, and reads some missing data as zeros.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.dtypes import dtype_fwd, typename_rev
from rasterio.enums import ColorInterp, Interleaving
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader

from somrpm._runtime.files import check_length, read_text, reading
from somrpm._runtime.isolation import own_warning_filters
from somrpm._runtime.offline import offline
from somrpm.cube import Color, Georeference
from somrpm.errors import InputError

# Services, and catalogs whose members cannot be checked before GDAL opens them.
REFUSED_DRIVERS = frozenset({
    "DAAS", "DERIVED", "EEDA", "EEDAI", "GDALG", "GTI", "HTTP", "KMLSUPEROVERLAY", "MEM", "NGW",
    "OGCAPI", "PLMOSAIC", "PostGISRaster", "STACIT", "STACTA", "WCS", "WMS", "WMTS",
})  # fmt: skip
SERVICE = re.compile(
    rb"<(GDAL_WMTS|GDAL_WMS|WCS_GDAL|WM[ST]_\w*Capabilities|GDALTileIndexDataset|CachedSource)\b"
    rb'|"(stac_version|gdal_streamed_alg)"',
    re.IGNORECASE,
)
REMOTE = re.compile(
    r"\b(https?|ftps?|s3|gs|az|dap4|dods):/"
    r"|(?<![\w.])/vsi(curl|s3|gs|az|adls|oss|swift|hdfs|webhdfs)(_streaming)?[/?]",
    re.IGNORECASE,
)
FILE_IN_NAME = r'(?<=:")[^"]+|(?<=:)([A-Za-z]:(?=\\|/[^/]))?[^":]+'  # it may begin with a drive
SOURCE_KEYS = ("sourcefilename", "sourcedataset", "dempath")
OPTIONAL_KEYS = ("x_dataset", "y_dataset", "overview_file")
SIDECARS = (".ovr", ".OVR", ".msk", ".MSK")  # GDAL opens these with any driver
MRF_PARTS = (".idx", ".ppg", ".pjg", ".pjp", ".til", ".pzp", ".pzs", ".ptf", ".lrc", ".pq3")
STRICT = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "FALSE",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
    "GDAL_ONE_BIG_READ": "NO",  # which fills what a raw file lacks with zeros
    "GTIFF_IGNORE_READ_ERRORS": "NO",
    "VRT_SHARED_SOURCE": "NO",
}
GDAL_ERRORS = (RasterioError, CPLE_BaseError)


@cache
def _local_drivers() -> list[str]:
    with rasterio.Env() as env:
        return [name for name in env.drivers() if name not in REFUSED_DRIVERS | {"VRT"}]


@contextmanager
def using_gdal(path: Path, **options: str) -> Iterator[None]:
    with (
        reading(path, *GDAL_ERRORS),
        own_warning_filters(),
        rasterio.env.env_ctx_if_needed(),
        offline("rasterio", **STRICT | options),
    ):
        yield


def georeference(dataset: Any) -> Georeference | None:
    if dataset.transform.is_identity and (not dataset.crs or dataset.gcps[0] or dataset.rpcs):
        return None
    return Georeference(dataset.crs.to_wkt() if dataset.crs else None, tuple(dataset.transform)[:6])


def _start(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        return file.read(1 << 14)


def _is_vrt(path: Path) -> bool:
    return b"<VRTDataset" in _start(path)[:1024].partition(b"\0")[0]


def _not_local(path: Path, what: str) -> InputError:
    return InputError(
        f"{path} {what}, and somrpm reads only local files. "
        "Make a local copy of the raster with gdal_translate."
    )


def _refuse_service(path: Path) -> None:
    if SERVICE.search(_start(path).partition(b"\0")[0]):
        raise _not_local(path, "describes a web service or a catalogue of tiles")


def is_raster(path: Path) -> bool:
    """Tell whether one of GDAL's drivers takes the file, though it may then find it damaged."""
    if _is_vrt(path):
        return True
    _refuse_service(path)
    # Any table of numbers would pass for XYZ.
    drivers = [name for name in _local_drivers() if name != "XYZ" or path.suffix.lower() == ".xyz"]
    with using_gdal(path):
        try:
            DatasetReader(str(path.absolute()), driver=drivers).close()
        except GDAL_ERRORS as error:
            return "not recognized as" not in str(error)
    return True


def located(name: str, folder: Path, owner: Path) -> tuple[str, Path]:
    """Return GDAL's name from the root, and the file in it: a.nc in NETCDF:"a.nc":radiance."""
    if REMOTE.search(name):
        raise _not_local(owner, f"refers to {name[:100]}")
    if os.path.isfile(file := (folder / name).absolute()):  # noqa: PTH113  (a name may be too long)
        return str(file), file
    if view := re.fullmatch(r"vrt://([^?]*).*", name):
        return located(view[1], folder, owner)
    if packed := re.match(r"/vsi(?:zip|tar|gzip)/\{?([^}]*)", name):
        for file in (Path(packed[1]), *Path(packed[1]).parents):
            if file.is_file():
                return name, file.absolute()
    for part in re.finditer(FILE_IN_NAME, name):
        if (file := (folder / part[0]).absolute()).is_file():
            return f"{name[: part.start()]}{file}{name[part.end() :]}", file
    raise InputError(
        f"{owner} is read from {name[:200]}, which does not exist. "
        "Put it back, or correct its path."
    )


def _fields(element: ElementTree.Element) -> dict[str, str]:
    """Return attributes and children by lower-case name, since GDAL treats them all alike."""
    pairs = [*element.attrib.items(), *((child.tag, child.text or "") for child in element)]
    return {key.rpartition("}")[2].lower(): value.strip() for key, value in reversed(pairs)}


def _raw_bytes(band: dict[str, str], raster: dict[str, str]) -> int:
    """Return the length that the file of a VRT's raw band must have."""
    rows, cols = int(raster["rasterysize"]), int(raster["rasterxsize"])
    size = np.dtype(dtype_fwd[typename_rev[band.get("datatype", "Byte")]]).itemsize
    pixel = int(band.get("pixeloffset", size))
    line = int(band.get("lineoffset", pixel * cols))
    last = max(0, (rows - 1) * line) + max(0, (cols - 1) * pixel)
    return int(band.get("imageoffset", 0)) + last + size


def _check_whole(dataset: Any, file: Path) -> None:
    """Check the formats of which GDAL reads a missing end as zeros."""
    if not dataset.count or "complex_int16" in dataset.dtypes:
        return
    bands = [dataset.height * dataset.width * np.dtype(each).itemsize for each in dataset.dtypes]
    if dataset.driver == "ENVI" and not _start(file).startswith((b"\x1f\x8b", b"PK")):
        check_length(file, int(dataset.tags(ns="ENVI").get("header_offset", 0)) + sum(bands))
    if dataset.driver == "netCDF" and _start(file).startswith(b"CDF"):
        check_length(file, sum(bands))
    if dataset.driver == "PCIDSK":
        stated = 512 * int(_start(file)[16:32])
        structure = dataset.tags(1, "IMAGE_STRUCTURE")
        whole_blocks = "COMPRESSION" in structure or file.stat().st_size % 512 == 0
        if dataset.block_shapes[0][0] > 1 and whole_blocks:  # it counts room for more tiles
            stated -= (1 << 17) + stated // 50
        check_length(file, stated)
        channels = [Path(name) for name in dataset.files if re.search(r"\.\d{3}$", name)]
        for channel, size in zip(channels, bands, strict=False):
            check_length(channel, size)


@dataclass
class Contents:
    """The files that a raster is read from, and the largest block that any is decoded in."""

    files: dict[Path, None] = field(default_factory=dict)  # in order
    block: tuple[int, ...] = (1, 1, 1)  # bands, rows, cols
    _seen: set[str] = field(default_factory=set)

    def add(self, name: str, file: Path) -> None:
        key = str(file.resolve()) if name == str(file) else name
        if key in self._seen:
            return
        self._seen.add(key)
        self.files[file] = None
        for suffix in SIDECARS:
            if (sidecar := Path(f"{file}{suffix}")).is_file():
                self.add(str(sidecar), sidecar)
        if _is_vrt(file):
            self._add_vrt(file)
            return
        _refuse_service(file)
        with using_gdal(file), DatasetReader(name, driver=_local_drivers()) as dataset:
            if overviews := dataset.tags(ns="OVERVIEWS").get("OVERVIEW_FILE"):
                self._add_optional(overviews.removeprefix(":::BASE:::"), file)
            _check_whole(dataset, file)
            together = dataset.count if dataset.interleaving == Interleaving.pixel else 1
            for shape in dataset.block_shapes[:1]:
                self.block = tuple(map(max, self.block, (together, *shape), strict=True))
            others = dataset.files
            if dataset.driver == "MRF":  # which lists none of its parts
                others += [str(file.with_suffix(suffix)) for suffix in MRF_PARTS]
        for other in others:
            if REMOTE.search(other):
                raise _not_local(file, f"refers to {other[:100]}")
            if (part := Path(other)).is_file() and part not in self.files:
                _refuse_service(part)
                self.files[part] = None
                if _is_vrt(part):
                    self._add_vrt(part)

    def _add_optional(self, name: str, owner: Path) -> None:
        """Add a file that the pixels do not need. It may be missing, but not remote."""
        if REMOTE.search(name) or (owner.parent / name).is_file():
            self.add(*located(name, owner.parent, owner))

    def _add_vrt(self, vrt: Path) -> None:
        with reading(vrt, ElementTree.ParseError, KeyError, TypeError):
            root = ElementTree.fromstring(read_text(vrt).strip())
            for parent in root.iter():
                fields = _fields(parent)
                raw = fields.get("subclass", "").lower() == "vrtrawrasterband"
                if fields.get("pixelfunctionlanguage", "").lower() == "python":
                    raise InputError(
                        f"{vrt} computes its pixels with Python code, which somrpm does not run. "
                        "If you trust it, save its result with gdal_translate."
                    )
                for name, folder in _sources(parent, vrt, raw):
                    source, file = located(name, folder, vrt)
                    if raw:
                        check_length(file, _raw_bytes(fields, _fields(root)))
                        self.files[file] = None
                    else:
                        self.add(source, file)
                if fields.get("key", "").lower() in OPTIONAL_KEYS:
                    self._add_optional((parent.text or "").strip(), vrt)


def _sources(parent: ElementTree.Element, vrt: Path, raw: bool) -> Iterator[tuple[str, Path]]:
    """Yield each name of a file in an element of a VRT, with the folder that it starts from."""
    beside = (vrt.resolve() if vrt.is_symlink() else vrt).parent
    for key, name in parent.attrib.items():
        if key.lower() in SOURCE_KEYS:
            yield name, Path()
    arguments = {_fields(child).get("name", "").lower(): child.text for child in parent}
    for child in parent:
        own, name = _fields(child), (child.text or "").strip()
        is_argument = "dataset_filename" in own.get("name", "")
        if name and (is_argument or child.tag.rpartition("}")[2].lower() in SOURCE_KEYS):
            relative = own.get("relativetovrt") or arguments.get("relativetovrt") or str(int(raw))
            yield name, Path() if relative.lower() in ("0", "false") else beside


@contextmanager
def open_raster(path: Path, name: str | None = None) -> Iterator[Any]:
    """Open a file that `contents_of` has passed, or its subdataset `name`."""
    drivers = ["VRT"] if _is_vrt(path) else _local_drivers()
    with using_gdal(path), DatasetReader(name or str(path.absolute()), driver=drivers) as dataset:
        yield dataset


def contents_of(path: Path, name: str | None = None) -> Contents:
    contents = Contents()
    contents.add(name or str(path.absolute()), path.absolute())
    return contents


def files_of(path: Path, contents: Contents) -> tuple[Path, ...]:
    """List the files, beginning with `path` as the user wrote it."""
    return (path, *list(contents.files)[1:])


def classes(path: Path) -> tuple[dict[int, str], dict[int, Color]]:
    """Return the names (tags such as CLASS_3, as we write them) and colors of a raster's values."""
    contents_of(path)
    with open_raster(path) as dataset:
        if not dataset.count:
            return {}, {}
        tags = {key.removeprefix("CLASS_"): name for key, name in dataset.tags(1).items()}
        table = dataset.colormap(1) if dataset.colorinterp[0] == ColorInterp.palette else {}
    names = {int(key): name for key, name in tags.items() if key.isdecimal()}
    # TIFF pads its table with black to the size of the type.
    last = max([0, *names, *(value for value, color in table.items() if any(color[:3]))])
    return names, {value: color[:3] for value, color in table.items() if value <= last}
