"""Small files as users bring them, each with the right answers.

Each holds a plain scene with one square of another material. The products are imitations.
"""

import re
import struct

import h5py
import netCDF4
import numpy as np
import rasterio
import rasterio.shutil
import tifffile
from pyimzml.ImzMLWriter import ImzMLWriter
from rasterio.crs import CRS
from scipy.io import savemat
from scipy.io.matlab import MatlabObject
from scipy.sparse import csc_matrix

ROWS, COLS, BANDS = 24, 30, 40
SQUARE, INSIDE, OUTSIDE = np.s_[4:10, 18:24], (7, 21), (16, 8)
WAVELENGTHS = np.linspace(400, 985, BANDS)
GRID, EPSG = rasterio.Affine(30, 0, 365_000, 0, -30, 5_810_000), 32633
DIAGONAL = np.add.outer(np.arange(ROWS), np.arange(COLS))
BORDER = (DIAGONAL < 14) | (DIAGONAL > 40)
CASES = {}


def case(write):
    CASES[write.__name__] = write
    return write


def scene(bands=BANDS):
    place = np.linspace(0, 1, bands)
    cube = np.tile(0.35 + 0.2 * np.sin(3 * place), (ROWS, COLS, 1))
    cube[SQUARE] = 0.35 + 0.2 * np.sin(7 * place + 2)
    return (cube + np.random.default_rng(0).normal(0, 0.005, cube.shape)).astype("f4")


def right(cube, invalid=0, **more):
    """`inside` and `outside` are (row, col), or (x, y) where there is an `epsg`."""
    facts = {"bands": cube.shape[2], "valid": ROWS * COLS - int(np.sum(invalid))}
    places = {"inside": INSIDE, "outside": OUTSIDE}
    if more.get("epsg") == EPSG:
        places = {name: GRID @ (col + 0.5, row + 0.5) for name, (row, col) in places.items()}
    return {
        **facts,
        "mean": float(cube[~np.broadcast_to(invalid, BORDER.shape).astype(bool)].mean()),
        **places,
        **more,
    }


def span(values):
    return [float(np.min(values)), float(np.max(values))]


def envi(folder, cube, *lines):
    cube.transpose(0, 2, 1).tofile(folder / "scene.img")
    head = ["ENVI", f"samples = {COLS}", f"lines = {ROWS}", f"bands = {cube.shape[2]}"]
    head += [f"data type = {4 if cube.dtype.kind == 'f' else 2}", "interleave = bil", *lines]
    (folder / "scene.hdr").write_text("\n".join(head) + "\n")
    return folder / "scene.hdr"


def imzml(folder, again=()):
    cube, path = scene(50) * 1000, folder / "tissue.imzML"
    with ImzMLWriter(str(path), mode="continuous", spec_type="centroid") as writer:
        for row, col in [*np.ndindex(ROWS, COLS), *again]:
            writer.addSpectrum(np.linspace(200, 900, 50), cube[row, col], (col + 1, row + 1, 1))
    return path, right(cube)


def change_offsets(path, change):
    pattern, text = r'(name="external offset" value=")(\d+)', path.read_text("latin-1")
    path.write_text(re.sub(pattern, lambda at: at[1] + change(int(at[2])), text), "latin-1")


def netcdf(folder, cube, order="wavelength y x", north_first=True, fill=None, **attributes):
    """A CF grid, as xarray and GDAL write it."""
    path, names, step = folder / "scene.nc", order.split(), 1 if north_first else -1
    (spectral,) = set(names) - {"y", "x"}
    places = {
        "y": (GRID.f - 30 * (np.arange(ROWS) + 0.5))[::step],
        "x": GRID.c + 30 * (np.arange(COLS) + 0.5),
        spectral: WAVELENGTHS,
    }
    with netCDF4.Dataset(path, "w") as file:
        for name, values in places.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", (name,))[:] = values
            file[name].units = {"y": "m", "x": "m", "time": "days since 2020-01-01"}.get(name, "nm")
        file["y"].standard_name = "projection_y_coordinate"
        file["x"].standard_name = "projection_x_coordinate"
        wkt = CRS.from_epsg(EPSG).to_wkt()
        file.createVariable("crs", "i4").setncatts({"crs_wkt": wkt, "spatial_ref": wkt})
        data = file.createVariable("reflectance", cube.dtype, names, fill_value=fill)
        data.set_auto_maskandscale(False)
        data.setncatts({"grid_mapping": "crs", **attributes})
        data[:] = cube[::step].transpose([list(places).index(name) for name in names])
    return path


