"""Test a guess at the order in which a table of spectra folds into an image."""

import numpy as np

from somrpm.io.readers.sources import Source

SHORTEST_SIDE = 16
WINDOWS, PIXELS, BANDS = 64, 8, 16  # what is sampled
BESIDE = 3
NEARER = 0.2  # the net share of pixels for which the test holds; chance gives about 0.04


def is_folded_wrongly(table: Source, lines: int, length: int) -> bool:
    """Tell whether a table of spectra plainly has lines of `lines` pixels, and not of `length`.

    A pixel is more like the one a line further on than like those beside that one.
    """
    if min(lines, length) < SHORTEST_SIDE or abs(lines - length) < 2:
        return False
    pixels, bands = table.shape
    lags = np.add.outer([length, lines], [0, -BESIDE, BESIDE]).ravel()
    wanted = np.add.outer([0, *lags], np.arange(PIXELS) * BESIDE)
    span, step = int(wanted.max()) + 1, max(1, bands // BANDS)
    windows = [
        table.get((slice(start, start + span), slice(0, bands)))[:, ::step][wanted]
        for start in np.random.default_rng(0).integers(pixels - span, size=WINDOWS).tolist()
    ]
    with np.errstate(all="ignore"):
        values = np.concatenate(windows, axis=1).astype(float)
        gaps = np.nansum(np.abs(values[1:] - values[0]), axis=2).reshape(2, 3, -1)
        nearer = np.sign(gaps[:, 1:] - gaps[:, :1]).mean(axis=2).min(axis=1)
    return bool(nearer[1] > NEARER > 2 * nearer[0])
