"""Open the product that a file or folder stands for, and join those that come as several files."""

import logging
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from rasterio.env import env_ctx_if_needed

from somrpm._runtime.files import read_text, reading
from somrpm._typing import Array
from somrpm.config.schema import InputConfig
from somrpm.cube import Cube, SpectralAxis
from somrpm.errors import InputError
from somrpm.io.readers.envi import read_envi
from somrpm.io.readers.formats import signature
from somrpm.io.readers.formats.products import (
    ENMAP,
    SENTINEL_2,
    Container,
    FileSet,
    ProductFiles,
    container_of,
    containers_in,
    is_band_file,
    scenes_in,
    scenes_of,
)
from somrpm.io.readers.products.joining import aligned, joined, onto_grid_of, read_once
from somrpm.io.readers.rasters import gdal, tiff
from somrpm.io.readers.request import Request, finished

log = logging.getLogger(__name__)

MOST_LISTED = 4
FEW_BANDS = 16
# What follows the name in NAME = 1, "NAME": "1" and <NAME unit="none">1.
STATED_NUMBER = r'(?: unit="\w*")?["\s=:>]+([-+]?\d[\d.]*(?:[eE][-+]?\d+)?)'
ENMAP_BANDS = "specific/bandCharacterisation/bandID"
ENMAP_COLUMNS = ("wavelengthCenterOfBand", "FWHMOfBand", "GainOfBand", "OffsetOfBand")


def _raster(path: Path, request: Request) -> Cube:
    request = Request(path, InputConfig(), request.scratch)
    if path.suffix.lower() in (".bsq", ".bil", ".bip", ".hdr"):
        return finished(read_envi(request, tiff.read_alone), request)
    return finished((tiff if signature(path) == "tiff" else gdal).read(request), request)


def _is_unscaled(cube: Cube) -> bool:
    """Tell whether the product's scale still applies. Whoever made floats has applied it."""
    return cube.dtype.kind in "iu"


def _enmap(scene: ProductFiles, request: Request) -> Cube:
    detectors = sorted(scene.images, reverse=True) if "" not in scene.images else [""]
    parts = [_raster(scene.images[detector], request) for detector in detectors]
    if scene.metadata:
        parts = _with_enmap_bands(dict(zip(detectors, parts, strict=True)), scene.metadata[0])
    elif parts[0].axis is None and request.config.wavelengths is None:
        log.warning("%s: put its METADATA.XML beside it, for wavelengths and gains", request.path)
    if "" not in scene.images:
        parts = [_unmirrored(part) for part in parts]
    # In L1B, the SWIR detector sees the ground some 20 lines apart from the VNIR one.
    return joined([parts[0], aligned(parts[1], parts[0])]) if len(parts) > 1 else parts[0]


def _unmirrored(cube: Cube) -> Cube:
    """Make the rows run south.

    Some L1B images say that their rows run north, which would show the ground mirrored.
    """
    if (place := cube.georeference) is None:
        return cube
    a, b, c, d, e, f = place.transform
    if a <= 0 or e <= 0:
        return cube
    return replace(cube, georeference=replace(place, transform=(a, b, c, d, -e, f)))


def _with_enmap_bands(parts: dict[str, Cube], path: Path) -> list[Cube]:
    with reading(path, ElementTree.ParseError):
        root = ElementTree.parse(path)
        table = np.array(
            [
                [float(band.findtext(column, "")) for column in ENMAP_COLUMNS]
                for band in root.iterfind(ENMAP_BANDS)
            ]
        )
        background = root.findtext("specific/backgroundValue")
        nodata = float(background) if background else None
    bands = sum(part.bands for part in parts.values())
    lone_detector = len(parts) == 1 and "" not in parts
    if bands > len(table) or (bands < len(table) and not lone_detector):
        raise InputError(
            f"{path} describes {len(table)} bands, but the image beside it has {bands}. "
            "If the image was changed, give it a name without SPECTRAL_IMAGE."
        )
    described = []
    for detector, part in parts.items():
        own = table[-part.bands :] if detector == "SWIR" else table[: part.bands]
        centers, widths, gain, offset = own.T.copy()
        if _is_unscaled(part):
            part = replace(part, gain=gain, offset=offset)
        axis, fill = SpectralAxis(centers, "nm", widths), part.nodata
        described.append(replace(part, axis=axis, nodata=nodata if fill is None else fill))
    return described


def _scaled(cube: Cube, row: FileSet, band: str, metadata: str) -> Cube:
    def number(name: str) -> float:
        """Take the first, as Landsat's metadata gives level 2 before level 1."""
        name = name.format(band, index=list(row.bands).index(band))
        if (found := re.search(name + STATED_NUMBER, metadata)) is None:
            raise KeyError(name)
        return float(found[1])

    if not _is_unscaled(cube):
        return cube
    cube = replace(cube, nodata=0 if cube.nodata is None else cube.nodata)
    for named, scale in row.scales if cube.gain is None else ():
        with suppress(KeyError, ValueError, ZeroDivisionError):
            if re.search(named, cube.path.name, re.IGNORECASE):
                gain, offset = scale(number)
                return replace(cube, gain=np.array([gain]), offset=np.array([offset]))
    return cube


