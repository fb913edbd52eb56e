"""Writers of small files in every format, by other libraries or by hand."""

import gzip
import struct

import forms
import h5py
import numpy as np
import rasterio
import scipy.io
import scipy.sparse
import tifffile
from forms import BANDS, COLS, CUBE, ROWS
from pyimzml.compression import NoCompression, ZlibCompression
from pyimzml.ImzMLWriter import ImzMLWriter

VOLUME = np.stack([CUBE, CUBE[::-1], CUBE // 2]).astype("u2")  # z, y, x, b
MZ = np.linspace(100, 900, BANDS)


def write_files(folder, files):
    """Write {name: bytes or writer}, and give the first path."""
    for name, content in files.items():
        path = folder / name
        path.write_bytes(content) if isinstance(content, bytes) else content(path)
    return folder / next(iter(files))


def hdf5(datasets, attrs=None, **options):
    """The options and attributes go to the first dataset."""

    def write(path):
        (name, data), *others = datasets.items()
        with h5py.File(path, "w") as file:
            file.create_dataset(name, data=data, **options).attrs.update(attrs or {})
            file.update(dict(others))

    return write


def mat(variables, **options):
    return lambda path: scipy.io.savemat(path, variables, **options)


def stack(array, **options):
    return lambda path: tifffile.imwrite(path, array, **options)


def appended_pages(path):
    with tifffile.TiffWriter(path) as writer:
        for band in range(BANDS):
            writer.write(CUBE[..., band].astype("f4"), description="x" * 9 * band)
        writer.write(np.zeros((4, 5), "u1"), subfiletype=1)


def lzw_pages(path):
    for band in range(BANDS):
        options = {"dtype": "uint16", "compress": "lzw", "append_subdataset": band > 0}
        with rasterio.open(path, "w", "GTiff", COLS, ROWS, 1, **options) as page:
            page.write(CUBE[..., band].astype("u2"), 1)


def imzml(spectra, mode="continuous", packed=False, **options):
    """`spectra` lists (m/z, intensities, (x, y[, z]))."""

    def write(path):
        packing = ZlibCompression() if packed else NoCompression()
        with ImzMLWriter(str(path), mode=mode, intensity_compression=packing, **options) as writer:
            for spectrum in spectra:
                writer.addSpectrum(*spectrum)

    return write


def spectra_of(volume, first=1):
    return [
        (MZ, volume[z, y, x], (x + first, y + first, z + 1))
        for z, y, x in np.ndindex(volume.shape[:3])
    ]


def bif6(total_at=0):
    images = [
        struct.pack("<Ifff", band, mz, mz - 0.25, mz + 0.25)
        + CUBE[..., band].astype("<u4").tobytes()
        for band, mz in enumerate(MZ)
    ]
    total = struct.pack("<Ifff", 99, *[np.nan] * 3) + CUBE.sum(axis=2).astype("<u4").tobytes()
    images.insert(total_at, total)
    return b"\0\0BIF6" + struct.pack("<HHH", len(images), COLS, ROWS) + b"".join(images)


def big_endian_mat():
    def part(kind, data):
        return struct.pack(">II", kind, len(data)) + data + bytes(-len(data) % 8)

    body = part(6, struct.pack(">II", 6, 0)) + part(5, struct.pack(">3i", *CUBE.shape))
    body += struct.pack(">HH4s", 4, 1, b"cube") + part(2, CUBE.astype("u1").tobytes("F"))
    return b"MATLAB 5.0 MAT-file".ljust(124) + b"\1\0MI" + part(14, body)


def samples():
    """Give {name: (files, settings, the values as z, y, x, b)}."""
    flat, yxzb = CUBE[None], VOLUME.transpose(1, 2, 0, 3)
    zbyx, bands_first = VOLUME.transpose(0, 3, 1, 2), CUBE.transpose(2, 0, 1).astype("u2")
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16}
    separate = {"photometric": "minisblack", "planarconfig": "separate"}
    table = CUBE.reshape(-1, BANDS)
    shuffled = spectra_of(flat, first=0)[::-1]
    packed = forms.header(">i2", "bsq", file_compression=1, header_offset=3)
    minor = b"".join(b"ab" + row.astype("<i2").tobytes() + b"c" for row in np.vstack(bands_first))
    cubes = {
        "envi_bsq": forms.envi(layout="bsq"),
        "envi_bil": forms.envi(CUBE, ">f4"),
        "envi_bip": forms.envi(layout="bip"),
        "envi_gzip": forms.pair(packed, gzip.compress(b"abc" + forms.raw(CUBE, ">i2", "bsq"))),
        "envi_minor_frames": forms.pair(
            forms.header(layout="bsq", minor_frame_offsets="{2, 1}"), minor
        ),
        "tiff_plain": {"x.tif": forms.tiff(endianness="big")},
        "tiff_tiles": {"x.tif": forms.tiff(endianness="big", **tiles)},
        "tiff_band_tiles": {"x.tif": stack(bands_first, tile=(16, 16), **separate)},
        "tiff_lzw": {"x.tif": forms.tiff(compress="lzw", predictor=2, blockysize=2)},
        "tiff_zstd_bands": {"x.tif": forms.tiff(compress="zstd", interleave="band", **tiles)},
        "tiff_12_bits": {"x.tif": forms.tiff(dtype="uint16", nbits=12)},
        "tiff_half": {"x.tif": forms.tiff(dtype="float32", nbits=16, compress="deflate")},
        "stack_imagej": {"x.tif": forms.imagej_stack()},
        "stack_one_directory": {"x.tif": stack(bands_first, imagej=True, truncate=True)},
        "stack_deflate": {"x.tif": stack(bands_first, compression="zlib")},
        "stack_appended": {"x.tif": appended_pages},
        "stack_lzw": {"x.tif": lzw_pages},
        "npy": {"x.npy": lambda path: np.save(path, CUBE.astype("f2"))},
        "npy_fortran": {"x.npy": lambda path: np.save(path, CUBE.astype(">i4", order="F"))},
        "npz": {"x.npz": lambda path: np.savez(path, note="text", cube=CUBE)},
        "npz_fortran": {"x.npz": lambda path: np.savez_compressed(path, np.asfortranarray(CUBE))},
        "mat": {"x.mat": mat({"note": "text", "cube": CUBE.astype("f4")})},
        "mat_packed": {"x.mat": mat({"cube": CUBE.astype("i2")}, do_compression=True)},
        "mat_struct": {
            "x.mat": mat({"s": {"name": "a", "in": {"data": CUBE}, "n": 3}}, do_compression=True)
        },
        "mat_big_endian": {"x.mat": big_endian_mat()},
        "mat73": {"x.mat": forms.save_mat73},
        "hdf5": {"x.data": hdf5({"a/b/cube": CUBE.astype(">u2")})},
        "hdf5_gzip": {
            "x.h5": hdf5({"c": CUBE}, chunks=(10, 20, 6), compression="gzip", shuffle=True)
        },
        "hdf5_lzf": {"x.h5": hdf5({"c": CUBE}, chunks=(5, 5, 1), compression="lzf")},
        "hdf5_bands_first": {"x.h5": hdf5({"c": bands_first, "wavelength": forms.NM})},
        "imzml": {"x.imzML": imzml(spectra_of(flat))},
        "imzml_backwards_from_0": {"x.imzML": imzml(shuffled, intensity_dtype=np.int32)},
        "imzml_zlib": {"x.imzML": imzml(spectra_of(flat), packed=True)},
        "imzml_processed": {"x.imzML": imzml(spectra_of(flat), "processed")},
        "bif6": {"x.bif6": bif6()},
        "bif6_total_inside": {"x.bif6": bif6(5)},
    }
    volumes = {
        "npy_volume": {"x.npy": lambda path: np.save(path, yxzb)},
        "mat_volume": {"x.mat": mat({"v": yxzb}, do_compression=True)},
        "hyperstack": {"x.tif": stack(zbyx, imagej=True, metadata={"axes": "ZCYX"})},
        "ome": {
            "x.ome.tif": stack(zbyx.swapaxes(0, 1), metadata={"axes": "CZYX"}, compression="zlib")
        },
        "pages_of_samples": {
            "x.tif": stack(
                VOLUME, photometric="minisblack", planarconfig="contig", compression="zlib"
            )
        },
        "imzml_volume": {"x.imzML": imzml(spectra_of(VOLUME))},
    }
    shape = {"shape": (ROWS, COLS)}
    by_columns = CUBE.reshape(-1, BANDS, order="F")
    sparse = {
        "s": {"graph": scipy.sparse.eye_array(999), "Y": scipy.sparse.csc_array(by_columns * 1.0)}
    }
    return (
        {name: (files, {}, flat) for name, files in cubes.items()}
        | {name: (files, {}, VOLUME) for name, files in volumes.items()}
        | {
            "table": ({"x.npy": lambda path: np.save(path, table)}, shape, flat),
            "mat_table": ({"x.mat": mat({"Y": by_columns.T, "A": CUBE[..., :3]})}, shape, flat),
            "mat_sparse": ({"x.mat": mat(sparse, do_compression=True)}, shape, flat),
            "mat_version_4": ({"x.mat": mat({"Y": by_columns}, format="4")}, shape, flat),
            "mat_table_tall": ({"x.mat": mat({"Y": by_columns})}, shape, flat),
            "mat_table_c": ({"x.mat": mat({"Y": table})}, shape | {"order": "C"}, flat),
            "axes": (
                {"x.h5": hdf5({"v": VOLUME.T}, chunks=(2, 9, 9, 2))},
                {"axes": "bxyz"},
                VOLUME,
            ),
            "chosen": ({"x.mat": mat({"a": CUBE + 1, "b": CUBE})}, {"variable": "b"}, flat),
        }
    )
