"""The picked peaks over the mean spectrum: all of it, and three stretches close up."""

import numpy as np

from somrpm._typing import Array
from somrpm_cli.figures.chart import Box, Figure, Panel, span_of
from somrpm_cli.figures.run_figures import FAINT, REGION_COLOR, REST_COLOR

CLOSE_UP = 8  # band widths on either side


def _spectrum(figure: Figure, box: Box, title: str, mz: Array, y: Array, peaks: Array) -> Panel:
    panel = Panel(figure, box, (mz[0], mz[-1]), span_of(y, [0]))
    panel.frame(title, "m/z")
    peaks = peaks[(peaks >= mz[0]) & (peaks <= mz[-1])]
    tips = panel.places(peaks, np.interp(peaks, mz, y))
    panel.spectrum(mz, y, REST_COLOR, 1)
    figure.dots(tips, REGION_COLOR, 2)
    return panel


def peak_figure(mz: Array, y: Array, peaks: Array, widths: Array, means: Array) -> bytes:
    figure = Figure(1200, 660)
    title = f"{len(peaks):,} peaks, over the aligned mean of a sample of spectra"
    _spectrum(figure, Box(90, 40, 1160, 300), title, mz, y, peaks)
    ranked = np.argsort(-means, kind="stable")
    shown = {"The strongest peak": 0, "A strong one": 0.1, "A weak one": 0.7}
    for number, (title, rank) in enumerate(shown.items()):
        peak, left = ranked[int(rank * len(peaks))], 90 + 385 * number
        near = np.abs(mz - peaks[peak]) < CLOSE_UP * widths[peak]
        if near.sum() > 1:
            box = Box(left, 400, left + 300, 600)
            panel = _spectrum(figure, box, f"{title}, and its width", mz[near], y[near], peaks)
            sides = peaks[peak] + widths[peak] * np.array([-0.5, 0.5, 0.5, -0.5])
            figure.polygon(panel.places(sides, np.repeat(panel.y, 2)), REGION_COLOR + FAINT)
    return figure.png()
