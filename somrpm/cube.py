"""The lazy cube that every reader returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from somrpm._runtime.changes import Watch
from somrpm._typing import Array
from somrpm.config.schema import InputConfig, PeaksConfig
from somrpm.swath import Swath

Color = tuple[int, int, int]
Legend = dict[int, tuple[str | None, Color | None]]  # of a label raster: by value, name and color
QUANTITY_BY_UNIT = {"nm": "wavelength", "1/cm": "wavenumber", "eV": "energy", "keV": "energy"}


@dataclass(frozen=True)
class Picking:
    """How raw mass spectra are prepared, before the bands of a list of peaks are integrated."""

    config: PeaksConfig
    reference: Array  # (2, peaks): the masses to which each spectrum is aligned, and their weights
    tolerance: float  # within which a peak matches one of those, relative to its mass
    reach: float  # the largest shift, likewise


@dataclass(frozen=True)
class SpectralAxis:
    """Where the bands lie, in file order. Wavelengths are always held in nanometers."""

    values: Array
    unit: str  # "nm", "1/cm", "m/z", "eV", "keV", the user's own word, or "" for none
    widths: Array | None = None  # FWHM, or the width of a mass bin
    quantity: str = field(default="", repr=False)  # "Raman shift" or "energy loss", if known
    assumed: bool | None = field(default=False, repr=False)  # of the unit; None if not recorded
    picking: Picking | None = field(default=None, repr=False)  # if the bands are picked peaks

    @property
    def title(self) -> str:
        quantity = self.quantity or QUANTITY_BY_UNIT.get(self.unit)
        return f"{quantity} ({self.unit})" if quantity else self.unit or "position"

    @property
    def nanometers(self) -> Array | None:
        if self.unit == "nm":
            return self.values
        absolute = self.unit == "1/cm" and not self.quantity  # a Raman shift is no wavelength
        return 1e7 / self.values if absolute and self.values.all() else None

    def take(self, bands: Array) -> SpectralAxis:
        widths = None if self.widths is None else self.widths[bands]
        return replace(self, values=self.values[bands], widths=widths)


@dataclass(frozen=True)
class Georeference:
    crs: str | None  # WKT
    transform: tuple[float, ...]  # x = a col + b row + c, y = d col + e row + f

    @property
    def crs_name(self) -> str | None:
        """Return a short name, such as EPSG:32633, that is the same for equal systems."""
        if self.crs is None:
            return None
        from rasterio.crs import CRS

        crs = CRS.from_wkt(self.crs)
        return ":".join(crs.to_authority() or [crs.to_proj4() or self.crs])

    def binned(self, factor: int) -> Georeference:
        a, b, c, d, e, f = self.transform
        return Georeference(self.crs, (a * factor, b * factor, c, d * factor, e * factor, f))


class PixelSize(NamedTuple):
    """In meters, for a cube that lies on no map: across, down, and from slice to slice."""

    x: float
    y: float
    z: float | None = None


@dataclass(frozen=True)
class ControlPoints:
    """Ground control points (GCPs). Columns and rows count from the first pixel's outer corner."""

    crs: str | None  # WKT
    points: tuple[tuple[float, ...], ...]  # each is col, row, x, y, z

    def binned(self, factor: int) -> ControlPoints:
        points = ((col / factor, row / factor, *ground) for col, row, *ground in self.points)
        return ControlPoints(self.crs, tuple(points))


@dataclass(frozen=True)
class Rpcs:
    """Rational polynomial coefficients, in the order of GeoTIFF's tag and of ENVI's `rpc info`."""

    offsets: tuple[float, ...]  # of row, col, latitude, longitude and height
    scales: tuple[float, ...]
    coefficients: tuple[float, ...]  # 20 each: the row's numerator and denominator, then the col's

    def binned(self, factor: int) -> Rpcs:
        """Return the RPCs after binning, which moves the first pixel's center, their origin."""
        offsets = ((offset + 0.5) / factor - 0.5 for offset in self.offsets[:2])
        scales = (scale / factor for scale in self.scales[:2])
        return Rpcs((*offsets, *self.offsets[2:]), (*scales, *self.scales[2:]), self.coefficients)


