import hashlib
import re
import uuid

import cubes
import numpy as np
import pytest
from pyimzml.ImzMLParser import ImzMLParser

from somrpm import open_cube
from somrpm.cube import PixelSize
from somrpm.io.writers.imzml import write_imzml

MASSES = np.array([301.5, 100.25, 760.5851, 420.0, 512.125, 640.0])
RISING = np.argsort(MASSES)
CUBE = cubes.materials(5, 7, 6)


@pytest.fixture
def volume(tmp_path):
    """Two slices with a pixel size, a pixel that was not acquired, and a constant peak."""
    values = np.stack([CUBE, CUBE + 1]).astype(float)
    values[..., 3] = 0
    valid = np.ones((2, 5, 7), bool)
    valid[1, 2, 3] = False
    blocks = [(mask, plane[mask]) for mask, plane in zip(valid, values, strict=True)]
    write_imzml(tmp_path / "in.imzML", blocks, MASSES, (2, 5, 7), PixelSize(25e-6, 5e-5), False)
    return tmp_path / "in.imzML", values[..., RISING], valid


def test_pyimzml_and_we_read_what_was_measured(somrpm, volume, tmp_path):
    (source, values, valid), output = volume, tmp_path / "peaks.imzML"
    result = somrpm("reduce", source, "-o", output)
    assert result.exit_code == 0 and "Warning" not in result.stderr, result.stderr
    with ImzMLParser(output) as parser:
        assert parser.coordinates == [(x + 1, y + 1, z + 1) for z, y, x in np.argwhere(valid)]
        assert parser.spectrum_mode == "centroid"
        assert [parser.imzmldict[f"pixel size {axis}"] for axis in "xy"] == [25, 50]
        for index, spectrum in enumerate(values[valid]):
            assert np.array_equal(parser.getspectrum(index), [MASSES[RISING], spectrum])
    text, binary = output.read_text(), output.with_suffix(".ibd").read_bytes()
    assert f'name="ibd SHA-1" value="{hashlib.sha1(binary).hexdigest().upper()}"' in text
    assert uuid.UUID(re.search(r'identifier" value="(.*?)"', text)[1]).bytes == binary[:16]
    cube = open_cube(output)
    assert cube.pixel_size == (25e-6, 5e-5, None)
    assert np.array_equal(cube.read_mask(0, 10), valid.reshape(10, 7))
    assert np.array_equal(cube.read(0, 10)[valid.reshape(10, 7)], values[valid])
    assert somrpm("reduce", source, "-o", output, "--threads=1").exit_code == 0
    assert (output.read_text(), output.with_suffix(".ibd").read_bytes()) == (text, binary)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["in.imzML", "-o", "in.imzML"], "would replace the input"),
        (["in.imzML", "-o", "in.imzml"], "would replace the input"),
        (["in.imzML", "-o", "x.imzML", "--method", "pca"], "features have no m/z"),
        (["cube.npy", "-o", "x.imzML"], "has no m/z axis"),
    ],
)
def test_refusals_write_nothing(somrpm, volume, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    cubes.saved(tmp_path, CUBE)
    before = cubes.contents(tmp_path)
    result = somrpm("reduce", *words)
    assert result.exit_code == 2 and message in result.stderr
    assert cubes.contents(tmp_path) == before
