"""Shapes in a GeoPackage, a shapefile or GeoJSON, read by pyogrio.

GDAL picks a driver by a file's content, and some drivers follow addresses. So it sees only files
that we have checked, under plain names in a temporary folder.
"""

import json
import re
import shutil
import sys
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from somrpm._runtime.files import (
    check_expansion,
    check_length,
    damaged,
    read_text,
    reading,
    writing,
)
from somrpm._runtime.isolation import own_warning_filters
from somrpm._runtime.offline import offline
from somrpm._typing import Array
from somrpm.errors import InputError
from somrpm.io.readers.formats import named_like, package_contents

SHAPEFILE_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg")
ZIP_SUFFIXES = (".zip", ".shz")
STARTS = {".shp": b"\0\0\x27\x0a", ".gpkg": b"SQLite format 3\0"}
HEADER_BYTES = 100  # of a .shp and a .shx
LONGEST_EMPTY_RECORD = 76  # bytes: a type, a box, two counts, and the ranges of z and m
WITH_LAYER = re.compile(r"(.*\.(?:gpkg|zip|shz))(?::|\|layername=)(.+)", re.IGNORECASE)
NO_SYSTEM = re.compile(r'\w+\["Undefined', re.IGNORECASE)  # how a GeoPackage says that it has none


@dataclass(frozen=True)
class Shapes:
    """The features that have a geometry, in the file's order."""

    path: Path
    files: tuple[Path, ...]
    geometries: Array  # of shapely, in two dimensions
    fields: dict[str, Array]  # a value for each geometry
    crs: str | None  # a code or WKT, as the file names it


def split_layer(path: Path) -> tuple[Path, str | None]:
    """Split `fields.gpkg:roads`, or `fields.gpkg|layername=roads` as QGIS writes it."""
    match = WITH_LAYER.fullmatch(str(path))
    return (Path(match[1]), match[2]) if match else (path, None)


def holds_shapes(path: Path) -> bool:
    file, _ = split_layer(path)
    suffix = file.suffix.lower()
    if suffix in ZIP_SUFFIXES:
        with reading(file, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            return bool(_zipped_shapefiles(archive))
    if suffix == ".gpkg":
        return package_contents(file) != {"rasters"}
    return suffix in (".geojson", ".json", *SHAPEFILE_PARTS)


def read_shapes(path: Path) -> Shapes:
    """Read one layer. It may have no features."""
    file, layer = split_layer(path)
    suffix = file.suffix.lower()
    with writing(Path("TMPDIR")), TemporaryDirectory(prefix="somrpm-") as name:
        folder = Path(name)
        if suffix in ZIP_SUFFIXES:
            _unzip_shapefile(file, layer, folder)
            return _read_shapefile(path, (file,), folder)
        if suffix in SHAPEFILE_PARTS:
            found = dict(named_like(file.parent, file.stem))
            parts = {part: found[part] for part in SHAPEFILE_PARTS if part in found}
            if suffix not in parts:
                raise InputError(f"{path} does not exist. Check the path.")
            for part, source in parts.items():
                _stage(source, folder / f"shapes{part}")
            return _read_shapefile(path, tuple(parts.values()), folder)
        if suffix == ".gpkg":
            return _read_package(path, file, layer, folder)
        return _read_geojson(path, folder)


def _stage(source: Path, staged: Path) -> None:
    if sys.platform == "win32":  # where only an administrator may make a link
        check_length(source, 0)  # so that a missing file is not blamed on TMPDIR
        shutil.copyfile(source, staged)
    else:
        staged.symlink_to(source.absolute())


def _chosen_layer(file: Path, names: list[str], wanted: str | None) -> str:
    if not names:
        raise InputError(f"{file} has no layer of shapes. Save one in it, or name another file.")
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    problem = "several layers" if wanted is None else f"no layer '{wanted}'"
    raise InputError(
        f"{file} has {problem}. Name one after a colon, as in {file.name}:{names[0]}. "
        f"It has {', '.join(names)}."
    )


def _zipped_shapefiles(archive: zipfile.ZipFile) -> list[str]:
    """List them without their suffixes, and without the ._ twins that macOS adds."""
    paths = map(PurePosixPath, archive.namelist())
    return [
        str(path)[:-4] for path in paths if path.suffix.lower() == ".shp" and path.name[:2] != "._"
    ]


def _unzip_shapefile(file: Path, layer: str | None, folder: Path) -> None:
    with reading(file, zipfile.BadZipFile, RuntimeError), zipfile.ZipFile(file) as archive:
        stem = _chosen_layer(file, _zipped_shapefiles(archive), layer)
        for member in archive.infolist():
            part = member.filename[-4:].lower()
            if member.filename[:-4] == stem and part in SHAPEFILE_PARTS:
                check_expansion(file, (member.file_size,), np.dtype("u1"))
                with archive.open(member) as source, (folder / f"shapes{part}").open("wb") as copy:
                    shutil.copyfileobj(source, copy)


def _read_shapefile(path: Path, files: tuple[Path, ...], folder: Path) -> Shapes:
    staged = folder / "shapes.shp"
    for part in (".shp", ".shx"):
        if not staged.with_suffix(part).exists():
            raise InputError(f"{path} lacks its {part} file. Keep a shapefile's parts together.")
    head = _checked_start(path, staged)
    # GDAL gives the features beyond the end of a short file no geometry, and no error.
    if staged.stat().st_size < 2 * int.from_bytes(head[24:28]):
        raise damaged(path, "it is shorter than its header says")
    return _read_layer(path, files, staged)


def _check_blank_records(path: Path, staged: Path, ids: Array) -> None:
    """Refuse a shapefile with a damaged record.

    GDAL gives a record that it cannot read no geometry, as it does one that has none.
    """
    with reading(path), staged.open("rb") as file:
        kinds = (bytes(4), file.read(HEADER_BYTES)[32:36])
        index = np.fromfile(staged.with_suffix(".shx"), ">u4", offset=HEADER_BYTES)
        for number in ids.tolist():
            offset, length = (2 * int(words) for words in index[2 * number : 2 * number + 2])
            file.seek(offset)
            head = file.read(12)
            fits = 2 * int.from_bytes(head[4:8]) == length <= LONGEST_EMPTY_RECORD
            if length and not (fits and head[8:] in kinds):
                raise damaged(path, f"shape {number + 1} cannot be read")


def _read_package(path: Path, file: Path, layer: str | None, folder: Path) -> Shapes:
    staged = folder / "shapes.gpkg"
    edits = Path(f"{file.resolve()}-wal")  # QGIS keeps saved edits here until it closes the file
    files = (file, edits) if edits.is_file() and edits.stat().st_size else (file,)
    for source, ending in zip(files, ("", "-wal"), strict=False):
        _stage(source, Path(f"{staged}{ending}"))
    _checked_start(file, staged)
    with _gdal(path, staged) as pyogrio:
        names = [name for name, geometry in pyogrio.list_layers(staged) if geometry]
    return _read_layer(path, files, staged, _chosen_layer(file, names, layer))


def _checked_start(path: Path, staged: Path) -> bytes:
    with reading(path), staged.open("rb") as file:
        head = file.read(HEADER_BYTES)
    if not head.startswith(STARTS[staged.suffix]):
        raise damaged(path, f"it does not begin as a {staged.suffix} file does")
    return head


def _read_geojson(path: Path, folder: Path) -> Shapes:
    """Give GDAL the features alone.

    It would fetch a `crs` that is a link, and take an unknown one, or none, for WGS 84.
    """
    try:
        document = json.loads(read_text(path))
        crs = _crs_name(document.get("crs"))
        entries = document["features"] if document["type"] == "FeatureCollection" else [document]
        features = [
            entry if entry["type"] == "Feature" else {"geometry": entry} for entry in entries
        ]
        drawn = [
            {"type": "Feature", "geometry": shape, "properties": feature.get("properties")}
            for feature in features
            if (shape := _bare(feature["geometry"]))
        ]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} is not GeoJSON ({cause}). Export it as a GeoPackage, a shapefile or GeoJSON."
        ) from error
    staged = folder / "shapes.geojson"
    staged.write_text(json.dumps({"type": "FeatureCollection", "features": drawn}))
    shapes = _read_layer(path, (path,), f"GeoJSON:{staged}")
    if len(shapes.geometries) < len(drawn):  # GDAL leaves out what it cannot read
        raise InputError(
            f"{path} is not GeoJSON (a shape has too few points, or one that is not two numbers). "
            "Export it again."
        )
    return replace(shapes, crs=crs)


