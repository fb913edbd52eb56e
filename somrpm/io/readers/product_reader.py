"""Open the product that a file or folder stands for, and join those that come as several files."""

import logging
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from somrpm._runtime.files import read_text, reading
from somrpm.config.schema import InputConfig
from somrpm.cube import Cube, SpectralAxis
from somrpm.errors import InputError
from somrpm.io.readers import gdal, products, tiff
from somrpm.io.readers.envi import read_envi
from somrpm.io.readers.formats import signature
from somrpm.io.readers.joining import aligned, joined, onto_grid_of
from somrpm.io.readers.products import ENMAP, FileSet, Scene
from somrpm.io.readers.request import Request, finished

log = logging.getLogger(__name__)

MOST_LISTED = 4
ENMAP_BANDS = "specific/bandCharacterisation/bandID"
ENMAP_COLUMNS = ("wavelengthCenterOfBand", "FWHMOfBand", "GainOfBand", "OffsetOfBand")


def _raster(path: Path, request: Request) -> Cube:
    request = Request(path, InputConfig(), request.scratch)
    if path.suffix.lower() in (".bsq", ".bil", ".bip"):
        return finished(read_envi(request, tiff.read_alone), request)
    return finished((tiff if signature(path) == "tiff" else gdal).read(request), request)


def _is_packed_in_integers(cube: Cube) -> bool:
    """Floats have been scaled by whoever converted them."""
    return cube.dtype.kind in "iu"


def _enmap(scene: Scene, request: Request) -> Cube:
    detectors = sorted(scene.images, reverse=True) if "" not in scene.images else [""]
    parts = [_raster(scene.images[detector], request) for detector in detectors]
    if scene.metadata:
        parts = _with_enmap_bands(dict(zip(detectors, parts, strict=True)), scene.metadata[0])
    elif parts[0].axis is None and request.config.wavelengths is None:
        log.warning("%s: put its METADATA.XML beside it, for wavelengths and gains", request.path)
    # In L1B, the SWIR detector sees the ground some 20 lines apart from the VNIR one.
    return joined([parts[0], aligned(parts[1], parts[0])]) if len(parts) > 1 else parts[0]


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
        if _is_packed_in_integers(part):
            part = replace(part, gain=gain, offset=offset)
        axis, fill = SpectralAxis(centers, "nm", widths), part.nodata
        described.append(replace(part, axis=axis, nodata=nodata if fill is None else fill))
    return described


def _scaled(cube: Cube, row: FileSet, band: str, metadata: str) -> Cube:
    def number(name: str) -> float:
        """Read NAME = 1, "NAME": "1" and <NAME unit="none">1 alike. Level 2 comes before 1."""
        name = name.format(band, index=list(row.bands).index(band))
        found = re.search(rf'{name}(?: unit="\w*")?["\s=:>]+([-+]?\d[\d.]*(?:[eE][-+]?\d+)?)', metadata)
        if found is None:
            raise KeyError(name)
        return float(found[1])

    if not _is_packed_in_integers(cube):
        return cube
    cube = replace(cube, nodata=0 if cube.nodata is None else cube.nodata)
    for named, scale in row.scales if cube.gain is None else ():
        with suppress(KeyError, ValueError, ZeroDivisionError):
            if re.search(named, cube.path.name, re.IGNORECASE):
                gain, offset = scale(number)
                return replace(cube, gain=np.array([gain]), offset=np.array([offset]))
    return cube


def _band(scene: Scene, band: str, request: Request, metadata: str) -> Cube:
    cube, row = _raster(scene.images[band], request), scene.row
    if cube.bands * cube.depth > 1:
        raise InputError(
            f"{request.path} is no product: {cube.path.name} has more than one band. "
            "Name the file to read."
        )
    cube = replace(cube, band_names=(f"B{band}",))
    if row is None:
        return replace(cube, axis=None)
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


def _stacked(scene: Scene, request: Request) -> Cube:
    """Stack band files on the grid of the finest."""
    row, path = scene.row, request.path
    known = row.bands if row else sorted(scene.images, key=lambda band: int(band.rstrip("A")))
    metadata = read_text(scene.metadata[0]) if scene.metadata else ""
    parts = [_band(scene, band, request, metadata) for band in known if band in scene.images]
    if not parts:
        raise InputError(f"{path} has no reflective band. Put those band files in its folder.")
    if row is None:
        log.warning("%s: stacking %d band files of a sensor that is not known", path, len(parts))
    elif not metadata:
        log.warning("%s has no metadata file, so its scale and offset may be unknown", path)
    finest = min(parts, key=_pixel_area)
    return joined([onto_grid_of(part, finest) for part in parts])


def _several(path: Path, names: list[Path]) -> InputError:
    listed = ", ".join(name.name for name in names[:MOST_LISTED])
    return InputError(
        f"{path} holds {len(names)} products ({listed}{', ...' * (len(names) > MOST_LISTED)}). "
        "Name the one to read by its own file or metadata file, or give each a folder."
    )


def refuse_band_file(cube: Cube) -> None:
    """One band of a scene, taken for a cube, would give a picture of nothing but brightness."""
    path = cube.path
    if cube.bands > 1 or not products.is_band_file(path):
        return
    with reading(path.parent):
        scenes = products.scenes_in(path.parent)
    own = [scene for scene in scenes if path in scene.members] or scenes
    if own and (own[0].row or cube.georeference):
        whole = path.absolute().parent
        if len(scenes) > 1 and own[0].metadata:
            whole = own[0].metadata[0]
        raise InputError(f"{path} is only one band of a scene. Name {whole} to read them all.")


def _only_product(path: Path) -> Scene | Path:
    with reading(path):
        if not path.is_dir():
            if products.container_of(path):
                return path
            scenes, files = products.scenes_of(path), []
        else:
            scenes, files = products.scenes_in(path), products.containers_in(path)
    found: list[Scene | Path] = [*scenes, *files]
    if not found:
        raise InputError(f"{path} describes a product whose images are not beside it. Add them.")
    if len(found) > 1:
        raise _several(path, [(*each.metadata, *each.members)[0] for each in scenes] + files)
    return found[0]


def read(request: Request) -> Cube:
    path = request.path
    if path.is_file() and products.is_packed(path):
        raise InputError(f"{path} is a packed product. Unpack it, and name the folder.")
    product = _only_product(path)
    if isinstance(product, Path):
        from somrpm.io.readers import product_containers

        row = products.container_of(product)
        assert row is not None
        return replace(product_containers.read(replace(request, path=product), row), path=path)
    name = product.row.name if product.row else "band"
    request.refuse_array_settings(name)
    cube = (_enmap if product.row is ENMAP else _stacked)(product, request)
    kind = name if product.row else "band files"
    return replace(cube, path=path, format=kind, files=(*product.metadata[:1], *cube.files))
