"""Small imitations of satellite products, laid out as their public readers expect them."""

import h5py
import numpy as np
import rasterio
from rasterio.crs import CRS

ROWS, COLS = 12, 18
LEFT, TOP = 365_000, 5_810_000
GRID = (30, 0, LEFT, 0, -30, TOP)
LAT, LON = np.mgrid[52 : 51 : ROWS * 1j, 13 : 14 : COLS * 1j].astype("f4")
LONLAT = np.dstack([LON, LAT])


def counts(bands, seed=0, shape=(ROWS, COLS), dtype="u2"):
    return np.random.default_rng(seed).integers(2000, 9000, (*shape, bands)).astype(dtype)


def hdf5(path, datasets, attributes=None):
    """An attribute's path is that of its owner, and then its name."""
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values
        for name, value in (attributes or {}).items():
            owner, _, key = name.rpartition("/")
            file[owner or "/"].attrs[key] = value
    return path


def raster(path, cube, size=30, left=LEFT, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    drivers = {".jp2": "JP2OpenJPEG", ".bsq": "ENVI", ".bil": "ENVI", ".bip": "ENVI"}
    driver = drivers.get(path.suffix.lower(), "GTiff")
    options |= {
        "JP2OpenJPEG": {"reversible": True, "quality": 100},
        "ENVI": {"interleave": path.suffix[1:]},
    }.get(driver, {})
    rows, cols, bands = cube.shape
    place = {
        "crs": CRS.from_epsg(32633),
        "transform": rasterio.Affine(size, 0, left, 0, -size, TOP),
    }
    with rasterio.open(
        path, "w", driver, cols, rows, bands, dtype=cube.dtype, **place, **options
    ) as file:
        file.write(cube.transpose(2, 0, 1))
    return path


def emit(path, swath, col, row, name="reflectance"):
    bands = swath.shape[2]
    datasets = {
        name: swath,
        "sensor_band_parameters/wavelengths": np.linspace(381, 2493, bands, dtype="f4"),
        "sensor_band_parameters/fwhm": np.full(bands, 8.5, "f4"),
        "sensor_band_parameters/good_wavelengths": (np.arange(bands) != 2).astype("u1"),
        "location/glt_x": col,
        "location/glt_y": row,
        "location/lon": LON,
        "location/lat": LAT,
    }
    attributes = {
        f"{name}/_FillValue": np.float32(-9999),
        "geotransform": [13, 0.0005, 0, 52, 0, -0.0005],
        "spatial_ref": np.bytes_(CRS.from_epsg(4326).to_wkt()),
    }
    return hdf5(path, datasets, attributes)


def prisma(path, level, vnir, swir):
    swath = f"HDFEOS/SWATHS/PRS_L{level}_HCO/"
    ending = "_VNIR" if level == "1" else ""
    datasets = {
        swath + "Data Fields/VNIR_Cube": vnir.swapaxes(1, 2),
        swath + "Data Fields/SWIR_Cube": swir.swapaxes(1, 2),
        swath + "Geolocation Fields/Longitude" + ending: LON,
        swath + "Geolocation Fields/Latitude" + ending: LAT,
        swath.replace("HCO", "AEX") + "Geolocation Fields/Longitude": LON[::6, ::6],
        swath.replace("HCO", "AEX") + "Geolocation Fields/Latitude": LAT[::6, ::6],
        swath.replace("HCO", "PCO") + "Data Fields/Cube": np.ones((6 * ROWS, 6 * COLS), "u2"),
    }
    attributes = {
        "List_Cw_Vnir": np.float32([0, 970, 700, 400]),
        "List_Fwhm_Vnir": np.float32([0, 12, 11, 10]),
        "List_Cw_Swir": np.float32([2400, 1600, 950, 0]),
        "List_Fwhm_Swir": np.float32([9, 8, 7, 0]),
    }
    if level == "1":
        attributes |= {"ScaleFactor_Vnir": 100, "Offset_Vnir": 0}
        attributes |= {"ScaleFactor_Swir": 200, "Offset_Swir": 1}
    else:
        attributes |= {"L2ScaleVnirMin": 0, "L2ScaleVnirMax": 655.35}
        attributes |= {"L2ScaleSwirMin": -1, "L2ScaleSwirMax": 326.675}
    if level == "2D":
        attributes |= {
            "Epsg_Code": np.uint32(32633),
            "Product_ULcorner_easting": np.float32(LEFT + 15),
            "Product_ULcorner_northing": np.float32(TOP - 15),
            "Product_LRcorner_easting": np.float32(LEFT + 30 * COLS - 15.03),
            "Product_LRcorner_northing": np.float32(TOP - 30 * ROWS + 15),
        }
    return hdf5(path, datasets, attributes)


def enmap(folder, images, wavelengths, stem="ENMAP01-____L2A-DT0000001867_20220724T104526Z_008"):
    """`images` gives a cube for each ending of SPECTRAL_IMAGE. Band n has the gain n / 1000."""
    for ending, cube in images.items():
        raster(folder / f"{stem}-SPECTRAL_IMAGE{ending}", cube)
    raster(folder / f"{stem}-QL_VNIR.TIF", counts(3))
    bands = "".join(
        f'<bandID number="{number}"><wavelengthCenterOfBand>{nm}</wavelengthCenterOfBand>'
        f"<FWHMOfBand>8</FWHMOfBand><GainOfBand>{number / 1000}</GainOfBand>"
        "<OffsetOfBand>0.5</OffsetOfBand></bandID>"
        for number, nm in enumerate(wavelengths, 1)
    )
    path = folder / f"{stem}-METADATA.XML"
    path.write_text(
        f"<level_X><specific><bandCharacterisation>{bands}</bandCharacterisation>"
        "<backgroundValue>-32768</backgroundValue></specific></level_X>"
    )
    return path


def landsat(folder, name, bands, mtl=None, lines=()):
    """Write band n of `counts(12)` as `name`, with n in place of {}."""
    for band in bands:
        raster(folder / name.format(band), counts(12)[..., [band]])
    if mtl:
        (folder / mtl).write_text("\n".join(lines) + "\nEND\n\0\0")
    return folder


SENTINEL_METERS = {
    "01": 60, "02": 10, "03": 10, "04": 10, "05": 20, "06": 20, "07": 20, "08": 10, "8A": 20,
    "09": 60, "10": 60, "11": 20, "12": 20,
}  # fmt: skip


def sentinel_band(band, meters):
    seed = list(SENTINEL_METERS).index(band)
    return counts(1, seed, (ROWS * 10 // meters, COLS * 10 // meters))


def safe(folder, level, offset):
    """Band number n, from 0, has the offset `offset` - n."""
    top = folder / f"S2B_MSIL{level}_20220724T104526_N0400_R008_T33UUU_20220724T130000.SAFE"
    images = top / "GRANULE" / f"L{level}_T33UUU_A028111_20220724T104526" / "IMG_DATA"
    for band, meters in SENTINEL_METERS.items():
        name = f"T33UUU_20220724T104526_B{band}"
        if level == "1C":
            raster(images / f"{name}.jp2", sentinel_band(band, meters), meters)
        elif band != "10":
            for size in {meters, 60}:
                raster(images / f"R{size}m/{name}_{size}m.jp2", sentinel_band(band, size), size)
    for band in "01", "02":
        raster(images.parent / f"QI_DATA/MSK_DETFOO_B{band}.jp2", counts(1))
    kind, prefix = ("RADIO", "") if level == "1C" else ("BOA", "BOA_")
    offsets = "".join(
        f'<{kind}_ADD_OFFSET band_id="{n}">{offset - n}</{kind}_ADD_OFFSET>'
        for n in range(13 if offset else 0)
    )
    (top / f"MTD_MSIL{level}.xml").write_text(
        f'<n1:Level-{level}_User_Product><{prefix}QUANTIFICATION_VALUE unit="none">10000'
        f"</{prefix}QUANTIFICATION_VALUE>{offsets}</n1:Level-{level}_User_Product>"
    )
    return top
