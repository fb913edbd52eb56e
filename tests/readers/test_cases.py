"""The files of cases.py, through `info` and `run`."""

import json

import cubes
import numpy as np
import pytest
import rasterio
from cases import CASES
from skimage.color import rgb2lab

SQUARE_SHARE = 0.02, 0.12  # of the valid pixels


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("name", CASES)
def test_the_facts_are_right_and_the_square_lies_in_its_place(name, somrpm, run, tmp_path):
    path, right = CASES[name](tmp_path)
    options = [word for setting in right.get("settings", []) for word in ("--set", setting)]
    result = somrpm("info", path, "--json", "--stats", *options)
    assert result.exit_code == 0, result.stderr
    info = json.loads(result.stdout)
    axis = info["wavelengths_nm"] or [0]
    got = info | {"valid": info["valid_pixels"], "nm": [min(axis), max(axis)]}
    for key in "bands", "valid", "mean", "nm":
        if right.get(key) is not None:
            np.testing.assert_allclose(got[key], right[key], rtol=1e-3, err_msg=key)

    folder = run(path, cubes.DEFAULT | {"som.size": 4, "color.palette": "solid"}, *options)
    with rasterio.open(folder / "similarity.tif") as raster:
        rgba, places = raster.read(), [right["inside"], right["outside"]]
        if "epsg" in right:
            assert raster.crs.to_epsg() == right["epsg"]
            places = [raster.index(*place) for place in places]
    assert np.min(places) >= 0
    lab = rgb2lab(rgba[:3].transpose(1, 2, 0))
    inside, outside = (np.linalg.norm(lab[rgba[3] > 0] - lab[place], axis=1) for place in places)
    assert SQUARE_SHARE[0] < np.mean(inside < outside) < SQUARE_SHARE[1]
