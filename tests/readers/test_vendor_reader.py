"""Instrument makers' files: the choice of signal, its axes, and its companion files."""

import gc
import json
import struct
import sys

import h5py
import numpy as np
import pytest
import zarr
from rsciio import hspy, ripple

from somrpm.errors import InputError, ResourceError
from somrpm.io.readers import open_cube, open_plane
from somrpm.io.readers.formats import format_of

CUBE = np.random.default_rng(0).integers(1, 999, (5, 6, 7)).astype("u2")


def axis(name, units, scale=1.0, offset=0.0, navigate=True):
    return {"name": name, "units": units, "scale": scale, "offset": offset, "navigate": navigate}


Y, X = axis("y", "nm", -2.0), axis("x", "µm", 0.5)
LOSS = axis("Energy loss", "eV", 8.0, 700.0, navigate=False)
IMAGE = [Y | {"navigate": False}, X | {"navigate": False}]


def signal(data, axes, title="map"):
    axes = [each | {"size": size} for each, size in zip(axes, data.shape, strict=True)]
    metadata = {"General": {"title": title}, "Signal": {"signal_type": ""}}
    empty = ("original_metadata", "tmp_parameters", "learning_results", "models")
    entry = {"data": data, "axes": axes, "metadata": metadata} | {key: {} for key in empty}
    return entry | {"attributes": {"_lazy": False}, "package_info": {"name": "", "version": ""}}


def saved(path, first, *others):
    hspy.file_writer(str(path), first, show_progressbar=False)
    for entry in others:
        other, name = saved(path.with_name("other.hspy"), entry), entry["metadata"]["General"]
        with h5py.File(path, "r+") as file, h5py.File(other) as source:
            source.copy(f"Experiments/{name['title']}", file["Experiments"])
    return path


def assert_is_the_map(cube):
    np.testing.assert_array_equal(cube.read(0, 5), CUBE)
    np.testing.assert_array_equal(cube.axis.values, 700 + 8 * np.arange(7))
    assert (cube.axis.title, cube.pixel_size) == ("energy loss (eV)", (5e-7, 2e-9, None))


@pytest.mark.parametrize(
    ("order", "axes"),
    [
        ((0, 1, 2), [Y, X, LOSS]),
        ((1, 0, 2), [X, Y, LOSS]),
        ((2, 0, 1), [LOSS | {"navigate": True}, *IMAGE]),  # as Gatan stores it
    ],
)
def test_a_map_keeps_its_axes_in_any_order(tmp_path, order, axes):
    assert_is_the_map(open_cube(saved(tmp_path / "x.hspy", signal(CUBE.transpose(order), axes))))


def test_a_zspy_folder_is_read(tmp_path):
    group = zarr.open_group(tmp_path / "x.zspy", mode="w", zarr_format=2)
    group.create_array("Experiments/map/data", data=CUBE, chunks=(2, 3, 7))
    for at, each in enumerate([Y, X, LOSS]):
        group.create_group(f"Experiments/map/axis-{at}", attributes=each)
    cube = open_cube(tmp_path / "x.zspy")
    assert_is_the_map(cube)
    assert tmp_path / "x.zspy/Experiments/map/data/0.0.0" in cube.files


def test_ripple_is_named_by_either_file_but_a_header_makes_it_envi(tmp_path):
    files = tmp_path / "x.rpl", tmp_path / "x.raw"
    ripple.file_writer(str(files[0]), signal(CUBE, [Y, X, LOSS]))
    for file in files:
        assert_is_the_map(cube := open_cube(file))
        assert cube.files == files
    (tmp_path / "x.hdr").write_text("ENVI")
    assert format_of(files[1]) == "envi"


def test_falling_raman_shifts_are_no_wavelengths(tmp_path, somrpm):
    shifts = [1800.0, 1500, 1300, 1000, 700, 500, 450]
    raman = {"name": "Raman Shift", "units": "1/cm", "axis": np.array(shifts), "navigate": False}
    path = saved(tmp_path / "x.hspy", signal(CUBE, [Y, X, raman]))
    facts = json.loads(somrpm("info", path, "--json").stdout)
    assert (facts["axis"], facts["axis_unit"], facts["wavelengths_nm"]) == (shifts, "1/cm", None)


