"""Choosing an array, its order and its metadata in .npy, .npz, MATLAB, HDF5 and TIFF files."""

import io
import struct
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import forms
import h5py
import numpy as np
import pytest
import scipy.io
from forms import BANDS, CUBE, NM
from reader_files import MZ, bif6, hdf5, mat, stack

from somrpm._runtime.scratch import Scratch
from somrpm.errors import ConfigError, InputError
from somrpm.io.readers import open_cube, sources


def npz(**arrays):
    return {"x.npz": lambda path: np.savez(path, **arrays)}


@pytest.mark.parametrize(
    ("files", "settings", "values", "unit"),
    [
        (npz(cube=CUBE, mz=MZ), {}, MZ, "m/z"),
        (npz(cube=CUBE, wavenumbers=NM), {}, NM, "1/cm"),
        (npz(cube=CUBE, wavelength_um=NM / 1000), {}, NM, "nm"),
        (npz(cube=CUBE, k=NM), {"wavelengths": "k", "unit": "cm-1"}, NM, "1/cm"),
        ({"x.mat": mat({"s": {"cube": CUBE, "Wavelengths": NM / 1000}})}, {}, NM, "nm"),
        ({"x.h5": hdf5({"c": CUBE}, {"wavelength": NM})}, {}, NM, "nm"),
        ({"x.bif6": bif6()}, {}, MZ, "m/z"),
    ],
)
def test_the_axis_is_found(opened, files, settings, values, unit):
    axis = opened(files, **settings).axis
    np.testing.assert_allclose(axis.values, values, rtol=1e-7)
    assert axis.unit == unit


def test_cf_attributes_multiply(opened):
    attributes = {"_FillValue": np.int16(-1), "scale_factor": 2.0, "add_offset": 5.0}
    cube = opened(
        {"x.nc": hdf5({"c": CUBE.astype("i2"), "g/good_wavelengths": forms.BBL}, attributes)}
    )
    assert (cube.nodata, set(cube.gain), set(cube.offset)) == (-1, {2}, {5})
    assert cube.bad_bands == (0, 8, 9)


@pytest.mark.parametrize("slip", [-48, 16])
def test_wrong_lengths_of_matlab_cells_are_forgiven_as_by_scipy(tmp_path, slip):
    cell = np.array([np.arange(9.0), "text"], object)
    mat({"s": {"include": cell, "data": CUBE}})(path := tmp_path / "x.mat")
    stored = bytearray(path.read_bytes())
    at = stored.index(struct.pack("<4I", 6, 8, 1, 0)) - 4
    struct.pack_into("<I", stored, at, struct.unpack_from("<I", stored, at)[0] + slip)
    path.write_bytes(stored)
    expected = scipy.io.loadmat(path, simplify_cells=True)["s"]["data"]
    np.testing.assert_array_equal(open_cube(path).read(0, 99), expected)


def test_named_dimensions_give_the_order(opened):
    def write(path):
        with h5py.File(path, "w") as file:
            file["c"] = CUBE.T
            for dimension, name in zip(file["c"].dims, ("band", "x", "y"), strict=True):
                file[name] = np.arange(file["c"].shape[("band", "x", "y").index(name)])
                file[name].make_scale()
                dimension.attach_scale(file[name])

    np.testing.assert_array_equal(opened({"x.nc": write}).read(0, 99), CUBE)


def test_chunks_never_written_hold_the_fill_value(opened):
    def write(path):
        with h5py.File(path, "w") as file:
            options = {"chunks": (12, 31, 17), "compression": "gzip", "fillvalue": 7}
            file.create_dataset("c", CUBE.shape, "f8", **options)[:12] = CUBE[:12]

    values = opened({"x.h5": write}).read(0, 99)
    assert (values[:12] == CUBE[:12]).all() and (values[12:] == 7).all()


def test_tiles_left_out_of_a_tiff_hold_nodata(opened):
    values = CUBE.copy()
    values[:16, :16] = -5
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True}
    for interleave in ("pixel", "band"):
        cube = opened({"x.tif": forms.tiff(values, nodata=-5, interleave=interleave, **tiles)})
        np.testing.assert_array_equal(cube.read(0, 99), values)


def test_pages_that_are_rows_are_read_so_unless_named_as_bands(opened):
    files = {"x.tif": stack(CUBE.astype("f4"))}
    np.testing.assert_array_equal(opened(files).read(0, 99), CUBE)
    assert opened(files, axes="byx").bands == len(CUBE)


def test_imagej_slice_labels_name_the_bands(opened):
    metadata = {"Labels": [f"{nm} nm" for nm in NM], "axes": "ZYX"}
    cube = opened(
        {"x.tif": stack(CUBE.transpose(2, 0, 1).astype("f4"), imagej=True, metadata=metadata)}
    )
    assert cube.axis.values.tolist() == NM.tolist()


def npy_header(shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        stream, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    return stream.getvalue()


def zipped(name, data):
    def write(path):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, data)

    return {"x.npz": write}


HOLLOW = hdf5({"c": None}, shape=(10**5, 10**4, 200), dtype="f4", chunks=True)
JASPER_LIKE = {"x.mat": mat({"Y": CUBE.reshape(-1, BANDS).T, "A": CUBE[..., :3]})}


@pytest.mark.parametrize(
    ("files", "settings", "error", "message"),
    [
        (JASPER_LIKE, {}, InputError, r"input.shape=\[23,31\]"),
        (JASPER_LIKE, {"shape": (20, 31)}, ConfigError, "620 spectra"),
        (npz(a=np.ones((4, 4))), {"shape": (2, 2)}, ConfigError, "square"),
        (npz(a=CUBE), {"variable": "b"}, InputError, r"a \(23 x 31 x 17\)"),
        (npz(a=CUBE), {"axes": "yxx"}, ConfigError, "input.axes"),
        (npz(a=CUBE), {"order": "F"}, ConfigError, "input.order"),
        (npz(a=CUBE, w=NM[1:]), {"wavelengths": "w"}, InputError, "17 values"),
        (npz(a=CUBE * 1j, b=CUBE[..., :2]), {}, InputError, "complex"),
        (npz(a=np.array([{}])), {}, InputError, "no numeric array"),
        (npz(weights=np.ones((4, 3)), format_version=1), {}, InputError, "model"),
        ({"x.mat": mat({"a": CUBE * 1j})}, {}, InputError, "complex"),
        ({"x.npy": npy_header((10**6,) * 3)}, {}, InputError, "truncated"),
        (zipped("a.npy", npy_header((10**6,) * 3)), {}, InputError, "truncated"),
        (zipped("x.img", b"pixels"), {}, InputError, "Unpack"),
        ({"x.h5": HOLLOW}, {}, InputError, "10,000 times"),
    ],
)
def test_refusals_say_what_to_do(opened, files, settings, error, message):
    with pytest.raises(error, match=message):
        opened(files, **settings)


def test_threads_that_want_one_piece_decode_others_meanwhile(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PIECE_BYTES", 4)
    both, decoded = threading.Barrier(2, timeout=20), []

    def decode(region, out):
        decoded.append(region[0].start)
        both.wait()
        out[:] = region[0].start + 1

    source = sources.spooled(tmp_path, Scratch(), (8,), np.dtype("u1"), (4,), decode)
    with ThreadPoolExecutor(2) as pool:
        assert [part[0] for part in pool.map(source.get, [(slice(0, 2),)] * 2)] == [1, 1]
    assert source.whole().tolist() == [1] * 4 + [5] * 4
    assert sorted(decoded) == [0, 4]
