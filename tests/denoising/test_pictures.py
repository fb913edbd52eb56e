"""What the default picture must show, with no settings."""

import logging

import known_scenes as known
import numpy as np
import pytest

from somrpm import SOMRPM


def fitted(cube, settings=None, **options):
    model = SOMRPM(config=settings, epochs=30)
    return model.fit_transform(cube, **options), model.model_.preparation.denoiser.choices


def apart(first, second):
    return np.linalg.norm(first - second, axis=-1)


@pytest.mark.parametrize(
    ("make", "kind", "floor", "each"),
    [
        (lambda: known.counts(7), "counts", 0.92, 0.7),
        (lambda: known.counts(7, mean=5), "counts", 0.78, 0.3),
        (lambda: known.shade(7, 128), "optical", 0.92, 0.7),
        (lambda: known.intensities(7, 128), "multiplicative", 0.92, 0.7),
        (known.indian_pines, "optical", 0.82, 0.3),
    ],
    ids=["counts", "five counts", "shade", "intensities", "Indian Pines"],
)
def test_materials_can_be_named_from_their_colors(make, kind, floor, each):
    cube, truth = make()
    picture, choices = fitted(cube)
    recalls = known.recalls(picture, truth)
    assert (choices.noise, choices.signal, choices.radius) == (kind, True, 4)
    assert recalls.mean() >= floor and recalls.min() >= each


@pytest.mark.parametrize(
    ("make", "floor"), [(lambda: known.counts(7, 112), 0.9), (known.indian_pines, 0.82)]
)
@pytest.mark.parametrize("times", [2, 2.5])
def test_pixels_that_resampling_repeats_do_not_hide_the_noise(make, floor, times):
    cube, truth = make()
    source = (np.arange(int(len(cube) * times)) / times).astype(int)
    picture, _ = fitted(cube[np.ix_(source, source)])
    firsts = np.unique(source, return_index=True)[1]
    assert known.recalls(picture[np.ix_(firsts, firsts)], truth).mean() >= floor


@pytest.mark.parametrize("light", ["without noise", "one count", "an even patch"])
def test_neighbors_that_are_equal_by_nature_are_no_copies(light, caplog):
    random = np.random.default_rng(0)
    cube = random.dirichlet(np.ones(30), 8).repeat(8, axis=0)[:, None].repeat(64, axis=1)
    if light != "without noise":
        cube = random.poisson(cube * (1 if light == "one count" else 500))
    if light == "an even patch":
        cube[:20, :20] = cube[0, 0]
    assert (cube[1:] == cube[:-1]).all(axis=2).mean() > 0.08
    with caplog.at_level(logging.INFO, "somrpm"):
        fitted(cube)
    assert "of signal" in caplog.text and "copies" not in caplog.text


@pytest.mark.parametrize(
    ("make", "share", "times", "floor"),
    [
        (lambda: known.counts(7, 128), 1e-5, 20, 0.92),
        (lambda: known.counts(7, 128), 1e-4, 1, 0.9),
        (known.indian_pines, 1e-5, 20, 0.82),
        (known.indian_pines, 1e-4, 1, 0.82),
    ],
)
def test_hot_values_do_not_outweigh_the_materials(make, share, times, floor, caplog):
    cube, truth = make()
    hot = np.random.default_rng(1).random(cube.shape) < share
    with caplog.at_level(logging.INFO, "somrpm"):
        picture, _ = fitted(np.where(hot, times * float(cube.max()), cube).astype(np.float32))
    assert known.recalls(picture, truth).mean() >= floor
    assert "stray values" in caplog.text


def test_the_specks_of_one_ion_are_no_hot_values(caplog):
    cube, truth = known.counts(7, 128)
    assert np.count_nonzero(truth == known.SPECKS) > 5
    with caplog.at_level(logging.INFO, "somrpm"):
        fitted(cube)
    assert "of signal" in caplog.text and "stray values" not in caplog.text


def test_pixels_of_junk_do_not_outweigh_the_materials():
    (cube, truth), random = known.counts(7, 128), np.random.default_rng(1)
    broken = random.random(truth.shape) < 0.003
    cube[broken] = random.integers(cube.max(), size=cube[broken].shape)
    assert known.recalls(fitted(cube)[0], truth).mean() >= 0.92


def test_single_pixels_of_many_materials_are_no_stray_values(caplog):
    random, truth = np.random.default_rng(10), np.ones((128, 128), int)
    spectra = 200 * random.dirichlet(np.full(150, 0.2), 11)
    truth.flat[random.choice(truth.size, 200, replace=False)] = np.arange(2, 12).repeat(20)
    with caplog.at_level(logging.INFO, "somrpm"):
        picture, _ = fitted(random.poisson(spectra[truth - 1]))
    assert known.recalls(picture, truth).mean() >= 0.92
    assert "of signal" in caplog.text and "stray values" not in caplog.text


