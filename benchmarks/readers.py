"""Time every reader on one large cube, beside the plain read of the format's usual library.

    python benchmarks/readers.py FOLDER [--gigabytes 1] [--threads 2] [--only envi,tiff-lzw]

Files are written to FOLDER unless they are there already, and are read from the page cache.
Both sides open the file and find its largest value. Ours reads blocks of about a million values.
"""

import argparse
import gzip
import shutil
import struct
import time
import warnings
import zipfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import rasterio
import scipy.io
import spectral
import tifffile
from harness import print_header, print_row
from pyimzml.ImzMLParser import ImzMLParser
from pyimzml.ImzMLWriter import ImzMLWriter

from somrpm._runtime.threads import map_in_order, use_threads
from somrpm.engine.scene import BLOCK_VALUES
from somrpm.io.readers import open_cube
from somrpm.io.readers.cf import hdf5  # noqa: F401  (no import is timed)
from somrpm.io.readers.rasters import tiff  # noqa: F401  (no import is timed)

COLS, BANDS = 1024, 200
AXES = {"bsq": (2, 0, 1), "bil": (0, 2, 1), "bip": (0, 1, 2)}
TILES = {"tiled": True, "blockxsize": 256, "blockysize": 256}
TIFFS = (
    "none-pixel-strips",
    "none-pixel-tiles",
    "none-band-strips",
    "deflate-pixel-tiles",
    "deflate-band-strips",
    "lzw-pixel-strips",
    "lzw-band-tiles",
    "zstd-pixel-strips",
    "zstd-band-tiles",
)
MZ = np.linspace(100, 1000, 2000)