@dataclass(frozen=True)
class Location:
    """All that a written raster can say of where its pixels lie, and how large they are."""

    georeference: Georeference | None = None
    pixel_size: PixelSize | None = None
    gcps: ControlPoints | None = None
    rpcs: Rpcs | None = None
    swath: Swath | None = None
    lonlat_file: str | None = None  # the swath's raster, where it is written beside this one
    warned: set[str] = field(default_factory=set, compare=False)  # of what a format could not hold

    @property
    def on_ground(self) -> bool:
        return any((self.georeference, self.gcps, self.rpcs))


@dataclass(frozen=True)
class Cube:
    """A lazy image or volume of spectra.

    Lines count through the rows of slice 0, then of slice 1, and so on. `read(start, stop)` gives
    those lines as stored, shaped (lines, cols, bands), in any strides and byte order, and perhaps
    read-only. `read_mask` gives (lines, cols), true where the file holds data. Both are
    thread-safe, cheap to repeat, and keep no file open between calls.
    """

    path: Path
    format: str
    files: tuple[Path, ...]  # all that the cube is read from: headers, pixels, sidecars
    rows: int
    cols: int
    bands: int
    dtype: np.dtype[Any]
    read: Callable[[int, int], Array]
    depth: int = 1
    read_mask: Callable[[int, int], Array] | None = None
    nodata: float | None = None  # as the stored type holds it; None if that type cannot
    gain: Array | None = None  # physical = stored * gain + offset, a value for each band
    offset: Array | None = None
    bad_bands: tuple[int, ...] = ()  # from 0
    axis: SpectralAxis | None = None
    band_names: tuple[str, ...] | None = None
    georeference: Georeference | None = None
    gcps: ControlPoints | None = None
    rpcs: Rpcs | None = None
    read_lonlat: Callable[[int, int], Array] | None = None  # of a swath: (lines, cols, 2) degrees
    # Where bands are sums over raw mass spectra, (spectra, 4) for those in some lines: the signal,
    # its part in the bands, the base peak's height, and its m/z if it is in no band, or else 0.
    read_signal: Callable[[int, int], Array] | None = None
    # Where peaks were picked, the aligned mean of a sample of these flat pixel indices, or of all.
    mean_spectrum: Callable[..., tuple[Array, Array]] | None = None
    pixel_size: PixelSize | None = None
    decoded: bool = False  # whether reading it whole takes its size in scratch space
    settings: InputConfig = field(default_factory=InputConfig)  # with which it was opened
    changed: bool = False  # whether it has wavelengths or a mask that no file holds
    watch: Watch | None = None  # over `files`, since it was opened; readers leave it out

    def __repr__(self) -> str:
        size = " x ".join(map(str, [self.depth] * (self.depth > 1) + [self.rows, self.cols]))
        return f"<Cube {self.path}: {self.format}, {size} pixels, {self.bands} bands>"

    @property
    def lines(self) -> int:
        return self.depth * self.rows

    @property
    def pixels(self) -> int:
        return self.lines * self.cols

    def location(self, bin: int = 1) -> Location:
        """Return the location of a raster whose pixels are `bin` of the cube's a side."""
        size, gcps, swath = self.pixel_size, self.gcps and self.gcps.binned(bin), None
        if self.read_lonlat and not self.georeference:
            swath = Swath(self.read_lonlat, self.rows, self.cols, bin)
            crs, points = swath.grid()
            if len(points):
                gcps = ControlPoints(crs, tuple((*point, 0.0) for point in points.tolist()))
        return Location(
            self.georeference and self.georeference.binned(bin),
            size and size._replace(x=size.x * bin, y=size.y * bin),
            gcps,
            self.rpcs and self.rpcs.binned(bin),
            swath,
        )
