"""Spectral libraries: ENVI's .sli, and tables of named spectra."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from somrpm._typing import Array
from somrpm.cube import SpectralAxis
from somrpm.errors import InputError
from somrpm.io.readers.axis import normalized_axis
from somrpm.io.readers.envi import read_envi_library
from somrpm.io.readers.envi_header import stated_axis
from somrpm.io.readers.formats import header_beside, is_binary
from somrpm.io.readers.text_tables import read_spectra

NO_DATA = (-999, -9999, -32767, -32768)
NO_DATA_BEYOND = 1e30  # the USGS marks deleted bands with -1.23e34


@dataclass(frozen=True)
class SpectralLibrary:
    path: Path
    files: tuple[Path, ...]  # all that were read
    names: tuple[str, ...]  # one for each spectrum; spectra of one name are one material
    spectra: Array  # (spectra, bands), on any scale; NaN where there is no data
    axis: SpectralAxis | None


def read_library(path: Path | str) -> SpectralLibrary:
    """Read an ENVI library, named by either of its files, or a table."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"the library {path} is not a file. Give a .sli file or a table.")
    if path.suffix.lower() in (".sli", ".hdr") or (is_binary(path) and _has_own_header(path)):
        header, data, spectra = read_envi_library(path)
        files: tuple[Path, ...] = header.path, data
        names = list(header.names("spectra names") or [""] * len(spectra))
        axis = stated_axis(header, spectra.shape[1])
        if len(names) != len(spectra):
            raise header.invalid("spectra names", f"{len(spectra)} names, with no comma in any")
    elif path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save the sheet of spectra as CSV UTF-8.")
    else:
        files, (names, spectra, axis) = (path,), read_spectra(path)
    spectra[np.isin(spectra, NO_DATA) | (np.abs(spectra) > NO_DATA_BEYOND)] = np.nan
    if not np.nan_to_num(spectra).any():
        raise InputError(f"{path} holds no spectra. Give a library with at least one.")
    named = tuple(name or f"spectrum {number}" for number, name in enumerate(names, 1))
    axis = axis and normalized_axis(axis, spectra.shape[1], path)
    return SpectralLibrary(path, files, named, spectra, axis)


def _has_own_header(path: Path) -> bool:
    """The header beside a table belongs to the .sli of the same name."""
    return path.suffix.lower() not in (".csv", ".tsv", ".txt") and bool(header_beside(path))
