"""What every reader promises, checked on every format."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from reader_files import samples, write_files

from somrpm.config.schema import InputConfig
from somrpm.errors import InputError, SomrpmError
from somrpm.io.readers import open_cube, open_cubes, sources
from somrpm.io.readers.variables import selection

SAMPLES = samples()


@pytest.fixture(params=["whole", "pieces"])
def pieces(request, monkeypatch):
    """Small cubes also take the paths of large ones."""
    if request.param == "pieces":
        monkeypatch.setattr(sources, "PIECE_BYTES", 3000)
        monkeypatch.setattr(sources, "STREAM_BYTES", 1000)
        monkeypatch.setattr(sources, "SMALL_VALUES", 0)
        monkeypatch.setattr(sources, "TURNED_COLS", 7)


def assert_all_closed(folder):
    if sys.platform == "win32":  # psutil's search can hang, but an open file cannot be renamed
        for file in list(folder.iterdir()):
            file.rename(folder / "renamed").rename(file)
    else:
        assert not [file for file in psutil.Process().open_files() if str(folder) in file.path]


@pytest.mark.parametrize("name", SAMPLES)
def test_any_lines_come_out_right_on_any_thread(name, opened, pieces, tmp_path):
    files, settings, truth = SAMPLES[name]
    cube = opened(files, **settings)
    assert (cube.depth, cube.rows, cube.cols, cube.bands) == truth.shape
    assert sorted(cube.files) == sorted(tmp_path.iterdir())
    assert cube.path == tmp_path / next(iter(files))
    assert (cube.nodata, cube.gain, cube.offset, cube.read_mask) == (None,) * 4
    lines, chance = np.vstack(truth), random.Random(0)
    spans = [sorted(chance.sample(range(cube.lines + 1), 2)) for _ in range(12)]

    def check(span):
        block = cube.read(*span)
        assert block.dtype == cube.dtype and block.flags.aligned
        np.testing.assert_array_equal(block, lines[slice(*span)])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [*spans, (0, cube.lines), (cube.lines - 1, cube.lines + 5), (3, 3)]))
    assert_all_closed(tmp_path)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_cut_short_is_refused_or_lost_no_pixel(name, tmp_path):
    files, settings, truth = SAMPLES[name]
    path, refusals = write_files(tmp_path, files), 0
    for file in [file for file in tmp_path.iterdir() if file.suffix != ".hdr"]:
        whole = file.read_bytes()
        for length in (0, 7, 130, len(whole) // 3, len(whole) * 9 // 10, len(whole) - 30):
            file.write_bytes(whole[:length])
            try:
                cube = open_cube(path, **settings)
                np.testing.assert_array_equal(cube.read(0, cube.lines), np.vstack(truth))
            except InputError:
                refusals += 1
        file.write_bytes(whole)
    assert refusals >= 5


# The HDF5 library itself can crash or spin on damaged metadata, and imzML's XML is slow to parse.
@pytest.mark.parametrize(
    "name", [n for n in SAMPLES if not n.startswith(("hdf5", "mat73", "axes", "imzml"))]
)
def test_damaged_bytes_never_give_a_traceback(name, tmp_path):
    files, settings, _ = SAMPLES[name]
    path, chance = write_files(tmp_path, files), random.Random(1)
    whole = path.read_bytes()
    for _ in range(20):
        damaged, near = bytearray(whole), min(300, len(whole))
        for _ in range(2):
            damaged[chance.randrange(-near, near)] = chance.randrange(256)
        path.write_bytes(damaged)
        try:
            cube = open_cube(path, **settings)
            assert cube.read(0, 1).shape == (1, cube.cols, cube.bands)
        except SomrpmError as error:
            assert tmp_path.name in str(error)


@pytest.mark.parametrize(
    "name", ["envi_gzip", "tiff_lzw", "stack_deflate", "npz_fortran", "mat_packed", "hdf5_gzip"]
)
def test_damage_inside_packed_pixels_is_refused_when_read(name, opened, monkeypatch):
    monkeypatch.setattr(selection, "TESTED_ON_OPENING", 0)  # as a large file, it opens undecoded
    cube = opened(SAMPLES[name][0])
    file = cube.files[-1]
    data = bytearray(file.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 200] = b"\xff" * 200
    file.write_bytes(data)
    for _ in range(2):
        with pytest.raises(InputError, match="damaged"):
            cube.read(0, cube.lines)


@pytest.mark.parametrize("name", ["tiff_zstd_bands", "npz_fortran", "hdf5_lzf", "imzml_processed"])
def test_what_is_decoded_is_decoded_once(name, opened):
    cube = opened(SAMPLES[name][0])
    first = cube.read(0, cube.lines).copy()
    for file in cube.files:
        file.unlink()
    assert cube.decoded
    unwatched = cube.read.__wrapped__  # `read` itself refuses once a file is gone
    np.testing.assert_array_equal(unwatched(0, cube.lines), first)


def test_a_file_that_shrinks_after_opening_is_refused(opened):
    cube = opened(SAMPLES["envi_bsq"][0])
    cube.files[1].write_bytes(b"short")
    with pytest.raises(InputError, match="truncated"):
        cube.read(0, 5)


@pytest.mark.posix
def test_hundreds_of_cubes_hold_no_descriptors(tmp_path):
    paths = [write_files(tmp_path, SAMPLES[name][0]) for name in ("envi_bil", "npz_fortran")]
    before = psutil.Process().num_fds()
    cubes = open_cubes(paths * 150, InputConfig())
    assert all(cube.read(0, 2).any() for cube in cubes)
    assert psutil.Process().num_fds() < before + 8


def test_plain_formats_import_no_heavy_library(tmp_path):
    paths = [str(write_files(tmp_path, SAMPLES[name][0])) for name in ("envi_bil", "npy", "mat")]
    script = (
        "import sys, pathlib, somrpm.io.readers as r\n"
        "r.open_cubes([*map(pathlib.Path, sys.argv[1:])], r.InputConfig())\n"
        "print(*{'rasterio', 'h5py', 'scipy', 'tifffile', 'numba', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, *paths]).strip() == b""