def _bare(geometry: dict[str, Any] | None) -> dict[str, Any] | None:
    """Keep only the type and the points. An empty geometry becomes None."""
    if geometry is None:
        return None
    if geometry["type"] == "GeometryCollection":
        key, content = "geometries", list(filter(None, map(_bare, geometry["geometries"])))
    else:
        key, content = "coordinates", [part for part in geometry["coordinates"] or () if part != []]
    return {"type": geometry["type"], key: content} if content else None


def _crs_name(member: Any) -> str | None:
    if member is None or isinstance(member, str):
        return member
    named = member["properties"]
    if "code" in named:
        return f"EPSG:{named['code']}"
    return str(named["href"] if "href" in named else named["name"])


@contextmanager
def _gdal(path: Path, staged: Path | str) -> Iterator[Any]:
    """Yield pyogrio, and word its errors for the file that the user named."""
    with own_warning_filters():
        import pyogrio
        from pyogrio.errors import DataLayerError, DataSourceError

        warnings.filterwarnings("ignore", module=f"pyogrio|{__name__}")  # open rings, M values
        try:
            with offline("pyogrio"):
                yield pyogrio
        except (DataSourceError, DataLayerError, ValueError) as error:
            raise damaged(path, str(error).replace(str(staged), path.name)) from error


def _read_layer(
    path: Path, files: tuple[Path, ...], staged: Path | str, layer: str | None = None
) -> Shapes:
    import shapely

    with _gdal(path, staged) as pyogrio, np.errstate(invalid="ignore"):
        about, ids, stored, columns = pyogrio.raw.read(
            staged, layer=layer, force_2d=True, datetime_as_string=True, return_fids=True
        )
        geometries = shapely.from_wkb(stored, on_invalid="fix")
    if Path(staged).suffix == ".shp":
        _check_blank_records(path, Path(staged), ids[shapely.is_missing(geometries)])
    if not np.isfinite(shapely.get_coordinates(geometries)).all():
        raise damaged(path, "a point is not two numbers")
    drawn = shapely.get_num_coordinates(geometries) > 0
    fields = {name: column[drawn] for name, column in zip(about["fields"], columns, strict=True)}
    crs = None if NO_SYSTEM.match(about["crs"] or "") else about["crs"]
    return Shapes(path, files, geometries[drawn], fields, crs)
