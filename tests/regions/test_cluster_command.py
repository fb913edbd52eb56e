"""`somrpm cluster`."""

import cubes
import numpy as np
import pytest
import rasterio
import region_oracle as oracle
import spectral
import tifffile
from PIL import Image

WAVELENGTHS = 400 + 12.5 * np.arange(24)
PLACE = ["UTM", 1, 1, 500000, 4480000, 20, 20, 16, "North", "WGS-84"]


@pytest.fixture
def stripes():
    """Return four materials, from the commonest to the rarest, and each pixel's number."""
    random = np.random.default_rng(0)
    truth = np.tile(np.repeat([1, 2, 3, 4], [16, 12, 8, 4]), (30, 1))
    cube = random.uniform(200, 1000, (5, 24))[truth] + random.normal(0, 8, (30, 40, 24))
    truth[0, :3], cube[0, :3] = 0, np.nan
    return cube.astype(np.float32), truth


def test_classes_are_the_materials(somrpm, run, stripes, tmp_path):
    (cube, truth), out = stripes, tmp_path / "classes"
    keys = {"wavelength": WAVELENGTHS, "wavelength_units": "nm", "map_info": PLACE}
    folder = run(
        cubes.saved_envi(tmp_path, cube, **keys), oracle.PUBLISHED | {"preprocess": ["sqrt"]}
    )
    assert somrpm("cluster", folder, "-o", out, "-k", 4, "--threads", 1).exit_code == 0
    with rasterio.open(out / "classes.tif") as raster:
        assert (raster.read(1) == truth).all()
        assert (raster.crs.to_epsg(), raster.transform.c, raster.nodata) == (32616, 500000, 0)
        colors = np.array([raster.colormap(1)[value] for value in range(5)])
    assert (np.asarray(Image.open(out / "classes.png")) == colors[truth]).all()
    assert len(np.unique(colors, axis=0)) == 5

    names = [f"class {value}" for value in range(1, 5)]
    means = [cube[truth == value].mean(0, float) for value in range(1, 5)]
    table = oracle.table(out / "spectra.csv")
    np.testing.assert_allclose([oracle.numbers(table[name]) for name in names], means)
    library = spectral.envi.open(out / "spectra.hdr")
    assert (library.names, library.bands.centers) == (names, WAVELENGTHS.tolist())
    np.testing.assert_allclose(library.spectra, means, 1e-6)
    assert oracle.table(out / "classes.csv")["pixels"] == ["477", "360", "240", "120"]
    assert (cubes.metrics(out)["k"], cubes.metrics(out)["k_chosen"]) == (4, False)

    first = cubes.contents(out)
    somrpm("cluster", folder, "-o", out, "-k", 4, "--threads", 3)
    assert cubes.contents(out) | {"metrics.json": 0} == first | {"metrics.json": 0}
    refused = somrpm("cluster", folder, "-o", out, "-k", 37)
    assert (refused.exit_code, "distinct neurons" in refused.stderr) == (2, True)


def test_another_scene_gets_the_models_classes(somrpm, run, stripes, tmp_path):
    (cube, truth), out = stripes, tmp_path / "classes"
    part = cubes.saved(tmp_path, np.stack([cube[:, 26:], cube[::-1, 26:]], axis=2))
    options = cubes.sets(cubes.PICTURE_ONLY)
    model = run(cube, oracle.PUBLISHED) / "model.npz"
    somrpm("apply", model, part, "-o", tmp_path / "part", *options)
    assert somrpm("cluster", tmp_path / "part", "-o", out).exit_code == 0
    assert np.array_equal(tifffile.imread(out / "classes.tif"), [truth[:, 26:]] * 2)
    assert set(oracle.table(out / "spectra.csv")["class 1"]) == {""}
    assert spectral.envi.open(out / "spectra.hdr").names == ["class 2", "class 3", "class 4"]