def over_total(cube):
    return (cube / cube.sum(axis=2, keepdims=True).clip(1)).astype(np.float32)


@pytest.mark.parametrize("bands", [slice(None), slice(3, None)], ids=["all peaks", "some left out"])
def test_counts_that_were_normalized_to_their_total_still_show_their_materials(bands):
    cube, truth = known.counts(7, 128)
    picture, _ = fitted(over_total(cube)[..., bands])
    assert known.mean_delta_e(picture) > 40 and known.recalls(picture, truth).mean() >= 0.92


@pytest.mark.parametrize(
    "normalized", [over_total, lambda cube: cube - cube.mean(axis=2, keepdims=True)]
)
@pytest.mark.parametrize("bands", [6, 30])
def test_a_constant_total_does_not_hide_the_noise(normalized, bands):
    cube, truth = known.counts(7, 96, mean=3000)
    cube = cube.reshape(96, 96, bands, -1).mean(axis=3)
    picture, choices = fitted(normalized(cube))
    assert choices.radius == 4 and choices.directions < 20
    assert known.mean_delta_e(picture) > 40 and known.recalls(picture, truth).mean() >= 0.92


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_simulated_peaks_whose_tails_underflow(dtype, noise):
    random, truth = np.random.default_rng(0), 1 + np.arange(48 * 40).reshape(48, 40) // 480
    peaks = np.exp(-((np.arange(120) - np.c_[[40, 50, 60]]) ** 2) / 8)
    cube = (random.random((5, 3)) @ peaks)[truth] * random.lognormal(0, noise, (48, 40, 120))
    picture, _ = fitted(cube.astype(dtype))
    assert known.recalls(picture, truth).min() > 0.98


def test_a_band_that_is_next_to_nothing_in_most_pixels_does_not_outweigh_the_others():
    random, truth = np.random.default_rng(0), 1 + np.arange(50 * 40).reshape(50, 40) // 400
    spectra = np.exp(-((np.arange(100) - np.arange(6)[:, None] * 15) ** 2) / 8)
    picture, _ = fitted(spectra[truth] * random.lognormal(0, 0.05, (50, 40, 1)))
    assert known.recalls(picture, truth).min() > 0.98


@pytest.mark.parametrize("shape", [(145, 145), (1, 145 * 145), (145 * 145, 1)])
def test_unrelated_neighbors_are_not_averaged(shape):
    cube, truth = known.shuffled(*known.indian_pines())
    picture, choices = fitted(cube.reshape(*shape, -1))
    assert choices.radius == 0
    assert known.recalls(picture, truth).mean() >= 0.65


def test_counts_in_a_folded_table_still_show_their_materials():
    cube, truth = known.shuffled(*known.counts(3, 96, mean=300))
    picture, choices = fitted(cube)
    assert (choices.noise, choices.radius) == ("counts", 0)
    assert known.recalls(picture, truth)[:6].mean() > 0.9


def test_one_scan_line_is_averaged_along_itself():
    cube, truth = known.counts(3, 96)
    line, truth = cube.reshape(1, -1, known.PEAKS), truth.reshape(1, -1)
    averaged, plain = (fitted(line, {"denoise.radius": each})[0] for each in ("auto", 0))
    assert known.recalls(averaged, truth)[:6].mean() > known.recalls(plain, truth)[:6].mean() + 0.1


def test_thin_layers_of_a_volume_keep_their_colors():
    cube, truth = known.layers(2)
    picture, _ = fitted(cube, {"input.axes": "zyxb"})
    assert known.recalls(picture, truth).min() > 0.95


def gaussian(seed, mean, shape):
    return np.random.default_rng(seed).normal(mean, 5, shape)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "make",
    [
        lambda seed: known.blank(seed, 96)[0],
        lambda seed: np.random.default_rng(seed).poisson(40, (60, 60, 30)).astype(np.uint16),
        lambda seed: gaussian(seed, 100, (64, 64, 60)),
        lambda seed: gaussian(seed, 0, (40, 50, 200)),
        lambda seed: gaussian(seed, 100, (80, 80, 3)),
    ],
    ids=["sparse counts", "dense counts", "Gaussian", "centered", "three bands"],
)
def test_noise_gives_an_even_picture_and_says_so(make, seed, caplog):
    logging.getLogger("somrpm").addHandler(caplog.handler)
    try:
        picture, choices = fitted(make(seed))
    finally:
        logging.getLogger("somrpm").removeHandler(caplog.handler)
    assert known.mean_delta_e(picture) <= 10
    assert not choices.signal and "Nothing rose above the noise" in caplog.text


