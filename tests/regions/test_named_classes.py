"""`cluster` and `roi` with `--library` and `--polygons`."""

import csv

import cubes
import numpy as np
import pytest
import rasterio
import region_oracle as oracle
import spectral
import tifffile

from somrpm.io.readers.shapes import read_shapes
from somrpm_cli.figures.chart import Figure

WAVELENGTHS = 400 + 20.0 * np.arange(20)
SPECTRA = np.random.default_rng(0).uniform(200, 1000, (5, 20))
TRUTH = np.tile(np.repeat([0, 1, 2], [10, 8, 6]), (12, 1))
FORMULA, BRACES = "=SUM(1)", "clay}, $x^$ <b>"
LIBRARY = {FORMULA: 0, BRACES: 1, "sand": 3, "tar": 4}  # it lacks the third material
PLACE = ["UTM", 1, 1, 500000, 4480000, 10, 10, 16, "North", "WGS-84"]


@pytest.fixture(scope="module")
def scene(somrpm, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("named"), np.random.default_rng(1)
    cube = SPECTRA[TRUTH].repeat(2, 0).repeat(2, 1) + random.normal(0, 5, (24, 48, 20))
    keys = {"wavelength": WAVELENGTHS, "wavelength_units": "nm", "map_info": PLACE}
    path = cubes.saved_envi(folder, cube.astype(np.float32), **keys)
    options = cubes.small(cubes.PICTURE_ONLY | {"input.bin": 2})
    assert somrpm("run", path, "-o", folder / "run", *options).exit_code == 0
    with (folder / "library.csv").open("w", newline="") as file:
        rows = np.column_stack([WAVELENGTHS, SPECTRA[list(LIBRARY.values())].T / 1e4]).tolist()
        csv.writer(file).writerows([["wavelength (nm)", *LIBRARY], *rows])
    return folder / "run", folder / "library.csv"


def test_classes_get_names_areas_and_polygons(somrpm, scene, tmp_path, monkeypatch):
    written = []
    monkeypatch.setattr(Figure, "text", lambda _, x, y, text, *more, **style: written.append(text))
    (folder, library), names = scene, [FORMULA, BRACES, "unknown"]
    result = somrpm("cluster", folder, "-o", tmp_path, "-k", 3, "--library", library, "--polygons")
    assert f"Class 1 is {FORMULA} (0." in result.stderr
    assert "Class 3 is unknown; nearest are" in result.stderr
    assert {f"class {at}: {name}" for at, name in enumerate(names, 1)} <= set(written)
    table = oracle.table(tmp_path / "classes.csv")
    assert table["name"] == [f"'{FORMULA}", *names[1:]]
    assert [row["name"] for row in cubes.metrics(tmp_path)["classes"]] == names
    assert oracle.numbers(table["area_m2"]).tolist() == (400 * np.bincount(TRUTH.flat)).tolist()
    unit = SPECTRA / np.linalg.norm(SPECTRA, axis=1, keepdims=True)
    others = np.sort(np.degrees(np.arccos(unit[2] @ unit[list(LIBRARY.values())].T)))
    found = [float(table[key][2]) for key in ("runner_up_1_angle", "runner_up_2_angle")]
    assert found == pytest.approx(others[:2], abs=0.1)
    with rasterio.open(tmp_path / "classes.tif") as raster:
        assert raster.tags(1)["CLASS_2"] == f"class 2: {BRACES}"
    assert len(spectral.envi.open(tmp_path / "spectra.hdr").names) == 3
    fields = read_shapes(tmp_path / "classes.gpkg").fields
    assert sorted(zip(fields["class"], fields["name"], fields["color"], strict=True)) == list(
        zip([1, 2, 3], names, table["color"], strict=True)
    )


def test_a_region_is_judged_by_the_whole_scene(somrpm, scene, tmp_path):
    (folder, library), out = scene, tmp_path / "roi"
    named = "roi", folder, "-o", out, "--mode", "selection", "--library", library
    assert somrpm(*named, "--rect", "0,18,6,24", "--polygons").exit_code == 0
    row = cubes.metrics(out)["region"]
    assert (row["name"], row["area_m2"]) == ("unknown", 36 * 400)
    assert row["angle"] > 1 > cubes.metrics(out)["max_angle"]

    (out / "region.gpkg").rename(shapes := tmp_path / "region.gpkg")
    mask = cubes.raster(out / "mask.tif")
    assert somrpm(*named, "--shapes", shapes, "--max-angle", 89, "--polygons").exit_code == 0
    assert cubes.metrics(out)["region"]["name"] == row["runner_up_1"]
    np.testing.assert_array_equal(cubes.raster(out / "mask.tif"), mask)

    assert somrpm(*named, "--rect", "0,10,6,18").exit_code == 0
    assert oracle.table(out / "region.csv")["name"] == [BRACES]
    assert not (out / "region.gpkg").exists()


def test_matching_options_need_a_library_that_is_no_output(somrpm, scene, tmp_path):
    folder, library = scene
    (own := tmp_path / "spectra.csv").write_bytes(library.read_bytes())
    for options, words in (
        (["--continuum"], "need a --library"),
        (["--library", library, "--max-angle", "nan"], "out of range"),
        (["--library", own], "would replace the input"),
    ):
        result = somrpm("cluster", folder, "-o", tmp_path, *options)
        assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


def test_a_volume_has_depths_in_micrometers_and_a_volume(somrpm, run, tmp_path):
    stack = cubes.materials(24, 8, 6).reshape(3, 8, 8, 6).transpose(0, 3, 1, 2)
    about = {"axes": "ZCYX", "spacing": 0.25, "unit": "um"}
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, resolution=(0.5, 0.5), metadata=about)
    folder, out = run(tmp_path / "a.tif", cubes.PICTURE_ONLY), tmp_path / "roi"
    assert (
        somrpm("roi", folder, "-o", out, "--rect", "0,0,2,5", "--mode", "selection").exit_code == 0
    )
    assert oracle.table(out / "depth.csv")["depth_um"] == ["0.0", "0.25", "0.5"]
    table = oracle.table(out / "region.csv")
    assert (table["area_m2"], table["volume_m3"]) == (["1.2e-10"], ["3e-17"])
