"""Color conversions and scores from their definitions. It imports nothing from the package."""

import numpy as np
from scipy.stats import spearmanr

XYZ_FROM_RGB = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
WHITE = np.array([0.95047, 1, 1.08883])
# Machado, Oliveira and Fernandes (2009), severity 1.
DICHROMATS = {
    "deuteranopia": [
        [0.367322, 0.860646, -0.227968],
        [0.280085, 0.672501, 0.047413],
        [-0.011820, 0.042940, 0.968881],
    ],
    "protanopia": [
        [0.152286, 1.052583, -0.204868],
        [0.114503, 0.786281, 0.099216],
        [-0.003882, -0.048116, 1.051998],
    ],
}


def lab_of(rgb, vision=None):
    """Return CIELAB for sRGB from 0 to 255."""
    srgb = np.asarray(rgb) / 255
    linear = np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)
    if vision:
        linear = np.clip(linear @ np.transpose(DICHROMATS[vision]), 0, 1)
    xyz = linear @ XYZ_FROM_RGB.T / WHITE
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], 1)


def linear_of(lab):
    """Return linear RGB, unclipped."""
    y = (lab[:, 0] + 16) / 116
    roots = np.stack([y + lab[:, 1] / 500, y, y - lab[:, 2] / 200], 1)
    xyz = np.where(roots > 0.2068966, roots**3, (roots - 16 / 116) / 7.787) * WHITE
    return xyz @ np.linalg.inv(XYZ_FROM_RGB).T


def scores(spectra, lab):
    first, second = np.random.default_rng(99).integers(len(lab), size=(2, 20_000))
    delta_e = np.linalg.norm(lab[first] - lab[second], axis=1)
    distance = np.linalg.norm(spectra[first].astype(float) - spectra[second], axis=1)
    return spearmanr(distance, delta_e).statistic, delta_e.mean()
