"""Best and second-best neurons on the card: for mapping a scene, and for the error curves."""

import cupy
import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.som.cuda.device import OnCard, download_later, upload
from somrpm_cli.som.cuda.search import Search, spans
from somrpm_cli.som.grid import Grid
from somrpm_cli.som.quality import CurveSample, Fit, curve_pixels
from somrpm_cli.som.search.matcher import Matcher
from somrpm_cli.som.search.settle import Matches
from somrpm_cli.threads import Errand


def _on_card(pixels: Array) -> OnCard:
    rows = cupy.empty(pixels.shape, np.float32)
    upload(rows, pixels)
    return rows


def _as_matches(table: Array) -> Matches:
    best, second, distance = table.T
    return Matches(best.astype(np.uint16), second.astype(np.uint16), distance.copy())


class CardMatcher(Matcher):
    """Thread-safe: each call has its own buffers, and all threads share one stream."""

    def __init__(self, weights: Array) -> None:
        self._search = Search(weights, len(weights))
        self._search.aim(weights)

    def match(self, pixels: Array) -> Matches:
        table = np.empty((len(pixels), 3))
        for span in spans(len(pixels), self._search.neurons):
            rows = _on_card(pixels[span])
            table[span] = self._search.match(rows, self._search.digits(rows)).get()
        return _as_matches(table)


class CardCurveSample(CurveSample):
    def __init__(self, sample: Array, grid: Grid, seed: int) -> None:
        drawn = curve_pixels(sample, seed)
        self._grid, self._drawn, self._search = grid, _on_card(drawn), Search(drawn, grid.neurons)
        self._digits = self._search.digits(self._drawn)

    def measure(self, weights: OnCard) -> Errand[Fit]:
        self._search.aim(weights)
        table = download_later(self._search.match(self._drawn, self._digits))
        return Errand(lambda: Fit.of(_as_matches(table()), self._grid))


def searches_rightly() -> bool:
    """Try the card, as the integer product is laid out by hand for its tensor cores."""
    points = np.random.default_rng(0).standard_normal((110, 70))
    pixels, weights = points[:70].astype(np.float32), points[70:]
    nearest = np.argsort(((pixels[:, None] - weights) ** 2).sum(axis=2))[:, :2]
    return np.array_equal(CardMatcher(weights).match(pixels)[:2], nearest.T)