def test_the_one_map_is_chosen_and_several_are_listed(tmp_path):
    first, survey = signal(CUBE, [Y, X, LOSS]), signal(np.ones((40, 40)), IMAGE, "survey")
    assert_is_the_map(open_cube(saved(tmp_path / "a.hspy", first, survey)))
    assert open_plane(tmp_path / "a.hspy").rows == 40
    path = saved(tmp_path / "b.hspy", first, signal(CUBE + 1, [Y, X, LOSS], "low loss"))
    with pytest.raises(InputError, match=r"input\.variable to one of: 'low loss' .*'map'"):
        open_cube(path)
    assert_is_the_map(open_cube(path, variable="MAP"))
    with pytest.raises(InputError, match="no signal named 'x'"):
        open_cube(path, variable="x")


def test_a_line_scan_is_one_row_unless_it_is_folded(tmp_path):
    path = saved(tmp_path / "x.hspy", signal(CUBE.reshape(30, 7), [X, LOSS]))
    for cube, rows in ((open_cube(path), 1), (open_cube(path, shape=(5, 6)), 5)):
        np.testing.assert_array_equal(cube.read(0, rows), CUBE.reshape(rows, -1, 7))
        assert cube.axis.values[0] == 700


@pytest.mark.parametrize(
    ("data", "axes", "message"),
    [
        (CUBE[0, 0], [LOSS], "a single spectrum"),
        (CUBE[0, :1], [X, LOSS], "a single spectrum"),
        (CUBE[0], IMAGE, "an image"),
        (CUBE, [axis("Time", "s"), *IMAGE], "input.axes=byx"),
    ],
)
def test_what_is_no_spectrum_image_is_named(tmp_path, data, axes, message):
    with pytest.raises(InputError, match=message):
        open_cube(saved(tmp_path / "x.hspy", signal(data, axes)))


def test_a_file_is_closed_with_its_cube(tmp_path):
    open_cube(saved(tmp_path / "x.hspy", signal(CUBE, [Y, X, LOSS]))).read(0, 1)
    gc.collect()
    with h5py.File(tmp_path / "x.hspy", "w") as file:
        assert not list(file)


def wdf(x, y, flag):
    """Write the spectra of CUBE at these columns and rows, in that order."""
    count = len(x)

    def block(name, body):
        return struct.pack("<4sIQ", name, name == b"WDF1", 16 + len(body)) + body

    def stage(kind, steps):
        return struct.pack("<II16s", kind | 1 << 31, 5, b"stage") + (2.5 * steps - 80).tobytes()

    header = struct.pack("<44xIQQIIII32xII", 7, count, count, 1, 1, 7, 2, 1, 3).ljust(496, b"\0")
    shifts = np.linspace(1600, 1000, 7, dtype="f4")
    return b"".join([
        block(b"WDF1", header),
        block(b"DATA", CUBE[y, x, ::-1].astype("f4").tobytes()),
        block(b"YLST", struct.pack("<IIf", 4, 16, 0)),
        block(b"XLST", struct.pack("<II", 1, 1) + shifts.tobytes()),
        block(b"ORGN", struct.pack("<I", 2) + stage(3, x) + stage(4, y)),
        block(b"WMAP", struct.pack("<II6f4I", flag, 0, -80, -80, 0, 2.5, 2.5, 1, 6, 5, 1, 0)),
    ])  # fmt: skip


@pytest.mark.parametrize("flag", [0, 2, 4], ids=["rows", "columns", "snake"])
def test_renishaw_spectra_lie_where_the_stage_was(opened, capsys, flag):
    y, x = np.indices((5, 6))
    y, x = (y.T, x.T) if flag == 2 else (y, np.where(y % 2 * flag, 5 - x, x))
    cube = opened({"x.wdf": wdf(x.ravel(), y.ravel(), flag)})
    np.testing.assert_array_equal(cube.read(0, 5), CUBE)
    assert (cube.axis.title, cube.pixel_size[:2]) == ("Raman shift (1/cm)", (2.5e-6, 2.5e-6))
    assert not capsys.readouterr().out


@pytest.mark.parametrize("suffix", ["wdf", "dm4", "hspy", "spd", "pts", "rpl", "sur"])
def test_a_damaged_file_gives_one_message(opened, suffix):
    with pytest.raises(InputError, match=f"x.{suffix}"):
        opened({f"x.{suffix}": b"nothing of the kind"})


def test_without_the_extra_the_error_names_it(opened, monkeypatch):
    monkeypatch.setitem(sys.modules, "rsciio", None)
    with pytest.raises(ResourceError, match=r"pip install '\.\[vendor\]'"):
        opened({"x.wdf": b"WDF1"})
