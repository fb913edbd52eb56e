"""The features of averaged pixels, against their definition in float64."""

from types import SimpleNamespace

import numpy as np
import pytest

from somrpm.preprocessing.features import FAR, RARE_DISTANCE, Features


def shortened(point, radius):
    far = max(np.linalg.norm(point) / radius, 1)
    return point * (1 + np.log(far)) / far


def oracle(features, row):
    *scores, brightness, shown, _ = row.astype(float)
    point = np.append(np.sqrt(max(shown, 0)), np.divide(scores, brightness)) - features.center
    common = len(features.matrix)
    rare = np.maximum(point[common:] - features.thresholds, 0) * features.gains
    unusual = features.unusual * np.log(max(np.linalg.norm(point[1:] @ features.whitening), 1))
    shape = shortened(point[:common] @ features.matrix, FAR)
    return [*shape, *shortened(rare, RARE_DISTANCE), unusual]


@pytest.mark.parametrize("unusual", [0.0, 3.5])
@pytest.mark.parametrize(("common", "rare"), [(1, 0), (9, 1), (24, 6)])
def test_features_equal_their_definition(common, rare, unusual):
    random, scores = np.random.default_rng(common), common + rare
    features = Features(
        random.normal(0, 0.1, scores + 1), random.normal(0, 0.2, (common + 1, common + 1)),
        random.random(rare), 2 * random.random(rare), random.normal(0, 0.2, (scores, scores)),
        unusual, 0.1,
    )  # fmt: skip
    # From pixels that nothing shortens to spikes.
    table = random.normal(size=(60, scores + 3)) * np.geomspace(1e-2, 1e12, 60)[:, None]
    table[:, -3:] = random.uniform((0.5, -0.1, 0), 2, (60, 3))
    table = table.astype(np.float32)
    found = features.of(table, SimpleNamespace(divisor=lambda brightness: brightness))
    np.testing.assert_allclose(found, [oracle(features, row) for row in table], 1e-5, 2e-5)
