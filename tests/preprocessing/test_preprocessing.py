import cubes
import numpy as np
import oracle
import pytest
from scipy.signal import savgol_filter

STEPS = ["tic", "l2", "snv", "sqrt", "log", "poisson", "keenan", "standardize", "pareto", "minmax"]
CHAINS = [
    ["tic", "sqrt"],
    ["standardize", "l2"],
    ["log", "pareto", "minmax"],
    ["minmax", "poisson"],
]


def assert_distances(folder, pixels):
    """Distances to the stored weights only come out right if the pixels were these."""
    weights = cubes.weights(folder / "model.npz")
    expected = np.sqrt(oracle.squared_distances(pixels, weights).min(axis=1))
    found = cubes.raster(folder / "distance.tif").ravel()
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6 * np.abs(pixels).max())


@pytest.mark.parametrize("steps", [[step] for step in STEPS] + CHAINS, ids=str)
@pytest.mark.parametrize("kind", ["dips below zero", "counts with empty pixels"])
def test_steps(run, steps, kind):
    cube = cubes.counts() if "counts" in kind else cubes.materials()
    if "counts" in kind:
        cube[3, :7] = 0
    else:
        cube[::7, ::5, 2] = -20
    pixels = cube.reshape(1200, -1).astype(float)
    pixels = pixels[:, np.ptp(pixels, axis=0) > 0]
    for step in steps:
        pixels = oracle.preprocess(pixels, step)
    assert_distances(run(cube, {"preprocess": steps}), pixels)


@pytest.mark.parametrize("derivative", [0, 1, 2])
def test_savgol_stops_at_a_gap(run, derivative):
    cube = cubes.materials()
    pixels = cube.reshape(1200, -1).astype(float)
    runs = [savgol_filter(part, 7, 3, derivative) for part in (pixels[:, :9], pixels[:, 12:])]
    settings = {"savgol.order": 3, "savgol.derivative": derivative, "bands.exclude": ["10-12"]}
    assert_distances(run(cube, settings | {"preprocess": ["savgol"]}), np.hstack(runs))


def test_savgol_leaves_stretches_shorter_than_its_polynomial(run):
    cube = cubes.materials(bands=8)
    folder = run(cube, {"preprocess": ["savgol"], "bands.exclude": [2, 5]})
    assert_distances(folder, cube.reshape(1200, -1)[:, [0, 2, 3, 5, 6, 7]].astype(float))


def test_apply_never_refits_statistics(run, somrpm, tmp_path):
    cube = cubes.materials()
    trained = run(cube, {"preprocess": ["standardize"]})
    corner = cubes.saved(tmp_path, cube[:9, :11], "corner.npy")
    somrpm(
        "apply",
        trained / "model.npz",
        corner,
        "-o",
        tmp_path / "corner",
        *cubes.sets(cubes.PICTURE_ONLY),
    )
    for name in ("bmu.tif", "distance.tif"):
        whole = cubes.raster(trained / name)
        np.testing.assert_array_equal(cubes.raster(tmp_path / "corner" / name), whole[:9, :11])