def geotiff(path, cube, **more):
    shape = {"height": ROWS, "width": COLS, "count": cube.shape[2], "dtype": cube.dtype}
    with rasterio.open(path, "w", crs=CRS.from_epsg(EPSG), transform=GRID, **shape, **more) as file:
        file.write(cube.transpose(2, 0, 1))
    return path


@case
def netcdf_south_first(folder):
    path = netcdf(folder, scene(), north_first=False)
    return path, right(scene(), epsg=EPSG, nm=span(WAVELENGTHS))


@case
def netcdf_dates_as_bands(folder):
    return netcdf(folder, scene(), "time y x"), right(scene(), epsg=EPSG)


@case
def netcdf_unsigned(folder):
    packed = (scene() * 1e5).round().astype("u2")
    path = netcdf(folder, packed.view("i2"), _Unsigned="true", scale_factor=np.float32(1e-5))
    return path, right(packed * 1e-5, epsg=EPSG)


@case
def netcdf_default_fill(folder):
    cube = scene()
    cube[BORDER] = netCDF4.default_fillvals["f4"]
    return netcdf(folder, cube), right(cube, BORDER, epsg=EPSG)


@case
def pace(folder):
    """Packed, with an uncertainty twin, and two lists of wavelengths of which one fits."""
    path, cube = folder / "PACE_OCI.20240730T181157.L2.OC_AOP.nc", scene() / 20
    sizes = {"number_of_lines": ROWS, "pixels_per_line": COLS, "wavelength_3d": BANDS}
    with netCDF4.Dataset(path, "w") as file:
        for name, size in {**sizes, "number_of_bands": 70}.items():
            file.createDimension(name, size)
        bands = file.createGroup("sensor_band_parameters")
        bands.createVariable("wavelength", "i4", ("number_of_bands",))[:] = np.arange(70) * 28 + 315
        bands.createVariable("wavelength_3d", "i4", ("wavelength_3d",))[:] = WAVELENGTHS
        bands["wavelength_3d"].units = "nm"
        group = file.createGroup("geophysical_data")
        for name, values in ("Rrs", cube), ("Rrs_unc", cube / 10):
            data = group.createVariable(name, "i2", tuple(sizes), fill_value=-32767)
            data.scale_factor, data.add_offset = 2e-6, 0.05
            data[:] = values
    return path, right(cube, nm=span(WAVELENGTHS))


