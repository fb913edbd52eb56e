"""What the page needs to rank a selection's markers from the neurons' means."""

from typing import Any

import numpy as np

from somrpm._typing import Array
from somrpm.analysis import markers
from somrpm.analysis.spectra import Normalization
from somrpm.model import Model
from somrpm.preprocessing.steps import SCALE_FREE_STEPS
from somrpm.scene_map import SceneMap

LEAST_NOISE = 0.1  # of the spread among the neurons


def _noise(model: Model) -> Array | float:
    """Return each band's standard deviation at the usual brightness, in the cube's units."""
    denoiser = model.preparation.denoiser
    if denoiser is None or model.preparation.earlier_steps:
        return 0.0
    noise = denoiser.smoother.noise
    residuals = np.outer([0.5, -0.5], np.ones(len(noise.scale)))
    above, below = noise.spectra(residuals, np.ones(2))
    return np.abs(above - below)


def marker_data(model: Model, scene: SceneMap, shown: Array) -> dict[str, Any]:
    """Return the page's data for ranking markers.

    `shown` are the page's bands, counted among the used ones and in the order of the axis.
    """
    normalization, bands = Normalization(model.preparation), model.preparation.bands
    occupied = np.flatnonzero(scene.hits)
    by_total = bool(set(normalization.names) & {"tic", *SCALE_FREE_STEPS})
    scales = np.ones(len(scene.hits))
    if by_total:
        totals = np.abs(scene.spectra).sum(axis=1, dtype=float, where=~normalization.ignored)
        scales = np.divide(100, totals, out=np.zeros(len(totals)), where=totals > 0)
    values = scene.spectra[np.ix_(occupied, shown)] * scales[occupied, None]
    weights = scene.hits[occupied] / max(scene.hits.sum(), 1)
    mean = weights @ values
    noise = np.broadcast_to(_noise(model), len(bands.used))[shown]
    usual_scale = 1 / (weights @ (totals[occupied] / 100) or 1) if by_total else 1
    variances = np.maximum(
        (noise * usual_scale) ** 2, LEAST_NOISE**2 * weights @ (values - mean) ** 2
    )
    if normalization.has_peaks:  # for each unit of height
        variances = np.divide(variances, np.abs(mean), out=variances, where=mean != 0)
    joined, parents = markers.band_relations(values, mean, bands, shown)
    return {
        "byTotal": by_total,
        "hasPeaks": normalization.has_peaks,
        "leastFold": markers.LEAST_FOLD,
        "chanceErrors": markers.CHANCE_ERRORS,
        "most": markers.MOST_MARKERS,
        "scales": scales,
        "variances": variances,
        "ignored": normalization.ignored[shown].astype(np.uint8),
        "joined": joined.astype(np.uint8),
        "parents": parents.astype(np.uint32),
    }
