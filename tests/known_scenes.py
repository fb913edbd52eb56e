"""Seeded scenes whose materials are known, and scores that read nothing but the picture.

Materials 1-6 are broad patches, 7 is veins two pixels wide, 8 is grains of 4 x 4 pixels, and 9 is
single pixels. Blur raises both scores, but loses the last three.
"""

import warnings
from pathlib import Path

import numpy as np
import rasterio
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from skimage.color import rgb2lab

SAMPLE = Path(__file__).parents[1] / "sample_data"
VEINS, GRAINS, SPECKS = 7, 8, 9
PEAKS = 300
LAYERS = np.repeat([1, 2, 3, 4, 5], [8, 2, 8, 1, 11])


def indian_pines():
    cube = np.fromfile(SAMPLE / "indian_pines.img", "<u2").reshape(145, 145, 200)
    with warnings.catch_warnings(action="ignore"):
        return cube, rasterio.open(SAMPLE / "indian_pines_labels.tif").read(1)


def shuffled(cube, truth, seed=0):
    order = np.random.default_rng(seed).permutation(truth.size)
    pixels = cube.reshape(truth.size, -1)[order]
    return pixels.reshape(cube.shape), truth.ravel()[order].reshape(truth.shape)


def _field(random, size, width):
    smooth = gaussian_filter(random.standard_normal((size, size)), width, mode="wrap")
    return smooth / smooth.std()


def _materials(random, size):
    truth = 1 + np.argmax([_field(random, size, 12) for _ in range(6)], axis=0)
    ridge = _field(random, size, 24)
    truth[np.abs(ridge) < np.hypot(*np.gradient(ridge))] = VEINS
    for row, col in random.integers(size - 4, size=(size * size // 4000, 2)):
        truth[row : row + 4, col : col + 4] = GRAINS
    truth[tuple(random.integers(size, size=(2, size * size // 1500)))] = SPECKS
    return truth


def _ions(random, truth, mean, roughness):
    """Return the expected counts of related compounds, under a surface that changes the yield."""
    common = random.lognormal(0, 1.5, PEAKS)
    spread = np.array([0.6] * 6 + [1.0, 1.0, 0.6])[:, None]
    spectra = common * np.exp(spread * random.standard_normal((SPECKS, PEAKS)))
    spectra /= spectra.sum(axis=1, keepdims=True)
    spectra[-1] *= 0.2
    spectra[-1, np.argsort(common)[PEAKS // 2]] += 0.8
    spectra[-1] *= max(1, 25 / mean)
    yields = mean * np.exp(roughness * _field(random, truth.shape[-1], 5))
    return yields[..., None] * spectra[truth - 1]


def counts(seed=0, size=192, mean=20):
    random = np.random.default_rng(seed)
    truth = _materials(random, size)
    return random.poisson(_ions(random, truth, mean, 0.35)).astype(np.uint16), truth


def blank(seed=0, size=192):
    random, truth = np.random.default_rng(seed), np.ones((size, size), int)
    return random.poisson(_ions(random, truth, 20, 0)).astype(np.uint16), truth


def layers(seed=0, size=32):
    """Return slices x rows x cols x peaks: five layers, of which two are thin."""
    random, truth = np.random.default_rng(seed), LAYERS[:, None, None] * np.ones((size, size), int)
    return random.poisson(_ions(random, truth, 20, 0.35)).astype(np.uint16), truth


def intensities(seed=0, size=192):
    """Return peak areas with multiplicative noise, as MALDI gives them."""
    random = np.random.default_rng(seed)
    truth = _materials(random, size)
    areas = _ions(random, truth, 1e4, 0.35) * random.lognormal(0, 0.5, (size, size, 1))
    return (areas * random.lognormal(0, 0.6, areas.shape)).astype(np.float32), truth


def shade(seed=0, size=192):
    """Return spectra of the sample with sensor noise, under hill shade and cloud shadow."""
    random = np.random.default_rng(seed)
    truth, pixels = _materials(random, size), indian_pines()[0].reshape(-1, 200).astype(float)
    pixels = pixels[random.choice(len(pixels), 2000, replace=False)]
    pixels -= pixels.min(axis=0)
    shapes, chosen = pixels / np.linalg.norm(pixels, axis=1, keepdims=True), [0]
    while len(chosen) < SPECKS:
        gaps = np.linalg.norm(shapes[:, None] - shapes[chosen], axis=2).min(axis=1)
        chosen.append(np.argsort(gaps)[-20])
    light = np.exp(0.3 * _field(random, size, 8))
    light *= 1 - 0.65 * gaussian_filter(1.0 * (_field(random, size, 20) > 0.9), 2)
    clean = light[..., None] * pixels[chosen][truth - 1]
    noise = 0.02 * pixels.mean() * random.standard_normal(clean.shape)
    return np.rint(clean + noise).astype(np.int16), truth


def halves(cube, seed=0):
    """Deal each count to one of two halves by a coin, and put those side by side."""
    first = np.random.default_rng(seed).binomial(cube.astype(int), 0.5)
    return np.hstack([first, cube - first]).astype(np.uint16)


JITTER = 2.0  # in each of L, a and b: differences that nobody can see must not count
EXAMPLES, VOTERS, DRAWS = 300, 15, 5


def lab(picture):
    return rgb2lab(picture[..., :3])


def recalls(picture, truth):
    """Return each material's share of pixels that are named rightly from their colour alone.

    Their mean is the legibility. Truth 0 is unlabelled. Half of the pixels teach the others.
    """
    random, colors = np.random.default_rng(0), lab(picture).reshape(-1, 3)
    places = [np.flatnonzero(truth == value) for value in np.unique(truth[truth > 0])]
    names, right = np.arange(len(places)).repeat(EXAMPLES), []
    for _ in range(DRAWS):
        parts = [np.array_split(random.permutation(pixels), 2) for pixels in places]
        sides = [np.concatenate([random.choice(p[k], EXAMPLES) for p in parts]) for k in (0, 1)]
        taught, asked = (colors[s] + random.normal(0, JITTER, (len(s), 3)) for s in sides)
        votes = names[KDTree(taught).query(asked, VOTERS)[1], None] == np.arange(len(places))
        right.append((votes.sum(axis=1).argmax(axis=1) == names).reshape(len(places), -1))
    return np.mean(right, axis=(0, 2))


def agreement(picture):
    """Return the share of the colour variance that the picture's two halves have in common."""
    first, second = (half.reshape(-1, 3) for half in np.hsplit(lab(picture), 2))
    noise = ((first - second) ** 2).sum(axis=1).mean() / 2
    return 1 - noise / np.concatenate([first, second]).var(axis=0).sum()


def mean_delta_e(picture):
    colors = lab(picture).reshape(-1, 3)
    return np.linalg.norm(colors - np.random.default_rng(0).permutation(colors), axis=1).mean()


def named_classes(classes, truth):
    """Count the materials whose most usual class is that of no other."""
    return len({np.bincount(classes[truth == value]).argmax() for value in np.unique(truth)})


def least_delta_e(picture, truth, material):
    """Return how far a material's median colour lies from the nearest other material's."""
    colors = lab(picture)
    medians = {value: np.median(colors[truth == value], axis=0) for value in np.unique(truth)}
    own = medians.pop(material)
    return min(np.linalg.norm(own - other) for other in medians.values())
