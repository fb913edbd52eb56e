"""ENVI rasters and spectral libraries: plain values, and a header beside them."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from spectral.io import envi

from somrpm._runtime.files import writing
from somrpm._runtime.offline import offline
from somrpm._typing import Array
from somrpm.cube import ControlPoints, Georeference, SpectralAxis
from somrpm.errors import ConfigError
from somrpm.io.writers.rasters import Raster, printable

SYNTAX = str.maketrans("{},", "();")


def pixel_size_and_rotation(georeference: Georeference) -> tuple[float, float, float]:
    """Return a pixel's width and height, and the grid's angle in degrees.

    A size is negative where its axis runs backwards. GDAL takes 180 degrees for a mirror.
    """
    a, b, _, d, e, _ = georeference.transform
    if a * e > b * d:  # only GDAL has mirrored grids, and it turns them in its own way
        b, d = d, b
    angle = math.atan2(d, a) if abs(d) > 1e-9 * abs(a) else 0.0
    cos, sin = math.cos(angle), math.sin(angle)
    width, height = a * cos + d * sin, b * sin - e * cos
    if abs(b * cos + e * sin) > 1e-9 * abs(height):
        raise ConfigError(
            "an ENVI header cannot hold this cube's sheared transform. "
            "Write GeoTIFF: output.format=geotiff, or a name that ends in .tif."
        )
    return width, height, math.degrees(angle)


def _map(georeference: Georeference) -> dict[str, str]:
    from somrpm.io.writers.geotags import envi_fields

    fields = envi_fields(georeference.crs)
    width, height, rotation = pixel_size_and_rotation(georeference)
    _, _, east, _, _, north = georeference.transform
    if "US survey foot" in fields.get("coordinate system string", ""):
        # GDAL writes "Feet", and then reads that as the international foot: metres off at 1e7 ft.
        fields["map info"] = fields["map info"].replace("units=Feet", "units=US Feet")
    items = fields["map info"].split(", ")
    items[3:7] = (repr(float(number)) for number in (east, north, width, height))
    fields["map info"] = ", ".join(items + ([f"rotation={rotation!r}"] if rotation else []))
    return {key: f"{{{value}}}" for key, value in fields.items()}


def _geo_points(gcps: ControlPoints) -> str | None:
    """Return ENVI's `geo points`, which are in degrees, and count pixels from 1."""
    from rasterio._err import CPLE_BaseError
    from rasterio.warp import transform

    cols, rows, x, y, _ = np.transpose(gcps.points)
    if gcps.crs:
        with suppress(CPLE_BaseError), offline():
            lon, lat = transform(gcps.crs, "EPSG:4326", x, y)
            if np.ptp(np.mod(lon, 360)) <= 180 < np.ptp(lon):  # across the antimeridian
                lon = np.mod(lon, 360)
            return text_list(np.column_stack([cols + 1, rows + 1, lat, lon]).ravel().tolist())
    return None


def _place(raster: Raster) -> dict[str, str]:
    location, fields = raster.location, {}
    if georeference := location.georeference:
        fields = _map(georeference)
        width, height, rotation = pixel_size_and_rotation(georeference)
        if rotation and not math.isclose(abs(width), abs(height)):
            raster.warn("GDAL misplaces ENVI rasters with turned, oblong pixels; GeoTIFF is safe")
    if location.gcps:
        if points := _geo_points(location.gcps):
            fields["geo points"] = points
        else:
            raster.warn("ENVI cannot hold control points that are not on the globe; GeoTIFF can")
    if rpcs := location.rpcs:
        fields["rpc info"] = text_list((*rpcs.offsets, *rpcs.scales, *rpcs.coefficients, 0, 0, 0))
    if size := location.pixel_size:
        fields["pixel size"] = f"{{{size.x:.15g}, {size.y:.15g}, units=Meters}}"
        if size.z and raster.depth > 1:
            raster.warn("ENVI cannot hold the distance between slices; TIFF can")
    return fields


