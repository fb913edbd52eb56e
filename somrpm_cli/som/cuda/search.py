"""One set of weights on the card, and the launches that find the neurons of some pixels."""

from typing import NamedTuple

import cupy
import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.simd import WIDE
from somrpm_cli.som.cuda.device import HEAD, PANEL, THREADS, TILE, OnCard, launch, parts
from somrpm_cli.som.search.probe import Frame, rounding, tail_margin
from somrpm_cli.som.search.screen import leading_directions

VERDICT_BYTES = 16
WORK_BYTES = 512 << 20  # for the verdicts of one span of pixels
LOOK_COST = 48  # float32 scores that take as long as one float64 distance; an estimate
BASIS_NEURONS = 128
# The card takes subnormal float32 values for zero. Up to this scale, the bounds cover that.
SCALES = (2.0**-60, 2.0**60)


class Heads(NamedTuple):
    values: OnCard  # (pixels, HEAD)
    reaches: OnCard


class Shortlist(NamedTuple):
    verdicts: OnCard  # (panels, pixels) of score.cu's Verdict
    limits: OnCard
    best: OnCard


def span_pixels(neurons: int) -> int:
    return max(1, WORK_BYTES // (VERDICT_BYTES * parts(neurons, PANEL) + 32))


def teams(pixels: int) -> int:
    """Return the blocks that give each pixel a team of threads."""
    return parts(pixels * WIDE, THREADS)


class Search:
    """Good for any weights, and quick for those near `points`, to which its frame is fitted."""

    def __init__(self, points: Array, neurons: int, screened: bool = False) -> None:
        self.neurons, self.bands = neurons, points.shape[1]
        few = np.array(points[:: parts(len(points), BASIS_NEURONS)], np.float64)
        frame = Frame.around(few, centred=True)
        # A subnormal centre would be zero for some kernels only.
        centre = np.where(np.abs(frame.centre) < np.finfo(np.float32).tiny, 0, frame.centre)
        self._centre = cupy.asarray(centre.astype(np.float32))
        self._scale = float(np.clip(frame.scale, *SCALES))
        panels = parts(neurons, PANEL)
        self._lengths = cupy.asarray(np.full(panels * PANEL, np.inf, np.float32))
        self._whole = self._buffers(panels, self.bands)
        self._basis = self._basis_panel = None
        self._screen: tuple[OnCard, OnCard] = (None, None)
        if screened:
            basis, rank = np.zeros((HEAD, self.bands)), min(HEAD, *few.shape)
            basis[:rank] = leading_directions((few - centre) * self._scale, rank)
            self._basis = cupy.asarray(basis)
            self._basis_panel = cupy.asarray(np.ascontiguousarray(basis.T, np.float32))
            self._screen = self._buffers(panels, HEAD)
        self.weights: OnCard = None

    @staticmethod
    def _buffers(panels: int, width: int) -> tuple[OnCard, OnCard]:
        """Return the panels and the slacks."""
        return cupy.zeros((panels, width, PANEL), np.float32), cupy.zeros(
            panels * PANEL, np.float32
        )

    def aim(self, weights: Array | OnCard) -> None:
        self.weights = cupy.asarray(weights, np.float64, "C")
        launch(
            "lay_out", self.neurons, self.weights, self.bands, self._centre,
            np.float64(self._scale), np.float64(rounding(self.bands)), self._lengths, *self._whole,
            self._basis, *self._screen,
        )  # fmt: skip

    def project(self, rows: OnCard, heads: Heads) -> None:
        launch(
            "project", parts(len(rows), TILE), rows, len(rows), self.bands, self._centre,
            np.float32(self._scale), self._basis_panel, np.float32(tail_margin(self.bands, HEAD)),
            *heads,
        )  # fmt: skip

    def shortlist(self, rows: OnCard, heads: Heads | None, detailed: bool) -> Shortlist:
        """Screen by the heads, if any. If that leaves too much in doubt, score the spectra too.

        The card decides that by itself, so nothing here waits for it.
        """
        pixels, panels = len(rows), parts(self.neurons, PANEL)
        found = Shortlist(
            cupy.empty((panels, pixels, VERDICT_BYTES), np.uint8),
            cupy.empty(pixels, np.float32),
            cupy.empty(pixels, np.uint16),
        )
        bearable = np.int64(pixels * panels * PANEL // LOOK_COST)

        def run(scored: tuple[object, ...], looks: OnCard, screened_looks: OnCard) -> None:
            launch(
                "score", parts(pixels, TILE) * panels, *scored, self._lengths, self.neurons,
                detailed, found.verdicts, screened_looks, bearable,
            )  # fmt: skip
            launch(
                "shortlist", parts(pixels, THREADS), found.verdicts, pixels, self.neurons, detailed,
                found.best, found.limits, looks, screened_looks, bearable,
            )  # fmt: skip

        looks = None
        if heads is not None:
            looks = cupy.zeros(1, np.uint64)
            screened = heads.values, pixels, HEAD, None, np.float32(1), heads.reaches
            run((*screened, *self._screen), looks, None)
        whole = rows, pixels, self.bands, self._centre, np.float32(self._scale), None
        run((*whole, *self._whole), None, looks)
        return found

    def settling(self, rows: OnCard, found: Shortlist) -> tuple[object, ...]:
        """Return the arguments with which the kernels of settle.cu begin."""
        return rows, len(rows), self.bands, self.weights, self.neurons, found.verdicts, found.limits