def make_cube(gigabytes):
    """Smooth spectra with noise in the low bits, which packs about as well as real data."""
    rows = int(np.ceil(gigabytes * 1e9 / (2 * COLS * BANDS)))
    cube = np.random.default_rng(0).integers(0, 32, (rows, COLS, BANDS), np.uint16)
    cube += (3000 + 2000 * np.sin(np.arange(BANDS) / 20)).astype(np.uint16)
    cube += (np.arange(rows)[:, None] // 50 + np.arange(COLS) // 50).astype(np.uint16)[..., None]
    return cube


def write_envi(path, cube, interleave, packed=False):
    path.write_text(
        f"ENVI\nsamples = {COLS}\nlines = {len(cube)}\nbands = {BANDS}\ndata type = 12\n"
        f"interleave = {interleave}\nbyte order = 0\nfile compression = {int(packed)}\n"
    )
    with (partial(gzip.open, compresslevel=1) if packed else open)(
        path.with_suffix(".img"), "wb"
    ) as file:
        for frame in cube.transpose(AXES[interleave]):
            file.write(frame.tobytes())


def write_tiff(path, cube, **options):
    shape = {"height": len(cube), "width": COLS, "count": BANDS, "dtype": cube.dtype}
    with rasterio.open(path, "w", "GTiff", zlevel=1, zstd_level=1, **shape, **options) as file:
        file.write(cube.transpose(2, 0, 1))


def write_stack(path, cube, **options):
    tifffile.imwrite(path, np.ascontiguousarray(cube.transpose(2, 0, 1)), **options)


def write_npz(path, cube, method):
    with (
        zipfile.ZipFile(path, "w", method, compresslevel=1) as archive,
        archive.open("cube.npy", "w", force_zip64=True) as member,
    ):
        np.save(member, cube)


def write_mat(path, cube, packed):
    scipy.io.savemat(path, {"cube": cube}, do_compression=packed)


def write_hdf5(path, cube, **options):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(
            "cube", data=cube.T if "mat" in path.name else cube, **options
        )
        if "mat" in path.name:
            dataset.attrs["MATLAB_class"] = np.bytes_("uint16")


def write_imzml(path, cube, mode):
    """Spectra of 2,000 points, as many as make a file of the cube's size."""
    count = cube.nbytes // (len(MZ) * (4 if mode == "continuous" else 12))
    rows = int(np.ceil(count / 256))
    values, random = cube.reshape(-1), np.random.default_rng(0)
    with ImzMLWriter(str(path), mode=mode) as writer:
        for number in range(rows * 256):
            mz = MZ if mode == "continuous" else MZ * random.normal(1, 1e-6, len(MZ))
            spectrum = values[number * len(MZ) :][: len(MZ)]
            writer.addSpectrum(mz, spectrum, (number % 256 + 1, number // 256 + 1))


def write_bif6(path, cube):
    with path.open("wb") as file:
        file.write(b"\0\0BIF6" + struct.pack("<HHH", BANDS // 2, COLS, len(cube)))
        for band in range(BANDS // 2):
            file.write(struct.pack("<Ifff", band, band + 12, band + 11.5, band + 12.5))
            file.write(cube[..., band].astype("<u4").tobytes())


def by_spectral(path):
    return spectral.envi.open(path).open_memmap(interleave="source").max()


def by_gzip(path):
    with gzip.open(path.with_suffix(".img")) as file:
        return np.frombuffer(file.read(), np.uint16).max()


def by_rasterio(path):
    with rasterio.open(path) as file:
        return file.read().max()


def by_h5py(path):
    with h5py.File(path) as file:
        return file["cube"][()].max()


def by_pyimzml(path):
    with ImzMLParser(str(path)) as file:
        return max(file.getspectrum(number)[1].max() for number in range(len(file.coordinates)))


def by_fromfile(path):
    return np.fromfile(path, "<u4", offset=12).reshape(BANDS // 2, -1)[:, 4:].max()


LIBRARIES = {
    "spectral": by_spectral,
    "rasterio": by_rasterio,
    "tifffile": lambda path: tifffile.imread(path).max(),
    "numpy": lambda path: np.load(path).max(),
    "numpy npz": lambda path: np.load(path)["cube"].max(),
    "scipy": lambda path: scipy.io.loadmat(path)["cube"].max(),
    "gzip": by_gzip,
    "h5py": by_h5py,
    "pyimzML": by_pyimzml,
    "numpy fromfile": by_fromfile,
}


def cases():
    """Yield each file's name, its writer and the library to compare with."""
    for interleave in AXES:
        yield f"envi-{interleave}.hdr", partial(write_envi, interleave=interleave), "spectral"
    yield "envi-gzip.hdr", partial(write_envi, interleave="bil", packed=True), "gzip"
    for codec, interleave, blocks in (name.split("-") for name in TIFFS):
        options = TILES if blocks == "tiles" else {}
        write = partial(write_tiff, compress=codec, interleave=interleave, **options)
        yield f"tiff-{codec}-{interleave}-{blocks}.tif", write, "rasterio"
    fast = {"compression": "zlib", "compressionargs": {"level": 1}}
    yield "stack-none.tif", write_stack, "tifffile"
    yield "stack-deflate.tif", partial(write_stack, **fast), "tifffile"
    yield "npy.npy", np.save, "numpy"
    yield "npz-none.npz", partial(write_npz, method=zipfile.ZIP_STORED), "numpy npz"
    yield "npz-deflate.npz", partial(write_npz, method=zipfile.ZIP_DEFLATED), "numpy npz"
    yield "mat5-none.mat", partial(write_mat, packed=False), "scipy"
    yield "mat5-deflate.mat", partial(write_mat, packed=True), "scipy"
    packed = partial(write_hdf5, compression="gzip", compression_opts=1)
    yield "mat73-deflate.mat", partial(packed, chunks=True), "h5py"
    yield "hdf5-none.h5", write_hdf5, "h5py"
    yield "hdf5-deflate-pixel.h5", partial(packed, chunks=(4, 128, BANDS), shuffle=True), "h5py"
    yield "hdf5-deflate-band.h5", partial(packed, chunks=(16, COLS, 1)), "h5py"
    for mode in ("continuous", "processed"):
        yield f"imzml-{mode}.imzML", partial(write_imzml, mode=mode), "pyimzML"
    yield "bif6.bif6", write_bif6, "numpy fromfile"


def by_somrpm(path, threads):
    cube = open_cube(path)
    step = max(1, BLOCK_VALUES // (cube.cols * cube.bands))

    def largest(start):
        return cube.read(start, min(start + step, cube.lines)).max()

    with use_threads(threads):
        return max(map_in_order(largest, range(0, cube.lines, step)))


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gigabytes", type=float, default=1)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", default="", help="beginnings of file names, with commas between")
    parser.add_argument("--keep", action="store_true", help="leave the files for another run")
    options = parser.parse_args()
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    cube = None
    print_header("File", "somrpm (s)", "Library", "Its read (s)", "Ratio")
    for name, write, library in cases():
        if not name.startswith(tuple(options.only.split(","))):
            continue
        path = options.folder / f"{options.gigabytes:g}GB-{Path(name).stem}" / name
        if not path.exists():
            cube = make_cube(options.gigabytes) if cube is None else cube
            path.parent.mkdir(parents=True, exist_ok=True)
            write(path, cube)
        for file in path.parent.iterdir():  # into the page cache
            with file.open("rb") as stream:
                while stream.read(1 << 24):
                    pass
        ours, our_time = timed(by_somrpm, path, options.threads)
        theirs, their_time = timed(LIBRARIES[library], path)
        if ours != theirs:
            raise SystemExit(f"{name}: the largest value is {theirs}, but we read {ours}")
        times = f"{our_time:.2f}", library.split()[0], f"{their_time:.2f}"
        print_row(path.stem, *times, f"{their_time / our_time:.1f}x")
        if not options.keep:
            shutil.rmtree(path.parent)


if __name__ == "__main__":
    main()
