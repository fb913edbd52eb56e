"""Which reader takes a file, and which header goes with which data file.

A file's content decides, wherever its format has a signature.
"""

import os
import re
import zipfile
from contextlib import closing, suppress
from pathlib import Path

from somrpm._runtime.files import damaged, reading
from somrpm.errors import InputError
from somrpm.io.readers.formats.products import is_product
from somrpm.io.readers.formats.vendors import find_format

STARTS = {
    "tiff": (b"II*\0", b"MM\0*", b"II+\0\x08\0", b"MM\0+\0\x08"),
    "npy": (b"\x93NUMPY",),
    "npz": (b"PK\3\4", b"PK\5\6"),
    "matlab": (b"MATLAB 5.0",),
    "bif6": (b"\0\0BIF6",),
    "png": (b"\x89PNG\r\n",),
    "cf": (b"CDF\1", b"CDF\2", b"CDF\5"),
    "gdal": (b"\0\0\0\x0cjP  ", b"EHFA_HEADER", b"PCIDSK  ", b"SQLite format 3"),
}
HDF5 = b"\x89HDF\r\n\x1a\n"
HDF5_PLACES = (0, 512, 1024, 2048, 4096, 8192)
CONVERT = "Convert it to GeoTIFF or ENVI with gdal_translate."
EXPORT = "Export it as a TIFF stack or .npy, with Fiji or nibabel."
UNPACK = "Unpack it, and name the file or folder that comes out."
NOT_READ = (  # how a file begins, the format, and the remedy
    (rb"\x0e\x03\x13\x01", "HDF4", CONVERT),
    (rb".{344}n[+i]1\0|.{4}n[+i]2\0", "NIfTI", EXPORT),
    (rb"\x5c\x01\0\0|\0\0\x01\x5c", "Analyze 7.5", EXPORT),
    (rb".{128}DICM", "DICOM", EXPORT),
    (rb"NRRD000", "NRRD", EXPORT),
    (rb"SIMPLE  =", "FITS", "Export it as .npy, with astropy."),
    (rb"PK\x03\x04", "zip", UNPACK),
    (rb".{257}ustar", "tar", UNPACK),
    (rb"\x1f\x8b\x08", "gzip", UNPACK),
    (rb"BZh\d1AY", "bzip2", UNPACK),
    (rb"\xfd7zXZ", "xz", UNPACK),
    (rb"7z\xbc\xaf", "7z", UNPACK),
    (rb"Rar!", "RAR", UNPACK),
)
# These are never raw pixels, even if an ENVI header of the same name lies beside them.
GDAL_SUFFIXES = (".vrt", ".j2k", ".jpg", ".jpeg", ".lbl", ".xml", ".ers", ".ntf", ".bmp", ".gif")
ESRI_HEADER = re.compile(rb"^\s*(NROWS\s+|ROWS:\s*)\d", re.IGNORECASE | re.MULTILINE)
URL = re.compile(r"[a-z][a-z\d+]+:/|/vsi\w+[/?]", re.IGNORECASE)
ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
SIGNED_SUFFIXES = (".tif", ".tiff", ".npy", ".npz", ".h5", ".hdf5", ".bif6", ".png")