@case
def emit(folder):
    """A swath, and a look-up table (from 1; 0 is empty) that turns it onto a map grid."""
    path, side, step = folder / "EMIT_L2A_RFL_001_20220724T104526_2220507_001.nc", 44, 0.000542
    y, x = np.mgrid[:side, :side] - side / 2
    col = np.rint(np.cos(0.7) * x + np.sin(0.7) * y + COLS / 2).astype("i4")
    row = np.rint(np.cos(0.7) * y - np.sin(0.7) * x + ROWS / 2).astype("i4")
    seen = (col > 0) & (col <= COLS) & (row > 0) & (row <= ROWS)
    sizes = {"downtrack": ROWS, "crosstrack": COLS, "bands": BANDS}
    with netCDF4.Dataset(path, "w") as file:
        for name, size in {**sizes, "ortho_y": side, "ortho_x": side}.items():
            file.createDimension(name, size)
        file.geotransform = np.array([13, step, 0, 52.42, 0, -step])
        file.spatial_ref = CRS.from_epsg(4326).to_wkt()
        file.createVariable("reflectance", "f4", tuple(sizes), fill_value=-9999)[:] = scene()
        bands, location = file.createGroup("sensor_band_parameters"), file.createGroup("location")
        bands.createVariable("wavelengths", "f4", ("bands",))[:] = WAVELENGTHS
        bands["wavelengths"].units = "nm"
        for name, table in ("glt_x", col), ("glt_y", row):
            location.createVariable(name, "i4", ("ortho_y", "ortho_x"), fill_value=0)[:] = (
                table * seen
            )

    def place(pixel):
        nearest = np.hypot(row - 1 - pixel[0], col - 1 - pixel[1]).argmin()
        return 13 + step * (nearest % side + 0.5), 52.42 - step * (nearest // side + 0.5)

    places = {"inside": place(INSIDE), "outside": place(OUTSIDE)}
    return path, {"bands": BANDS, "nm": span(WAVELENGTHS), "epsg": 4326, **places}


@case
def prisma(folder):
    """Two cubes of rows x bands x cols. Wavelengths fall, and are 0 for an unused band."""
    path = folder / "PRS_L2D_STD_20220724104526_20220724104530_0001.he5"
    with h5py.File(path, "w") as file:
        fields = file.require_group("HDFEOS/SWATHS/PRS_L2D_HCO/Data Fields")
        for name, bands, top, low in ("Vnir", 66, 977, 402), ("Swir", 173, 2497, 943):
            cube = (scene(bands) * 65535).astype("u2")
            cube[..., -3:] = cube[BORDER] = 0
            fields[f"{name.upper()}_Cube"] = cube.transpose(0, 2, 1)
            fields[f"{name.upper()}_PIXEL_L2_ERR_MATRIX"] = np.zeros((ROWS, bands, COLS), "u1")
            file.attrs[f"List_Cw_{name}"] = np.r_[np.linspace(top, low, bands - 3), 0, 0, 0]
            file.attrs[f"L2Scale{name}Min"], file.attrs[f"L2Scale{name}Max"] = 0.0, 1.0
        for corner, pixel in ("UL", (0.5, 0.5)), ("LR", (COLS - 0.5, ROWS - 0.5)):
            for axis, value in zip(("easting", "northing"), GRID @ pixel, strict=True):
                file.attrs[f"Product_{corner}corner_{axis}"] = value
        file.attrs["Epsg_Code"] = EPSG
    facts = right(scene(), BORDER, epsg=EPSG, nm=[402, 2497])
    return path, {key: facts[key] for key in facts.keys() - {"bands", "mean"}}


@case
def enmap(folder):
    """The TIFF is bare; wavelengths and gains are in the XML beside it."""
    stem, cube = "ENMAP01-____L2A-DT0000001867_20220724T104526Z_008_V010302", scene() * 1e4
    bands = "".join(
        f'<bandID number="{number}"><wavelengthCenterOfBand>{nm}</wavelengthCenterOfBand>'
        "<FWHMOfBand>8</FWHMOfBand><GainOfBand>0.0001</GainOfBand><OffsetOfBand>0</OffsetOfBand>"
        "</bandID>"
        for number, nm in enumerate(WAVELENGTHS, 1)
    )
    (folder / f"{stem}-METADATA.XML").write_text(
        f"<level_X><specific><bandCharacterisation>{bands}</bandCharacterisation></specific></level_X>"
    )
    path = geotiff(folder / f"{stem}-SPECTRAL_IMAGE.TIF", cube.round().astype("i2"), nodata=-32768)
    return path, right(scene(), epsg=EPSG, nm=span(WAVELENGTHS))


@case
def vrt(folder):
    rasterio.shutil.copy(geotiff(folder / "scene.tif", scene()), folder / "scene.vrt", driver="VRT")
    return folder / "scene.vrt", right(scene(), epsg=EPSG)


@case
def hdf5_five_dimensions_beside_a_larger_preview(folder):
    cube, path = (scene() * 4000).astype("u2"), folder / "acquisition.h5"
    with h5py.File(path, "w") as file:
        group = file.create_group("Acquisition2/ImageData")
        data = group.create_dataset("Image", data=cube.transpose(2, 0, 1)[:, None, None])
        for axis, label in enumerate("CTZYX"):
            data.dims[axis].label = label
        group["DimensionScaleC"] = WAVELENGTHS * 1e-9
        group["DimensionScaleC"].attrs["UNIT"] = "m"
        group["DimensionScaleC"].make_scale("C")
        data.dims[0].attach_scale(group["DimensionScaleC"])
        file["Preview/Image"] = np.random.default_rng(4).integers(0, 256, (512, 512, 3), "u1")
    return path, right(cube, nm=span(WAVELENGTHS))


@case
def envi_fill_scaled_by_band(folder):
    """The border is one negative number times a factor for each band; two bands are dead."""
    cube = scene()
    cube[BORDER] = -0.9999 * np.random.default_rng(1).uniform(0.95, 1.05, BANDS)
    cube[..., :2] = 0
    return envi(folder, cube), right(cube, BORDER, mean=None)


@case
def envi_flat_fill_beside_dead_bands(folder):
    cube = (scene() * 10000).astype("i2")
    cube[BORDER] = -9999
    cube[..., :2] = 0
    return envi(folder, cube), right(cube, BORDER, mean=None)


@case
def envi_wavelengths_printed_by_numpy(folder):
    path = envi(folder, scene(), f"wavelength = {WAVELENGTHS}")
    return path, right(scene(), nm=span(WAVELENGTHS))


@case
def tiff_saved_bands_last(folder):
    """tifffile makes a page of each row, and notes the array's shape."""
    tifffile.imwrite(folder / "cube.tif", scene(100))
    return folder / "cube.tif", right(scene(100))


@case
def imzml_offset_with_an_exponent(folder):
    """R prints 100000 as 1e+05."""
    path, facts = imzml(folder)
    stored = path.with_suffix(".ibd").read_bytes()
    path.with_suffix(".ibd").write_bytes(stored[:16] + bytes(184) + stored[16:])
    change_offsets(path, lambda at: "1e+05" if at + 184 == 100_000 else str(at + 184))
    return path, facts


@case
def imzml_equal_spectrum_twice(folder):
    return imzml(folder, again=[INSIDE, (0, 0)])


@case
def matlab_cell_length_short(folder):
    """A Raman map as a dataset object, with a cell that is 48 bytes short. scipy reads it."""
    cube, path = scene() * 2000, folder / "map.mat"
    include = np.empty((2, 2), object)
    include[:, 0] = [np.arange(ROWS * COLS, dtype="u4"), np.arange(BANDS, dtype="u4")]
    include[0, 1] = include[1, 1] = np.zeros((0, 0))
    record = np.empty((1, 1), [(name, object) for name in ("data", "include", "datasetversion")])
    record[0, 0] = cube.reshape(-1, BANDS, order="F"), include, "6.0"
    savemat(path, {"scan": MatlabObject(record, "dataset")})
    stored = bytearray(path.read_bytes())
    at = stored.rindex(struct.pack("<4I", 6, 8, 1, 0)) - 4
    struct.pack_into("<I", stored, at, struct.unpack_from("<I", stored, at)[0] - 48)
    path.write_bytes(stored)
    return path, right(cube, settings=["input.variable=scan.data", f"input.shape=[{ROWS},{COLS}]"])


@case
def matlab_sparse_beside_positions(folder):
    table = scene().reshape(-1, BANDS, order="F").astype(float)
    savemat(folder / "map.mat", {"X": csc_matrix(table), "xy": np.argwhere(np.ones((ROWS, COLS)))})
    return folder / "map.mat", right(scene(), settings=[f"input.shape=[{ROWS},{COLS}]"])
