"""The ways to score pixels: whole spectra, dense or sparse, or a screen of a few components."""

from dataclasses import dataclass
from typing import NamedTuple

from somrpm_cli.arrays import Array
from somrpm_cli.som.search.dense import DenseRows
from somrpm_cli.som.search.probe import NO_PRODUCT, Frame, Probe, Product, head_probe, whole_probe
from somrpm_cli.som.search.rows import Storage
from somrpm_cli.som.search.screen import STORAGE_TERMS
from somrpm_cli.som.search.tiles import PANEL


class Screen(NamedTuple):
    frame: Frame
    basis: Array  # orthonormal rows, strongest first


@dataclass(frozen=True)
class Strategy:
    """Multiply stored pixels whole, or only their first `head` components in a screen."""

    storage: Storage
    terms: int  # the most values that any pixel stores
    screen: Screen | None = None
    head: int = 0

    def __str__(self) -> str:
        rows = "dense spectra" if self.storage is DenseRows else "sparse spectra"
        return f"{rows}, screened in {self.head} components" if self.screen else rows

    @property
    def panel_width(self) -> int:
        return PANEL if self.screen else self.storage.panel_width()

    @property
    def head_terms(self) -> int:
        """As many terms as bound the rounding of a stored component."""
        return self.terms + STORAGE_TERMS

    def probe(self, weights: Array, neurons: Array) -> Probe:
        """`neurons` is the order in which they fill the panels."""
        if self.screen is None:
            frame = Frame.around(weights, centred=self.storage is DenseRows)
            return whole_probe(weights, neurons, frame, self.terms, self.storage.panels)
        return head_probe(
            weights, neurons, self.screen.frame, self.head_terms, self.screen.basis[: self.head]
        )

    def projection(self) -> Product:
        if self.screen is None:
            return NO_PRODUCT
        frame, basis = self.screen
        return Product.unbiased(frame, self.storage.panels(basis, 1.0, frame.scale), len(basis))
