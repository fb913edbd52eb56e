"""Time the default `run` on one cube in each kind of file.

The yardstick is what a user could do instead: read the file with its usual library, and run on an
array. Files are read from the page cache. mass_spectra.py times imzML.
"""

import argparse
import struct
import timeit
import warnings
from functools import partial

import h5py
import netCDF4
import numpy as np
import rasterio
import scipy.io
import spectral
import tifffile
import zarr
from harness import Target, attempt, print_header, print_row, run_tables
from processes import OUT, SOMRPM, timed
from scenes import cached, known_scene

TARGET = Target("at most", 1.5)
DIMENSIONS = ("y", "x", "band")


def write_envi(path, cube, interleave):
    spectral.envi.save_image(str(path), cube, interleave=interleave)


def write_geotiff(path, cube, **options):
    shape = dict(zip(("height", "width", "count"), cube.shape, strict=True))
    with rasterio.open(path, "w", "GTiff", dtype=cube.dtype, **shape, **options) as file:
        file.write(cube.transpose(2, 0, 1))


def write_stack(path, cube):
    tifffile.imwrite(path, cube.transpose(2, 0, 1))


def write_npz(path, cube):
    np.savez_compressed(path, cube=cube)


def write_mat5(path, cube):
    scipy.io.savemat(path, {"cube": cube}, do_compression=True)


def write_mat73(path, cube):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("cube", data=cube.T, compression="gzip")
        dataset.attrs["MATLAB_class"] = np.bytes_(cube.dtype.name)


def write_hdf5(path, cube):
    with h5py.File(path, "w") as file:
        file["cube"] = cube


def write_netcdf(path, cube):
    with netCDF4.Dataset(path, "w") as file:
        for name, length in zip(DIMENSIONS, cube.shape, strict=True):
            file.createDimension(name, length)
        file.createVariable("cube", cube.dtype, DIMENSIONS, zlib=True)[:] = cube


def write_zarr(path, cube):
    zarr.open_group(path, mode="w").create_array("cube", data=cube, dimension_names=DIMENSIONS)


def write_bif6(path, cube):
    rows, cols, bands = cube.shape
    with path.open("wb") as file:
        file.write(b"\0\0BIF6" + struct.pack("<HHH", bands, cols, rows))
        for band in range(bands):
            file.write(struct.pack("<Ifff", band, band + 12, band + 11.5, band + 12.5))
            file.write(cube[..., band].astype("<u4").tobytes())


def by_spectral(path):
    return np.array(spectral.envi.open(path).open_memmap())


def by_rasterio(path):
    with rasterio.open(path) as file:
        return file.read()


def by_h5py(path):
    with h5py.File(path) as file:
        return file["cube"][()]


READERS = {
    "spectral": by_spectral,
    "rasterio": by_rasterio,
    "tifffile": tifffile.imread,
    "NumPy": lambda path: np.load(path)["cube"],
    "SciPy": scipy.io.loadmat,
    "h5py": by_h5py,
    "zarr": lambda path: zarr.open_group(path, mode="r")["cube"][:],
    "`np.fromfile`": np.fromfile,
}
FILES = {
    "ENVI, BSQ": ("bsq.hdr", partial(write_envi, interleave="bsq"), "spectral"),
    "ENVI, BIL": ("bil.hdr", partial(write_envi, interleave="bil"), "spectral"),
    "GeoTIFF": ("plain.tif", write_geotiff, "rasterio"),
    "GeoTIFF, deflated tiles": (
        "tiles.tif",
        partial(write_geotiff, compress="deflate", tiled=True),
        "rasterio",
    ),
    "GeoTIFF, LZW by band": (
        "lzw.tif",
        partial(write_geotiff, compress="lzw", interleave="band"),
        "rasterio",
    ),
    "TIFF stack": ("stack.tif", write_stack, "tifffile"),
    "netCDF, compressed": ("cube.nc", write_netcdf, "h5py"),
    "HDF5": ("cube.h5", write_hdf5, "h5py"),
    "Zarr, compressed": ("cube.zarr", write_zarr, "zarr"),
    "`.npz`, compressed": ("cube.npz", write_npz, "NumPy"),
    "MATLAB 7, compressed": ("v7.mat", write_mat5, "SciPy"),
    "MATLAB 7.3, compressed": ("v73.mat", write_mat73, "h5py"),
    "BIF6": ("cube.bif6", write_bif6, "`np.fromfile`"),
}


def file_of(source, name, write):
    """Return the path of the cube in another kind of file. BIF6 can hold no negative value."""
    return cached(f"{source.stem}-{name}", lambda path: write(path, np.load(source).clip(0)))


def files(options):
    def run_seconds(path):
        return min(timed(SOMRPM, "run", path, "-o", OUT).seconds for _ in range(options.repeats))

    source = known_scene("shade", options.size)
    print_header("File", "`run` (s)", "Library", "Its read (s)", "Against the yardstick", "Target")
    array = run_seconds(file_of(source, "cube.npy", np.save))
    print_row("`.npy`", f"{array:.1f}", "", "", "", "")
    for kind, (name, write, library) in FILES.items():
        with attempt(kind):
            path = file_of(source, name, write)
            ours = run_seconds(path)
            theirs = timeit.timeit(partial(READERS[library], path), number=1)
            ratio = ours / (theirs + array)
            cells = f"{ours:.1f}", library, f"{theirs:.2f}", f"{ratio:.2f}x as long"
            print_row(kind, *cells, TARGET.check(f"`run` on {kind}", ratio))


if __name__ == "__main__":
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512, help="pixels a side")
    parser.add_argument("--repeats", type=int, default=2, help="the best counts")
    run_tables(parser, files)
