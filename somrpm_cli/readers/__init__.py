"""Open any file that users bring as a lazy Cube. A format's libraries load only for that format."""

import logging
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from somrpm_cli.config.schema import InputConfig
from somrpm_cli.cube import Cube, SpectralAxis
from somrpm_cli.readers.envi_files import header_beside
from somrpm_cli.readers.planes import bands_as_slices, read_legend
from somrpm_cli.readers.request import Request
from somrpm_cli.readers.settings import finished
from somrpm_cli.readers.signatures import format_of, is_text
from somrpm_cli.readers.text import read_text
from somrpm_cli.readers.text_tables import read_spectrum
from somrpm_cli.scratch import Scratch

__all__ = ["open_cube", "open_cubes", "open_plane", "open_reference", "read_legend", "read_text"]

log = logging.getLogger(__name__)

TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
BARE_ARRAYS = ("npy", "npz", "matlab", "hdf5")
MASS_BIN_SETTINGS = ("mass_bin_width", "mass_bin_unit", "mass_bins")


def _open(requests: Sequence[Request], mass_axis: SpectralAxis | None = None) -> list[Cube]:
    kinds = [format_of(request.path) for request in requests]
    mass_spectra = [each for each, kind in zip(requests, kinds, strict=True) if kind == "imzml"]
    together: list[Cube] = []
    if mass_spectra:
        from somrpm_cli.readers.imzml import read_all

        together = read_all(mass_spectra, mass_axis)
    cubes = [
        together.pop(0) if kind == "imzml" else import_module(f"{__name__}.{kind}").read(request)
        for request, kind in zip(requests, kinds, strict=True)
    ]
    return list(map(finished, cubes, requests))


def _warn_of_idle_bins(cubes: list[Cube], config: InputConfig) -> None:
    idle = [key for key in MASS_BIN_SETTINGS if getattr(config, key) != getattr(InputConfig(), key)]
    if idle and not any(cube.format == "imzML (processed)" for cube in cubes):
        log.warning("input.%s has no effect: only processed imzML is binned", idle[0])


def open_cubes(
    paths: Sequence[Path],
    config: InputConfig,
    scratch: Scratch,
    mass_axis: SpectralAxis | None = None,
) -> list[Cube]:
    """Processed imzML is binned onto `mass_axis`, or else onto bins chosen over all the files."""
    cubes = _open([Request(path, config, scratch) for path in paths], mass_axis)
    _warn_of_idle_bins(cubes, config)
    return cubes


def open_cube(
    path: Path, config: InputConfig, scratch: Scratch, mass_axis: SpectralAxis | None = None
) -> Cube:
    return open_cubes([path], config, scratch, mass_axis)[0]


def open_plane(path: Path, scratch: Scratch, variable: str | None = None) -> Cube:
    """Open a mask or label raster as one band. Several bands or pages are a volume's slices."""
    request = Request(path, InputConfig(variable=variable), scratch, "plane")
    return bands_as_slices(_open([request])[0])


def open_reference(path: Path, scratch: Scratch, axes: str | None = None) -> Cube:
    """Open a dark or white capture: a cube, one line (cols x bands), or one spectrum.

    A bare 3-D array has the `axes` of the cube that it belongs to.
    """
    frame = (axes or "").lower().replace("z", "")
    bare = sorted(frame) == sorted("yxb") and format_of(path) in BARE_ARRAYS
    config = InputConfig(axes=frame if bare else None)
    request = Request(path, config, scratch, "reference")
    if format_of(path) == "envi" and (
        path.suffix.lower() in TEXT_SUFFIXES or (header_beside(path) is None and is_text(path))
    ):
        return finished(read_spectrum(path), request)
    return _open([request])[0]