def _without_zeros(cube: Cube) -> Cube:
    """Mask the pixels of a band that are 0.

    0 is fill even in one band alone, as the bands do not all end at the same pixel.
    """

    def read_mask(start: int, stop: int) -> Array:
        filled: Array = cube.read(start, stop)[..., 0] != 0
        return filled if cube.read_mask is None else filled & cube.read_mask(start, stop)

    return replace(cube, read_mask=read_mask)


def _band(scene: ProductFiles, band: str, request: Request, metadata: str) -> Cube:
    cube, row = _raster(scene.images[band], request), scene.row
    if cube.bands * cube.depth > 1:
        raise InputError(
            f"{request.path} is no product: {cube.path.name} has more than one band. "
            "Name the file to read."
        )
    cube = replace(cube, band_names=(f"B{band}",))
    if row is None:
        return replace(cube, axis=None)
    if cube.dtype.kind == "u" and request.config.nodata is None and band not in row.bad_bands:
        cube = _without_zeros(cube)
    center, width = np.array(row.bands[band], float)[:, None]
    return replace(
        _scaled(cube, row, band, metadata),
        axis=SpectralAxis(center, "nm", width),
        bad_bands=(0,) if band in row.bad_bands else (),
    )


def _pixel_area(cube: Cube) -> float:
    if cube.georeference is None:
        return 1 / cube.pixels
    a, b, _, d, e, _ = cube.georeference.transform
    return abs(a * e - b * d)


def _stacked(scene: ProductFiles, request: Request) -> Cube:
    """Stack band files on the grid of the finest."""
    row, path = scene.row, request.path
    known = row.bands if row else sorted(scene.images, key=lambda band: int(band.rstrip("A")))
    metadata = read_text(scene.metadata[0]) if scene.metadata else ""
    with env_ctx_if_needed():  # once, and not three times for each file
        parts = [_band(scene, band, request, metadata) for band in known if band in scene.images]
    if len(parts) < 2:
        raise InputError(f"{path} lacks the files of its reflective bands. Put them in the folder.")
    if row is None:
        log.warning("%s: stacking %d band files of a sensor that is not known", path, len(parts))
    elif not metadata and (row is SENTINEL_2 or parts[0].gain is None):
        log.warning(
            "%s: taken for %s by its file names; put its metadata file beside them, or its scale "
            "and offset may be wrong",
            path,
            row.name,
        )
    finest = min(parts, key=_pixel_area)
    cube = joined([onto_grid_of(part, finest) for part in parts])
    return read_once(cube, request.scratch) if len(parts) > FEW_BANDS else cube


def check_band_file(cube: Cube) -> None:
    """Refuse one band of a scene as a cube: its picture would show nothing but brightness."""
    path = cube.path
    if not is_band_file(path):
        return
    with reading(path.parent):
        scenes = scenes_in(path.parent)
    own = [scene for scene in scenes if path in scene.members] or scenes
    if own and (own[0].row or cube.georeference):
        whole = path.absolute().parent
        if len(scenes) > 1 and own[0].metadata:
            whole = own[0].metadata[0]
        raise InputError(f"{path} is only one band of a scene. Name {whole} to read them all.")
    if cube.georeference:
        log.warning("%s seems to be only one band of a scene, and is read as it is", path)


def _products(path: Path) -> tuple[list[ProductFiles], dict[Path, Container]]:
    with reading(path):
        if path.is_dir():
            return scenes_in(path), containers_in(path)
        if row := container_of(path):
            return [], {path: row}
        return scenes_of(path), {}


def read(request: Request) -> Cube:
    path = request.path
    scenes, containers = _products(path)
    names = [(*scene.metadata, *scene.members)[0].name for scene in scenes]
    names += [file.name for file in containers]
    if not names:
        raise InputError(f"{path} describes images that are not beside it. Put them there.")
    if len(names) > 1:
        listed = ", ".join(names[:MOST_LISTED]) + ", ..." * (len(names) > MOST_LISTED)
        raise InputError(
            f"{path} holds {len(names)} products ({listed}). Name one by its file or its metadata "
            "file, or give each a folder of its own."
        )
    if containers:
        from somrpm.io.readers.products.containers import read_container

        file, row = containers.popitem()
        return replace(read_container(replace(request, path=file), row), path=path)
    (scene,) = scenes
    kind = scene.row.name if scene.row else "stacked band"
    request.refuse_array_settings(kind)
    cube = (_enmap if scene.row is ENMAP else _stacked)(scene, request)
    # GDAL lists Landsat's metadata too, by its absolute path.
    files = {file.resolve(): file for file in (*scene.metadata[:1], *cube.files)}
    return replace(cube, path=path, format=kind, files=tuple(files.values()))