def text_list(items: Iterable[object]) -> str:
    """Give each item a line (GDAL reads no long ones), with nothing in it that ends it early."""
    texts = (printable(str(item)) for item in items)
    lines = (text.translate(SYNTAX).lstrip("; ") for text in texts)  # ";" opens a comment
    return "{\n" + ",\n".join(lines) + "}"


def _write_header(data: Path, header: dict[str, object]) -> None:
    """Write the header in UTF-8.

    spectral's writer would lose, on Windows, each letter that is not in the code page.
    """
    lines = "".join(f"{key} = {value}\n" for key, value in header.items())
    data.with_suffix(".hdr").write_bytes(f"ENVI\n{lines}".encode(errors="replace"))


def layout_header(
    shape: tuple[int, int, int], dtype: DTypeLike, interleave: str
) -> dict[str, object]:
    """Return the fields that every header has, for little-endian (lines, samples, bands)."""
    return {
        "samples": shape[1],
        "lines": shape[0],
        "bands": shape[2],
        "header offset": 0,
        "file type": "ENVI Standard",
        "data type": envi.dtype_to_envi[np.dtype(dtype).char],
        "interleave": interleave,
        "byte order": 0,
    }


def _header(raster: Raster, interleave: str) -> dict[str, object]:
    shape = raster.rows, raster.cols, raster.depth * raster.channels
    header = layout_header(shape, raster.dtype, interleave)
    header |= _place(raster)
    if raster.nodata is not None:
        header["data ignore value"] = f"{raster.nodata:.17g}"
    names = raster.band_names or (("red", "green", "blue", "alpha") if raster.rgba else ())
    if raster.depth > 1:
        suffixes = names or [f"band {channel + 1}" for channel in range(raster.channels)]
        names = [f"slice {z} {suffix}" for z in range(raster.depth) for suffix in suffixes]
    if names:
        header["band names"] = text_list(names)
    if raster.rgba:
        header["default bands"] = "{1, 2, 3}"
    if raster.colormap is not None:
        header["file type"] = "ENVI Classification"
        header["classes"] = len(raster.colormap)
        header["class lookup"] = text_list(np.ravel(raster.colormap))
    if raster.class_names is not None:
        header["class names"] = text_list(raster.class_names)
    return header


def write_envi(path: Path, raster: Raster) -> None:
    """Write a raster and its header. The slices of a volume follow one another as bands."""
    interleave = {".bil": "bil", ".bip": "bip"}.get(path.suffix.lower(), "bsq")
    if raster.depth > 1 and interleave != "bsq":
        raise ConfigError(f"a volume cannot be written as {path.suffix}. Use .bsq or .tif.")
    header = _header(raster, interleave)
    band_line = raster.cols * raster.dtype.itemsize
    with path.open("wb") as file:
        for z in range(raster.depth):
            for index, block in enumerate(raster.blocks(z, raster.block_rows)):
                if interleave != "bsq":
                    file.write((block.swapaxes(1, 2) if interleave == "bil" else block).tobytes())
                    continue
                for channel in range(raster.channels):
                    band = z * raster.channels + channel
                    file.seek((band * raster.rows + index * raster.block_rows) * band_line)
                    file.write(block[..., channel].tobytes())
    _write_header(path, header)


ENVI_UNITS = {"nm": "Nanometers", "1/cm": "Wavenumber", "m/z": "m/z", "eV": "eV", "keV": "keV"}


def write_library(
    path: Path, spectra: Array, names: Sequence[str], axis: SpectralAxis | None
) -> None:
    """Write (spectra, bands) to a staged path that ends in .sli."""
    header = layout_header((len(spectra), spectra.shape[1], 1), "f4", "bsq")
    header["file type"] = "ENVI Spectral Library"
    header["spectra names"] = text_list(names)
    if axis is not None:
        header["wavelength units"] = ENVI_UNITS.get(axis.unit, "Unknown")
        header["wavelength"] = text_list(axis.values)
        if axis.widths is not None:
            header["fwhm"] = text_list(axis.widths)
    with writing(path):
        path.write_bytes(spectra.astype("<f4").tobytes())
        _write_header(path, header)
