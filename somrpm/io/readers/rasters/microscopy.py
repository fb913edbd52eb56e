"""What OME and ImageJ say in a TIFF of the size of a pixel, of channels, and of values."""

import logging
import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.polynomial.polynomial import polyval

from somrpm._typing import Array
from somrpm.cube import Cube, PixelSize, SpectralAxis
from somrpm.io.readers.lengths import meters

log = logging.getLogger(__name__)

PRINTERS_DPI = (2.54, 72, 96, 150, 300, 600)  # which programs write of pictures that have no scale
CURVES: dict[int, Callable[[Array, list[float]], Any]] = {  # by ImageJ's number for each
    **dict.fromkeys((1, 2, 3), polyval),
    4: lambda x, c: c[0] * np.exp(c[1] * x),
    5: lambda x, c: c[0] * x ** c[1],
    6: lambda x, c: c[0] * np.log(c[1] * x),
    7: lambda x, c: c[3] + (c[0] - c[3]) / (1 + (x / c[2]) ** c[1]),
}


def _sized(cube: Cube, x: float | None, y: float | None, z: float | None = None) -> Cube:
    return (
        replace(cube, pixel_size=PixelSize(x, y or x, z if cube.depth > 1 else None)) if x else cube
    )


def _pixel_lengths(page: Any) -> list[float]:
    """Return the width and the height of a pixel in the unit of the resolution tags."""
    fractions = [page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution")]
    return [each[1] / each[0] if isinstance(each, tuple) and each[0] else 0 for each in fractions]


def _with_resolution(cube: Cube, page: Any) -> Cube:
    width, height = _pixel_lengths(page)
    if page.resolutionunit != tifffile.RESUNIT.CENTIMETER:
        return cube
    for_print = any(math.isclose(width * dpi, 2.54, rel_tol=1e-3) for dpi in PRINTERS_DPI)
    if for_print and page.software != "somrpm":
        return cube
    return _sized(cube, meters(width, "cm"), meters(height, "cm"))


def _with_imagej_values(cube: Cube, notes: dict[str, Any]) -> Cube:
    """Apply ImageJ's calibration of values.

    ImageJ calibrates only 8 and 16 bits. It stores signed values so, as unsigned ones.
    """
    if "cf" not in notes or cube.dtype.kind != "u" or cube.dtype.itemsize > 2:
        return cube
    terms = [float(notes[key]) for key in (f"c{n}" for n in range(5)) if key in notes]
    if notes["cf"] == 0:
        return replace(cube, offset=np.array([terms[0]]), gain=np.array([terms[1]]))
    if notes["cf"] not in CURVES:
        log.warning("%s: ignoring ImageJ's calibration curve, and using stored values", cube.path)
        return cube
    with np.errstate(all="ignore"):
        levels = np.arange(256.0**cube.dtype.itemsize)
        table, stored = CURVES[notes["cf"]](levels, terms).astype(np.float32), cube.read
    return replace(cube, dtype=table.dtype, read=lambda start, stop: table[stored(start, stop)])


def _with_imagej_size(cube: Cube, page: Any, notes: dict[str, Any]) -> Cube:
    lengths = [*_pixel_lengths(page), notes.get("spacing", 1)]
    units = [str(notes.get(key, notes["unit"])) for key in ("unit", "yunit", "zunit")]
    units = [re.sub(r"\\u(\w{4})", lambda code: chr(int(code[1], 16)), unit) for unit in units]
    return _sized(cube, *map(meters, lengths, units, strict=True))


def _ome_length(element: ElementTree.Element, name: str, unit: str) -> float | None:
    return meters(element.get(name, ""), element.get(f"{name}Unit", unit))


def _ome_axis(channels: list[ElementTree.Element]) -> SpectralAxis | None:
    """Return the wavelengths of emission, or of excitation if only those change."""
    for name in ("EmissionWavelength", "ExcitationWavelength"):
        lengths = [_ome_length(channel, name, "nm") for channel in channels]
        if all(lengths) and len(set(lengths)) >= min(2, len(lengths)):
            return SpectralAxis(np.array(lengths), "m")
    return None


def _with_ome(cube: Cube, pixels: ElementTree.Element) -> Cube:
    cube = _sized(cube, *(_ome_length(pixels, f"PhysicalSize{axis}", "um") for axis in "XYZ"))
    channels = pixels.findall("{*}Channel")
    if len(channels) != cube.bands:
        return cube
    names = tuple(channel.get("Name", "") for channel in channels)
    return replace(cube, axis=cube.axis or _ome_axis(channels), band_names=names)


def calibrated(cube: Cube, file: tifffile.TiffFile, series: int = 0) -> Cube:
    """Add what the resolution tags, ImageJ and OME say of values, sizes and bands.

    `series` counts the images of a file that holds several.
    """
    page, notes = file.pages.first, file.imagej_metadata or {}
    cube = _with_imagej_values(_with_resolution(cube, page), notes)
    if "unit" in notes:
        cube = _with_imagej_size(cube, page, notes)
    if file.is_ome and file.series[0].kind == "ome":
        images = ElementTree.fromstring(file.ome_metadata or "").findall("{*}Image/{*}Pixels")
        cube = _with_ome(cube, images[series])
    return cube
