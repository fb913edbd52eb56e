"""Moving neurons to the pixels that fit worst."""

import numpy as np

from somrpm.som.rare import move_to_rare


def test_neurons_land_on_pixels_that_are_off_by_less_than_rounding():
    """Without noise, the worst pixels lie far from each other and very near their neurons."""
    random = np.random.default_rng(0)
    worst = random.normal(size=(20, 5))
    weights = np.vstack([worst + 1e-10, random.normal(size=(40, 5))])
    hits, partners = np.repeat([100, 0], [20, 40]), np.arange(60) ^ 1
    moved = move_to_rare(weights, hits, partners, worst, np.full(20, 2e-10), 0.0, 20)
    changed = moved[(moved != weights).any(axis=1)]
    assert len(changed) == 20
    assert all((each == worst).all(axis=1).any() for each in changed)
