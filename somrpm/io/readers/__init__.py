"""Open whatever users bring as a lazy `Cube`. A format's libraries load only for that format."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from somrpm._runtime.changes import noting_reads
from somrpm._runtime.files import IN_MEMORY
from somrpm._runtime.isolation import own_warning_filters
from somrpm._runtime.scratch import Scratch
from somrpm._typing import Array
from somrpm.config.schema import InputConfig, PeaksConfig
from somrpm.cube import Cube, SpectralAxis
from somrpm.errors import ConfigError, InputError
from somrpm.io.readers.arrays import is_labeled, read_array, spatial_dimensions
from somrpm.io.readers.envi import read_envi
from somrpm.io.readers.formats import format_of, header_beside, is_text
from somrpm.io.readers.lazy_cube import by_lines, watched
from somrpm.io.readers.mass_bins import MASS_BIN_SETTINGS, asks_for_bins
from somrpm.io.readers.planes import bands_as_slices
from somrpm.io.readers.request import Request, finished
from somrpm.io.readers.sources import in_memory

log = logging.getLogger(__name__)

CubeLike = Any  # a path, a Cube, a NumPy array, or an xarray.DataArray
TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
BARE_ARRAYS = ("npy", "npz", "matlab", "hdf5")
READING_SETTINGS = (
    "variable", "axes", "shape", "order", "wavelengths", "unit", "nodata", *MASS_BIN_SETTINGS,
)  # fmt: skip
MODULES = {  # where names differ
    "npz": "npy", "png": "planes", "hdf5": "cf.hdf5", "tiff": "rasters.tiff",
    "gdal": "rasters.gdal", **{kind: f"{kind}.reader" for kind in ("cf", "products", "vendor")},
}  # fmt: skip
PICKED, AS_STORED = PeaksConfig(), PeaksConfig(pick=False)


def open_cube(
    cube: CubeLike, *, wavelengths: Any = None, mask: ArrayLike | None = None, peaks: bool = False,
    **settings: Any,
) -> Cube:  # fmt: skip
    """Open a cube without reading its pixels.

    Parameters
    ----------
    cube : path, Cube, numpy.ndarray or xarray.DataArray
        An array is rows x cols x bands, or rows x cols x slices x bands. A DataArray may have its
        dimensions in any order, if their names say which is which.
    wavelengths : array of shape (bands,), or path, optional
        The spectral axis, in `unit`. Without a unit, values that a camera could have are taken
        as nanometers or micrometers, with a warning, and others are kept as plain numbers.
    mask : array of shape (rows, cols) or (slices, rows, cols), optional
        True for the pixels to use.
    peaks : bool, default False
        Whether to pick the peaks of imzML, with the default `peaks.*` settings. A `SOMRPM` picks
        them by its own settings either way.
    **settings
        The `input.*` settings that say how to read: variable, axes, shape, order, unit, nodata,
        mass_bin_width, mass_bin_unit and mass_bins.

    Returns
    -------
    Cube
        It has `rows`, `cols`, `bands` and `axis`, and `read(start, stop)` gives some of its lines.

    Examples
    --------
    >>> import numpy as np, somrpm
    >>> somrpm.open_cube(np.ones((3, 20, 30)), axes="byx", wavelengths=[0.46, 0.55, 0.64]).axis
    SpectralAxis(values=array([460., 550., 640.]), unit='nm', widths=None)
    """
    if unknown := settings.keys() - READING_SETTINGS:
        raise ConfigError(f"{min(unknown)} is none of {', '.join(READING_SETTINGS)}.")
    config, picking = InputConfig(**settings), PeaksConfig(pick=peaks)
    return open_cubes([cube], config, picking, wavelengths=wavelengths, mask=mask)[0]


def open_cubes(
    cubes: Sequence[CubeLike], config: InputConfig, peaks: PeaksConfig = PICKED, *,
    mass_axis: SpectralAxis | None = None, scratch: Scratch | None = None,
    wavelengths: Any = None, mask: Any = None,
) -> list[Cube]:  # fmt: skip
    """Open several cubes, lazily.

    imzML gets the bands of `mass_axis`, or else peaks or bins chosen over all the files.
    """
    if isinstance(wavelengths, str | os.PathLike):
        config, wavelengths = structs.replace(config, wavelengths=os.fspath(wavelengths)), None
    given = None if wavelengths is None else _numbers(wavelengths, "wavelengths").astype(float)
    request = Request(IN_MEMORY, config, scratch or Scratch(), wavelengths=given)
    with own_warning_filters():
        opened = _open([(cube, _request_for(cube, request)) for cube in cubes], peaks, mass_axis)
    _warn_of_idle_settings(opened, config, peaks)
    _check_single_bands(
        [each for each, cube in zip(opened, cubes, strict=True) if each is not cube]
    )
    if mask is not None:
        opened = [_masked(each, cube, mask) for each, cube in zip(opened, cubes, strict=True)]
    return opened


def has_stored_axis(path: Path, config: InputConfig) -> bool:
    """Tell whether a file has bands of its own, which only processed imzML does not."""
    if format_of(path) != "imzml":
        return True
    from somrpm.io.readers.imzml import is_continuous

    return is_continuous(Request(path, config, Scratch()))


def _numbers(values: Any, name: str) -> Array:
    with suppress(ValueError):
        if (array := np.asarray(values)).dtype.kind in "buif":
            return array
    raise InputError(f"`{name}` must be an array of numbers, not {values!r:.60}.")


def _request_for(cube: CubeLike, request: Request) -> Request:
    if isinstance(cube, str | os.PathLike):
        path = Path(cube)  # a folder given as "." needs its name, for messages and titles
        return replace(request, path=path.resolve() if path.name in ("", "..") else path)
    if isinstance(cube, np.ndarray) or is_labeled(cube):
        return request
    if not isinstance(cube, Cube):
        raise InputError(
            f"a {type(cube).__name__} is not a cube. Give a path, a NumPy array, an "
            "xarray.DataArray, or the result of open_cube."
        )
    late = [
        f"input.{key}"
        for key in READING_SETTINGS
        if getattr(request.config, key)
        not in (getattr(s, key) for s in (InputConfig(), cube.settings))
    ]
    if late := late + ["`wavelengths`"] * (request.wavelengths is not None):
        raise ConfigError(f"{cube.path} is open already. Give {late[0]} when you open it.")
    return replace(request, path=cube.path, config=cube.settings)


@noting_reads()
def _open(
    wanted: Sequence[tuple[CubeLike, Request]], peaks: PeaksConfig = AS_STORED,
    mass_axis: SpectralAxis | None = None,
) -> list[Cube]:  # fmt: skip
    kinds = [_kind(cube, request) for cube, request in wanted]
    together: list[Cube] = []
    if mass_spectra := [
        each[1] for each, kind in zip(wanted, kinds, strict=True) if kind == "imzml"
    ]:
        from somrpm.io.readers.imzml import read_all

        together = read_all(mass_spectra, peaks, mass_axis)

    def opened(cube: CubeLike, request: Request, kind: str) -> Cube:
        if kind == "imzml":
            binned = finished(read := together.pop(0), request)
            if read.read_signal:
                binned = replace(binned, axis=read.axis)
            elif isinstance(cube, Cube):
                return cube
            masked = isinstance(cube, Cube) and cube.changed
            return replace(binned, read_mask=cube.read_mask, changed=True) if masked else binned
        if kind == "array":
            return finished(read_array(cube, request), request)
        if kind == "envi":
            return finished(read_envi(request, _read_tiff), request)
        if kind == "cube":
            return cube
        return finished(
            import_module(f"{__name__}.{MODULES.get(kind, kind)}").read(request), request
        )

    return [watched(opened(*each, kind)) for each, kind in zip(wanted, kinds, strict=True)]


def _read_tiff(request: Request) -> Cube:
    from somrpm.io.readers.rasters.tiff import read_alone

    return read_alone(request)


def _kind(cube: CubeLike, request: Request) -> str:
    if isinstance(cube, Cube):  # its peaks or bins depend on the other cubes, and on the model
        masses = cube.axis is not None and cube.axis.unit == "m/z"
        return "imzml" if masses and cube.format.startswith("imzML") else "cube"
    return "array" if request.path is IN_MEMORY else format_of(request.path)


def _masked(cube: Cube, given: CubeLike, mask: Any) -> Cube:
    if is_labeled(mask) and is_labeled(given):
        names = spatial_dimensions(given, cube.settings)
        mask = mask.transpose(..., *names, missing_dims="ignore")
    values, shape = _numbers(mask, "mask"), (cube.depth, cube.rows, cube.cols)
    if values.shape not in (shape, shape[1:]):
        raise InputError(
            f"`mask` has the shape {values.shape}, but {cube.path} has "
            f"{shape if cube.depth > 1 else shape[1:]} pixels."
        )
    lines, own = by_lines(in_memory(np.broadcast_to(values, shape)), "zyx"), cube.read_mask

    def read_mask(start: int, stop: int) -> Array:
        kept = np.nan_to_num(lines(start, stop)[..., 0]) != 0
        return kept if own is None else kept & own(start, stop)

    return replace(cube, read_mask=read_mask, changed=True)


def _warn_of_idle_settings(cubes: list[Cube], config: InputConfig, peaks: PeaksConfig) -> None:
    picked = any(cube.axis and cube.axis.picking for cube in cubes)
    if (idle := asks_for_bins(config)) and (picked or not any(c.read_signal for c in cubes)):
        log.warning("input.%s has no effect: only processed imzML is binned", idle[0])
    if not picked and peaks not in (PICKED, AS_STORED):
        log.warning("the settings under peaks have no effect: no peaks of raw imzML are picked")


def _check_single_bands(cubes: list[Cube]) -> None:
    """Keep the bands of one scene from being taken for scenes."""
    single = [cube for cube in cubes if cube.bands == 1 and cube.files]
    if not single:
        return
    from somrpm.io.readers.products.reader import check_band_file

    for cube in single:
        check_band_file(cube)
    places = {cube.georeference for cube in single}
    if len(single) > 1 and len(places) == 1 and None not in places:
        log.warning(
            "taking %d files of one band each as separate scenes; if they are the bands of one, "
            "call them B1.tif, B2.tif and so on, and name their folder",
            len(single),
        )


def open_plane(path: Path, variable: str | None = None) -> Cube:
    """Open a mask or label raster as one band. Several bands or pages are a volume's slices."""
    request = Request(path, InputConfig(variable=variable), Scratch(), "plane")
    return bands_as_slices(_open([(path, request)])[0])


def open_reference(path: Path, axes: str | None = None) -> Cube:
    """Open a dark or white capture: a cube, one line (cols x bands), or one spectrum.

    A bare 3-D array has the `axes` of the cube that it belongs to.
    """
    frame = (axes or "").lower().replace("z", "")
    bare = sorted(frame) == sorted("yxb") and format_of(path) in BARE_ARRAYS
    config = InputConfig(axes=frame if bare else None)
    request = Request(path, config, Scratch(), "reference")
    if format_of(path) == "envi" and (
        path.suffix.lower() in TEXT_SUFFIXES or (header_beside(path) is None and is_text(path))
    ):
        from somrpm.io.readers.text_tables import read_spectrum

        return finished(read_spectrum(path), request)
    return _open([(path, request)])[0]
