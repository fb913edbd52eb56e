"""Refuse to train on cubes in different units, such as reflectance and reflectance x 10,000."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from somrpm._typing import Array
from somrpm.errors import InputError
from somrpm.preprocessing.matching import brightness
from somrpm.preprocessing.noise_kinds import noise_kind
from somrpm.preprocessing.noise_model import Unpredictable
from somrpm.preprocessing.statistics import are_whole

OTHER_UNITS = 50  # times as bright; snow is less than that beside water
# Less is enough where one cube could be reflectance and the other could not.
FRACTION, NO_FRACTION, BESIDE_FRACTIONS = 1.5, 5, 25


def check_common_scale(
    paths: Sequence[Path], levels: Sequence[Array], sample_of: Callable[[int], Array]
) -> None:
    """Refuse cubes whose values seem to be in different units.

    `levels` hold the mean absolute values of some pixels of each cube, in a column.
    """
    usual, high = np.transpose([brightness(each, [0.5, 0.99]) for each in levels])
    if np.isnan(usual).all():
        return
    dark, bright = int(np.nanargmin(usual)), int(np.nanargmax(usual))
    fractions = high[dark] < FRACTION and usual[bright] > NO_FRACTION
    factor = usual[bright] / usual[dark]
    if min(factor, high[bright] / high[dark]) < (BESIDE_FRACTIONS if fractions else OTHER_UNITS):
        return
    if not _are_counts(sample_of(dark), sample_of(bright)):
        raise InputError(
            f"the cubes are on different scales: the values of {paths[bright]} are around "
            f"{usual[bright]:.3g}, and those of {paths[dark]} around {usual[dark]:.3g}, which is "
            f"{factor:,.0f} times less. Correct their scale factors, or set "
            "bands.check_scale=false if the difference is real."
        )


def _are_counts(dark: Array, bright: Array) -> bool:
    """Tell whether both hold raw counts, which have no unit to mistake, however many there are."""
    for sample in (dark, bright):
        if not are_whole(sample) or np.abs(sample).max(initial=0) > 2**53:
            return False
        if np.gcd.reduce(sample.astype(np.int64), axis=None) != 1:
            return False
    return noise_kind(dark, Unpredictable(dark).variances) == "counts"
