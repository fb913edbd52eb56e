"""What every method comes down to: a linear map from bands to features."""

from dataclasses import dataclass, field

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.jit import summing_kernel
from somrpm_cli.prepare.preparation import LARGEST


@dataclass(frozen=True)
class Projection:
    centre: Array  # (bands,)
    weights: Array  # (features, bands)
    # Where the features are mixtures of a method's own components: by name, how to get each back.
    components: dict[str, Array] = field(default_factory=dict)

    def __call__(self, pixels: Array) -> Array:
        """Return float32 (pixels, features). Unlike with BLAS, a pixel's company changes no bit."""
        features = np.empty((len(pixels), len(self.weights)), np.float32)
        pixels = np.ascontiguousarray(pixels, np.float32)
        _project(pixels, self.centre, self.weights, np.empty(len(self.centre)), features)
        return features


@summing_kernel
def _project(pixels: Array, centre: Array, weights: Array, centred: Array, features: Array) -> None:
    for pixel in range(len(pixels)):
        for band in range(len(centre)):
            centred[band] = pixels[pixel, band] - centre[band]
        for feature in range(len(weights)):
            total = 0.0
            for band in range(len(centre)):
                total += centred[band] * weights[feature, band]
            features[pixel, feature] = max(total, -LARGEST) if total < LARGEST else LARGEST
