"""The real command against the oracle."""

import cubes
import numpy as np
import oracle
import pytest


def flat(cube):
    return cube.reshape(-1, cube.shape[-1]).astype(float)


def assert_fits(folder, pixels, expected, size, hexagonal=True):
    np.testing.assert_allclose(cubes.weights(folder / "model.npz"), expected, rtol=1e-12, atol=1e-8)
    best = oracle.ranking(pixels, expected)[:, 0]
    np.testing.assert_array_equal(cubes.raster(folder / "bmu.tif").ravel(), best)
    distances = np.linalg.norm(pixels - expected[best], axis=1)
    np.testing.assert_allclose(cubes.raster(folder / "distance.tif").ravel(), distances, rtol=1e-6)
    som = cubes.metrics(folder)["som"]
    found = som["quantization_error"], som["topographic_error"]
    assert found == pytest.approx(oracle.errors(pixels, expected, size, hexagonal), rel=1e-7)


@pytest.mark.parametrize("training", ["batch", "online"])
@pytest.mark.parametrize("neighborhood", ["gaussian", "triangle"])
@pytest.mark.parametrize(
    ("topology", "size", "decay"),
    [("hexagonal", 6, "cosine"), ("square", 5, "linear"), ("hexagonal", 12, "linear")],
)
def test_training_from_given_weights(run, tmp_path, training, neighborhood, topology, size, decay):
    cube = cubes.materials(20, 25)
    pixels = flat(cube)
    start = pixels[:: 500 // size**2][: size**2] + np.random.default_rng(0).normal(
        size=(size**2, 24)
    )
    som = {"topology": topology, "training": training, "neighborhood": neighborhood}
    som |= {"size": size, "epochs": 5, "sigma_decay": decay, "lr_decay": decay}
    if size == 12:  # a narrow triangle would leave twin neurons, which only rounding tells apart
        som |= {"sigma_max": 0.4, "sigma_min": 0.2}
    settings = {f"som.{key}": value for key, value in som.items()}
    settings |= {
        "som.shuffle": False,
        "som.init_weights": cubes.saved(tmp_path, start, "start.npy"),
    }
    folder = run(cube, settings)
    history = oracle.train(pixels, start, **som)
    assert_fits(folder, pixels, history[-1], size, topology == "hexagonal")
    with np.load(folder / "model.npz") as model:  # the sample of the curves is all 500 pixels
        curves = np.c_[model["quantization_curve"], model["topographic_curve"]]
    expected = [
        oracle.errors(pixels, weights, size, topology == "hexagonal") for weights in history
    ]
    np.testing.assert_allclose(curves, expected, rtol=1e-9)


@pytest.mark.parametrize(
    "cube",
    [
        cubes.materials(),
        cubes.counts(),
        cubes.materials(4, 5, 700),
        cubes.materials(26, 27, 650),
        cubes.materials().astype(float).round() + 2.0**33,
    ],
    ids=["dense", "sparse", "more bands than pixels", "many bands", "beyond float32"],
)
def test_training_from_principal_components(run, cube):
    pixels = flat(cube)
    offset = 2.0**33 * (pixels.min() > 2.0**33)
    expected = oracle.train(pixels - offset, oracle.pca_start(pixels - offset, 6), 6, 8)[-1]
    folder = run(cube)
    assert cubes.metrics(folder)["pixels"]["valid"] == len(pixels)
    assert_fits(folder, pixels, expected + offset, 6)


def test_a_neuron_that_nothing_pulls_keeps_its_weights(run, tmp_path):
    cube = cubes.materials()
    start = flat(cube)[:64] + 1e5 * (np.arange(64) > 0)[:, None]
    settings = {"som.size": 8, "som.epochs": 1, "som.neighborhood": "triangle"}
    folder = run(cube, settings | {"som.init_weights": cubes.saved(tmp_path, start, "start.npy")})
    kept = (cubes.weights(folder / "model.npz") == start).all(axis=1)
    np.testing.assert_array_equal(kept, oracle.grid_distances(8, True)[0] >= 1.5)


@pytest.mark.parametrize(
    "settings",
    [{"som.init": "random"}, {"som.training": "online"}, {"som.max_pixels": 300}],
    ids=str,
)
def test_the_seed_decides_every_random_choice(run, pipeline, settings):
    cube = cubes.materials()
    first, again, other = (
        cubes.weights(run(cube, pipeline | settings | {"seed": seed}) / "model.npz")
        for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_max_pixels_trains_on_that_many_and_colors_all(somrpm, tmp_path, pipeline):
    path = cubes.saved(tmp_path, cubes.materials())
    result = somrpm(
        "run", path, "-o", tmp_path / "out", *cubes.small(pipeline | {"som.max_pixels": 321})
    )
    assert "on 321 pixels" in result.stderr
    assert cubes.metrics(tmp_path / "out")["pixels"]["valid"] == 1200


@pytest.mark.parametrize(
    ("cube", "steps"),
    [
        (cubes.materials(260, 250, 140), {"preprocess": ["standardize"]}),
        (cubes.counts(160, 150, 300), {"preprocess": ["poisson"]}),
        (cubes.materials(260, 250, 140), cubes.DEFAULT),
        (cubes.counts(160, 150, 300), cubes.DEFAULT),
    ],
    ids=["dense", "sparse", "dense by default", "sparse by default"],
)
def test_same_bytes_whatever_the_threads_and_memory(run, somrpm, tmp_path, cube, steps):
    path = cubes.saved(tmp_path, cube)
    settings = steps | {"som.size": 10, "som.epochs": 14, "output.figures": True}
    refused = somrpm("run", path, "-o", tmp_path / "x", *cubes.small(settings), "--memory", "1M")
    least = refused.stderr.split("at least ")[1].split(".")[0]
    results = [
        cubes.contents(run(path, settings, *options))
        for options in (["--threads", 1], ["--threads", 2], ["--threads", 5], ["--memory", least])
    ]
    for result in results:
        del result["metrics.json"]
    assert {"model.npz", "similarity.png", "similarity.tif", "neurons.csv"} < results[0].keys()
    assert all(result == results[0] for result in results)
