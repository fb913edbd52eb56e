"""Tables of spectra, with a row for each band."""

from collections.abc import Mapping

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.prepare.bands import BandChoice
from somrpm_cli.prepare.statistics import Moments
from somrpm_cli.writers.tables import csv_text


def mean_and_spread(moments: Moments) -> tuple[Array, Array]:
    """Return each band's mean and standard deviation, which are NaN if there is no pixel."""
    if not moments.count:
        return (np.full(len(moments.mean), np.nan),) * 2
    return moments.mean, np.sqrt(moments.variance)


def spectrum_table(
    bands: BandChoice, columns: Mapping[str, Array], rows: Array | slice = slice(None)
) -> str:
    """`columns` hold a value for each used band, and `rows` picks among those."""
    leading = {"band": bands.used + 1}
    if bands.used_axis is not None:
        leading[bands.used_axis.unit or "position"] = bands.used_axis.values
    if bands.names:
        leading["name"] = np.array(bands.names, object)[bands.used]
    values = (column[rows].tolist() for column in (*leading.values(), *columns.values()))
    return csv_text([*leading, *columns], zip(*values, strict=True))