@pytest.mark.parametrize("noise", [0, 10, 300])
@pytest.mark.parametrize("of", ["material", "brightness"])
def test_a_gradient_stays_a_gradient(of, noise):
    spectra = known.indian_pines()[0][[20, 120], [20, 100]].astype(float)
    end = spectra[1] if of == "material" else 2 * spectra[0]
    cube = np.linspace(spectra[0], end, 160) + gaussian(0, 0, (60, 160, 200)) * noise / 5
    colors = known.lab(fitted(cube)[0]).mean(axis=0)
    steps, span = apart(colors[1:], colors[:-1]), apart(colors[0], colors[-1])
    assert span > 50 and steps.max() < 5 and steps.sum() < 3 * span


def test_with_little_noise_nothing_is_averaged():
    cube, _ = known.shade(1, 64)
    clean = np.tile(np.linspace(cube[0, 0], cube[40, 40], 40), (30, 1, 1))
    assert fitted(clean + gaussian(0, 0, clean.shape) / 500)[1].radius == 0


@pytest.mark.parametrize("size", [60, 400])
@pytest.mark.parametrize("level", [40, 3000, 60000])
@pytest.mark.stress
def test_small_particles_on_a_belt_get_colors_of_their_own(size, level):
    cube = gaussian(0, 250, (size, size, 40)).astype(np.float32) / 5
    spots = [np.s_[9 + 15 * n : 12 + 15 * n, 7 + 11 * n : 10 + 11 * n] for n in range(3)]
    for n, spot in enumerate(spots):
        cube[spot] += level * (1 + 0.5 * np.sin(np.arange(40) / (2 + n) + n))
    colors = known.lab(fitted(cube)[0])
    own = np.array([colors[spot].mean(axis=(0, 1)) for spot in [np.s_[50:, 50:], *spots]])
    assert apart(own[:, None], own)[np.triu_indices(4, 1)].min() >= 15
    assert apart(colors[50:, 50:], own[0]).mean() < 10


def test_twenty_target_pixels_stand_out():
    cube, truth = known.indian_pines()[0].astype(np.float32), np.ones((145, 145), int)
    random = np.random.default_rng(0)
    for number, (row, col) in enumerate(random.integers(143, size=(10, 2))):
        truth[row : row + 2, col] = 2
        cube[row : row + 2, col] *= 1 + 0.1 * np.sin(np.arange(200) / (4 + number % 3))
    assert known.recalls(fitted(cube)[0], truth).mean() >= 0.85


def test_ignoring_brightness_gives_a_material_one_color_in_any_shade():
    cube, truth = known.shade(2, 96)

    def scatter(settings):
        colors = known.lab(fitted(cube, settings)[0])
        groups = [colors[truth == value] for value in np.unique(truth) if value < known.VEINS]
        return np.mean([apart(group, np.median(group, axis=0)).mean() for group in groups])

    assert scatter({"denoise.brightness": "ignore"}) < 3 < 8 < scatter({"denoise.brightness": 1})


def spoil(cube, fault):
    random, cube = np.random.default_rng(0), cube.astype(np.float32)
    if fault == "column":
        cube[:, 70, 30] = -9999
    elif fault == "dead element":
        cube[:, 70, 30] = 0
    elif fault == "hot element":
        cube[:, 70, 30] = random.uniform(3e4, 6e4, len(cube))
    elif fault == "gaps":
        cube[random.random(cube.shape) < 0.01] = np.nan
    else:
        cube[random.random(cube.shape[:2]) < 0.01] = fault
    return cube


@pytest.fixture(scope="module")
def clean():
    return fitted(known.indian_pines()[0])[0]


@pytest.mark.parametrize("fault", ["column", "dead element", "hot element", "gaps", 65535, 9.97e36])
@pytest.mark.stress
def test_bad_values_cost_no_legibility(fault, clean):
    cube, truth = known.indian_pines()
    spoilt = fitted(spoil(cube, fault))[0]
    assert known.recalls(spoilt, truth).mean() > known.recalls(clean, truth).mean() - 0.05
    colors, labeled = known.lab(spoilt), (truth[:, 70] == truth[:, 71]) & (truth[:, 70] > 0)
    assert np.median(apart(colors[labeled, 70], colors[labeled, 71])) < 10


def forest(through_air):
    """Return two materials. In half of the first, two bands near 1,940 nm are wrong."""
    places = np.arange(420, 2440, 10.0)
    if through_air:
        places = places[(places < 1800) | (places > 1930)]
    cube = np.full((40, 40, len(places)), 2000.0) + gaussian(0, 0, (40, 40, len(places))) * 4
    cube[20:] += 300 * np.sin(places / 150)
    cube[:20, :20, np.isin(places, [1940, 1950])] += 1500
    return cube, places


@pytest.mark.parametrize("through_air", [True, False])
def test_water_vapor_counts_only_in_a_laboratory(through_air):
    cube, places = forest(through_air)
    picture, choices = fitted(cube, wavelengths=places)
    colors = known.lab(picture)
    difference = apart(colors[:20, :20].mean(axis=(0, 1)), colors[:20, 20:].mean(axis=(0, 1)))
    assert bool(choices.water_vapor_bands) == through_air
    assert difference < 5 if through_air else difference > 20