def _start(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        return file.read(HDF5_PLACES[-1] + len(HDF5))


def is_gzip(path: Path) -> bool:
    return _start(path).startswith(b"\x1f\x8b\x08")


def is_text(path: Path) -> bool:
    return min(_start(path), default=0) >= ord("\t")


def is_binary(path: Path) -> bool:
    """Tell whether a file has zeros side by side, unlike UTF-16 text or text padded at its end."""
    return b"\0\0" in _start(path).rstrip(b"\0")


def signature(path: Path) -> str | None:
    start = _start(path)
    if any(start.startswith(HDF5, place) for place in HDF5_PLACES):
        return "hdf5"
    if start[124:128] in (b"\0\1IM", b"\1\0MI") and b"MAT" in start[:116]:
        return "matlab"
    return next((name for name, starts in STARTS.items() if start.startswith(starts)), None)


def format_of(path: Path) -> str:
    """Name the reader of `path`. Raw pixels have no signature, so ENVI comes last."""
    with reading(path):
        if path.exists() and is_product(path):
            return "products"
        if path.exists() and find_format(path):
            return "vendor"
        if any((path / name).is_file() for name in ZARR_MARKS):
            return "cf"
        if path.is_dir():
            raise InputError(
                f"{path} is a folder, and holds no known product and no set of band files. "
                "Name the file or folder in it to read."
            )
        if not path.exists() and URL.match(str(path)):
            raise InputError(f"{path} is not a local file. Download or unpack it first.")
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        if not path.is_file():
            raise InputError(f"{path} is a pipe or a device. Save it as a file first.")
    suffix = path.suffix.lower()
    if suffix in (".imzml", ".ibd"):
        return "imzml"
    if suffix in (".shp", ".geojson") or (
        suffix == ".gpkg" and package_contents(path) == {"shapes"}
    ):
        raise InputError(
            f"{path} holds shapes, not pixels. Name a cube, and give this as a mask or as labels."
        )
    found = signature(path)
    if found == "npz" and suffix != ".npz" and not zipped(path, ".npy", *ZARR_MARKS):
        if len(zipped(path, ".bif6")) == 1:
            return "bif6"
        refuse_unread(path)
    if found:
        return found
    if suffix == ".mat" and header_beside(path) is None:  # version 4 has no signature
        return "matlab"
    if suffix in SIGNED_SUFFIXES:
        refuse_unread(path)
        raise damaged(path, f"it does not begin as a {suffix} file does")
    header = path if suffix == ".hdr" else header_beside(path)
    if header and suffix not in GDAL_SUFFIXES:
        refuse_unread(header)
        return "gdal" if ESRI_HEADER.search(_start(header)) else "envi"
    from somrpm.io.readers.gdal_files import is_raster

    if is_raster(path):
        return "gdal"
    refuse_unread(path)
    return "envi"


def package_contents(path: Path) -> set[str]:
    """Tell whether a GeoPackage holds "shapes" and "rasters". A damaged one holds neither."""
    import sqlite3
    from urllib.parse import quote

    kinds = {"features": "shapes", "tiles": "rasters", "2d-gridded-coverage": "rasters"}
    # SQLite refuses the usual URI of a file on a Windows share, since that names a host.
    address = f"file:{quote(bytes(path.absolute()), safe='')}?mode=ro&immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        stated = database.execute("SELECT data_type FROM gpkg_contents")
        return {kinds[kind] for (kind,) in stated if kind in kinds}
    return set()


def zipped(path: Path, *endings: str) -> list[str]:
    """List the members of a zip archive that end so, without those that macOS adds."""
    with suppress(zipfile.BadZipFile), reading(path), zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        return [name for name in names if name.lower().endswith(endings)]
    return []


def refuse_unread(path: Path) -> None:
    """Name the format, if it is a known one that is not read."""
    start = _start(path)
    for mark, name, remedy in NOT_READ:
        if re.match(mark, start, re.DOTALL):
            raise InputError(f"{path} is in {name} format, which somrpm does not read. {remedy}")


def raster_of(path: Path) -> Path:
    """Return the file for GDAL, which opens ESRI's rasters by the data file and not the header."""
    if path.suffix.lower() != ".hdr":
        return path
    if (data := data_beside(path, None)) is None:
        raise InputError(
            f"found no data file beside the header {path}. Name the data file instead."
        )
    return data


DATA_SUFFIXES = ("", ".img", ".raw", ".dat", ".bil", ".bip", ".bsq", ".bin", ".cube", ".flt")


def named_like(folder: Path, stem: str) -> list[tuple[str, Path]]:
    """List the files whose names go on from `stem`, each after the rest of its name in lower case.

    Case counts only where it tells files apart.
    """
    with reading(folder):
        names = os.listdir(folder)  # noqa: PTH208  (a Path for each of thousands is slow)
    start = stem.lower()
    paths = sorted(folder / name for name in names if name.lower().startswith(start))
    found = [(path.name[len(stem) :].lower(), path) for path in paths if path.is_file()]
    found = [(rest, path) for rest, path in found if rest[:1] in ("", ".")]
    exact = {rest for rest, path in found if path.name.startswith(stem)}
    return [(rest, path) for rest, path in found if rest not in exact or path.name.startswith(stem)]


def header_beside(data: Path) -> Path | None:
    stems = [data.name, data.stem]
    if data.suffix.lower() == ".gz":
        stems.append(Path(data.stem).stem)
    for stem in stems:
        for rest, path in named_like(data.parent, stem):
            if rest == ".hdr":
                return path
    return None


def data_beside(header: Path, size: int | None, is_tiff: bool = False) -> Path | None:
    """Find the header's data: by name, by `size` in bytes, and by having no other header."""
    files = dict(named_like(header.parent, header.stem))
    tiffs = [path for path in files.values() if path.suffix.lower() in (".tif", ".tiff")]
    raw = {
        rest: path for rest, path in files.items() if not (path in tiffs or rest.endswith(".hdr"))
    }
    usual = [path for rest, path in raw.items() if rest.removesuffix(".gz") in DATA_SUFFIXES]
    fitting = [path for path in raw.values() if path.stat().st_size == size]
    free = [path for rest, path in raw.items() if not rest or rest + ".hdr" not in files]
    for group in (  # the likeliest first
        tiffs if is_tiff else [],
        [raw[""]] if "" in raw else [],
        [path for path in free if path in fitting and path in usual],
        [path for path in free if path in fitting],
        [path for path in free if path in usual],
        fitting,
        usual,
        tiffs,
    ):
        if len(group) > 1:
            listed = " or ".join(path.name for path in group)
            raise InputError(f"{header} may describe {listed}. Name the data file instead.")
        if group:
            return group[0]
    return None
