"""The table of satellite and airborne products, and how a path is known to be one.

Names in the table are regular expressions, in which case does not count.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

Number = Callable[[str], float]  # looks up a number by its name, or raises KeyError
Scale = Callable[[Number], tuple[float, float]]  # gives a gain and an offset


@dataclass(frozen=True)
class Container:
    """A product in one HDF5 file. Names are paths of datasets or attributes; {} is a detector.

    The general reader finds a swath's longitudes and latitudes, and NEON's `Map_Info`.
    """

    name: str
    cube: str
    axes: str
    wavelengths: str  # in nanometers; 0 marks a band that is not in use
    widths: str = ""
    detectors: tuple[str, ...] = ("",)
    good_bands: str = ""
    bad_ranges: str = ""
    scale: Scale | None = None  # where the CF attributes do not give it
    nodata: float | None = None  # likewise
    grid: Literal["geotransform", "corners", "hdf_eos"] | None = None
    look_up: tuple[str, str] | None = None  # for each map cell, a column and a row from 1


@dataclass(frozen=True)
class FileSet:
    """A product with a raster for each band or detector. In a scale's names, {} is the band."""

    name: str
    named: str  # in the names that its makers give
    metadata: str  # in the name or the start of its metadata file
    bands: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # center and FWHM, nm
    bad_bands: tuple[str, ...] = ()  # those that see the atmosphere, and not the ground
    scales: tuple[tuple[str, Scale], ...] = ()  # the first to fit a file's name and its metadata


def _from_range(low: float, high: float, first: float, last: float) -> tuple[float, float]:
    gain = (high - low) / (last - first)
    return gain, low - gain * first


def _sentinel_scale(number: Number) -> tuple[float, float]:
    steps = number("(?:<|BOA_)QUANTIFICATION_VALUE")
    with suppress(KeyError):  # there is no offset before baseline 04.00
        return 1 / steps, number('_ADD_OFFSET band_id="{index}"') / steps
    return 1 / steps, 0


PRISMA = "HDFEOS/SWATHS/PRS_L{}_HCO/Data Fields/{{}}_Cube"
PRISMA_L2 = Container(
    "PRISMA L2", PRISMA.format("2[BC]"), "ybx",
    "List_Cw_{}", "List_Fwhm_{}", ("VNIR", "SWIR"), "List_Cw_{}_Flags", nodata=0,
    scale=lambda number: _from_range(number("L2Scale{}Min"), number("L2Scale{}Max"), 0, 65535),
)  # fmt: skip
TANAGER = "HDFEOS/(GRIDS|SWATHS)/HYP/Data Fields/(surface_reflectance|toa_radiance)"
BANDS = "sensor_band_parameters/"
NEON = ".+/Reflectance/"
LANDSAT_SCALES: tuple[tuple[str, Scale], ...] = (
    ("_(sr|toa)_band", lambda _: (1e-4, 0)),  # Collection 1, whose MTL is still that of level 1
    ("_SR_B", lambda _: (2.75e-5, -0.2)),  # Collection 2
    ("", lambda number: (number("REFLECTANCE_MULT_BAND_{}"), number("REFLECTANCE_ADD_BAND_{}"))),
    ("", lambda number: (number("RADIANCE_MULT_BAND_{}"), number("RADIANCE_ADD_BAND_{}"))),
    ("", lambda number: _from_range(
        *(number(name + "_BAND{}") for name in ("LMIN", "LMAX", "QCALMIN", "QCALMAX")))),
)  # fmt: skip

CONTAINERS = (
    Container(
        "EMIT", "reflectance|radiance", "yxb", BANDS + "wavelengths", BANDS + "fwhm",
        good_bands=BANDS + "good_wavelengths", grid="geotransform",
        look_up=("location/glt_x", "location/glt_y"),
    ),
    replace(
        PRISMA_L2, name="PRISMA L1", cube=PRISMA.format("1"),
        scale=lambda number: (1 / number("ScaleFactor_{}"), -number("Offset_{}")),
    ),
    PRISMA_L2,
    replace(PRISMA_L2, name="PRISMA L2D", cube=PRISMA.format("2D"), grid="corners"),
    Container(
        "PACE OCI L2", "geophysical_data/(Rrs|rhos)", "yxb",
        "(geophysical_data|sensor_band_parameters)/wavelength(_3d)?",
    ),
    Container(
        "PACE OCI L1B", "observation_data/(rhot|Lt)_{}", "byx", BANDS + "{}_wavelength",
        detectors=("blue", "red", "SWIR"),
    ),
    Container(
        "Tanager", TANAGER, "byx", TANAGER + "/wavelengths", TANAGER + "/fwhm",
        good_bands=TANAGER + "/good_wavelengths", grid="hdf_eos",
    ),
    Container(
        "NEON", NEON + "Reflectance_Data", "yxb", NEON + "Metadata/Spectral_Data/Wavelength",
        NEON + "Metadata/Spectral_Data/FWHM", bad_ranges=NEON + r"Band_Window_\d_Nanometers",
        scale=lambda number: (1 / number(NEON + "Reflectance_Data/Scale_Factor"), 0),
    ),
)  # fmt: skip

ENMAP = FileSet("EnMAP", "ENMAP", r"<level_X|^ENMAP.*-METADATA\.XML")  # which lists the bands
SENTINEL_2 = FileSet(
    "Sentinel-2", r"T\d\d[A-Z]{3}_\d{8}T|(?<![a-z\d])S2[A-D_]|Sentinel.?2|HLS\.S30",
    r"^MTD_MSIL(1C|2A)|<(\w+:)?Level-(1C|2A)_User_Product",
    {"1": (443, 21), "2": (492, 66), "3": (560, 36), "4": (665, 31), "5": (704, 15),
     "6": (740, 15), "7": (783, 20), "8": (833, 106), "8A": (865, 21), "9": (945, 20),
     "10": (1374, 31), "11": (1614, 91), "12": (2202, 175)},
    ("9", "10"), (("", _sentinel_scale), ("", lambda _: (1e-4, 0))),
)  # fmt: skip
FILE_SETS = (
    ENMAP,
    FileSet(
        "Landsat OLI", r"L[CO](0[89]_|[89]\d{13})|HLS\.L30|Landsat.?[89]", r"SENSOR_ID\W+OLI",
        {"1": (443, 16), "2": (482, 60), "3": (561, 57), "4": (655, 37), "5": (865, 28),
         "6": (1609, 85), "7": (2201, 187), "9": (1373, 20)},
        ("9",), LANDSAT_SCALES,
    ),
    FileSet(
        "Landsat ETM+", r"LE(07_|7\d{13})|L71\d{6}_|Landsat.?7", r"SENSOR_ID\W+ETM",
        {"1": (485, 70), "2": (560, 80), "3": (660, 60), "4": (835, 130), "5": (1650, 200),
         "7": (2220, 260)},
        (), LANDSAT_SCALES,
    ),
    FileSet(
        "Landsat TM", r"LT(0[45]_|[45]\d{13})|L[45]\d{6}_", r"SENSOR_ID\W+TM",
        {"1": (485, 70), "2": (560, 80), "3": (660, 60), "4": (830, 140), "5": (1650, 200),
         "7": (2215, 270)},
        (), LANDSAT_SCALES,
    ),
    FileSet(
        "Landsat MSS", r"LM(0[45]_|[45]\d{13})", r"(?s)LANDSAT_?[45]\b.*SENSOR_ID\W+MSS",
        {"1": (550, 100), "2": (650, 100), "3": (750, 100), "4": (950, 300)}, (), LANDSAT_SCALES,
    ),
    SENTINEL_2,
)  # fmt: skip


def find(file: Any, pattern: str) -> dict[str, Any]:
    """Return the datasets and attributes of an HDF5 file whose paths fit, level by level."""
    found = {"": file}
    for part in pattern.split("/"):
        found = {
            f"{path}/{key}".lstrip("/"): members.get(key)
            for path, item in found.items()
            for members in (getattr(item, "attrs", {}), item if hasattr(item, "keys") else {})
            for key in members
            if re.fullmatch(part, str(key), re.IGNORECASE)
        }
    return found


def container_of(path: Path) -> Container | None:
    """Know a product by its content. The general reader says what is wrong with a damaged file."""
    with suppress(OSError, KeyError, RuntimeError, TypeError), path.open("rb") as stream:
        if stream.read(4) != b"\x89HDF":
            return None
        import h5py

        with h5py.File(path, locking=False) as file:
            for row in CONTAINERS:
                cubes = find(file, row.cube.format(row.detectors[0])).values()
                if any(getattr(cube, "ndim", 0) == 3 for cube in cubes) and find(
                    file, row.wavelengths.format(row.detectors[0])
                ):
                    return row
    return None


METADATA_SUFFIXES = (".txt", ".xml", ".json")
METADATA_START = 1 << 14
BAND_FILE = (
    r"(?P<head>(?:.*[^a-z\d])?)b(?:and)?_?0?(?P<band>8a|\d{1,4})(?:_vcid_\d)?(?:_(?P<meters>\d0)m)?"
    r"(?P<tail>(?:[^a-z\d].*)?)\.(?:tiff?|jp2)"
)
DETECTOR_FILE = (
    r"(?P<head>.*)SPECTRAL_IMAGE(?:_(?P<band>VNIR|SWIR))?(?:_COG)?"
    r"\.(?:(?:geo)?tiff?|bsq|bil|bip|jp2|jpeg2000|(?:b..\.)?hdr)"
)
OLD_LANDSAT = r"(L[45]|L7[12])(\d{6}_\d{11}_B\d)\d"  # B10 is band 1, and L72 goes with L71
IMAGE_FOLDER = r"GRANULE|IMG_DATA|R\d0m"  # of a Sentinel-2 product


@dataclass(frozen=True)
class ProductFiles:
    """The files of one product. `row` is None for band files of a sensor that is not known."""

    row: FileSet | None
    images: dict[str, Path]  # by band or detector
    metadata: tuple[Path, ...]  # which all say the same
    members: tuple[Path, ...]  # with the other resolutions and formats of the images


def _fits(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def _described(path: Path) -> FileSet | None:
    """Tell which product's metadata a file holds."""
    if path.suffix.lower() not in METADATA_SUFFIXES or path.name.lower().endswith(".aux.xml"):
        return None
    with path.open(errors="replace", encoding="utf-8") as file:
        start = file.read(METADATA_START)
    return next((row for row in FILE_SETS if _fits(row.metadata, f"{path.name}\n{start}")), None)


def _is_image_folder(folder: Path) -> bool:
    return bool(re.fullmatch(IMAGE_FOLDER, folder.name)) or folder.parent.name == "GRANULE"


def _files(folder: Path) -> list[Path]:
    """List a folder's files, without hidden ones such as macOS leaves beside each."""
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    inner = [_files(path) for path in paths if _is_image_folder(path) and path.is_dir()]
    return [path for path in paths if path.is_file()] + [path for each in inner for path in each]


def _image_name(path: Path) -> dict[str, str] | None:
    name = re.sub(OLD_LANDSAT, lambda at: at[1].replace("72", "71") + at[2], path.name)
    for pattern in DETECTOR_FILE, BAND_FILE:
        if found := re.fullmatch(pattern, name, re.IGNORECASE):
            return found.groupdict("")
    return None


def _scene(
    head: str, members: list[Path], metadata: dict[Path, FileSet], alone: bool
) -> ProductFiles:
    """Gather the images and the metadata of one scene.

    `alone` says that the folder has no other scene to which `metadata` could belong.
    """
    images: dict[str, Path] = {}
    for path in members:  # sorted, so that 10 m comes before 20 m
        if path.suffix.lower() != ".hdr":
            images.setdefault((_image_name(path) or {})["band"].upper(), path)
    title = head or members[0].absolute().parent.name
    row = next((row for row in FILE_SETS if row.bands and _fits(row.named, title)), None)
    padded = all(re.match(r"B\d\d", path.name, re.IGNORECASE) for path in members)
    if _fits(DETECTOR_FILE, members[0].name):
        row = ENMAP
    elif row is None and ("8A" in images or (padded and images.keys() <= SENTINEL_2.bands.keys())):
        row = None if metadata else SENTINEL_2
    fitting = [
        path for path, its in metadata.items() if its is row or (row is None and its is not ENMAP)
    ]
    own = [path for path in fitting if re.split("(?i)MTL|METADATA|MTD", path.name)[0] in head]
    if not own and alone:  # one or the other was renamed
        own = [path for path in fitting if not (row and _fits(row.named, path.name))]
    return ProductFiles(metadata[own[0]] if own else row, images, tuple(own), tuple(members))


def scenes_in(folder: Path) -> list[ProductFiles]:
    files = _files(folder)
    groups: dict[tuple[str, str], list[Path]] = {}
    for path in files:
        if name := _image_name(path):
            groups.setdefault((name["head"], name.get("tail", "")), []).append(path)
    # A lone band is no scene: Landsat's ST_B10, for one, lies beside its SR_B1 to SR_B7.
    groups = {
        key: paths
        for key, paths in groups.items()
        if len(paths) > 1 or _fits(DETECTOR_FILE, paths[0].name)
    }
    if not groups:
        return []
    top = folder.resolve()
    while _is_image_folder(top):
        top = top.parent
        files += sorted(top.glob("MTD_MSIL*.xml"))
    metadata = {path: row for path in files if (row := _described(path))}
    scenes = [_scene(key[0], paths, metadata, len(groups) == 1) for key, paths in groups.items()]
    return [scene for scene in scenes if scene.images]


def scenes_of(file: Path) -> list[ProductFiles]:
    """Return the scenes to which an image or a metadata file belongs."""
    scenes = [each for each in scenes_in(file.parent) if file in each.members + each.metadata]
    name = _image_name(file)
    named = {name["band"].upper(): file} if name else {}  # and not its copy in another format
    return [replace(scene, images=scene.images | named) for scene in scenes]


def containers_in(folder: Path) -> dict[Path, Container]:
    return {path: row for path in _files(folder) if (row := container_of(path))}


def is_band_file(path: Path) -> bool:
    return re.fullmatch(BAND_FILE, path.name, re.IGNORECASE) is not None


def is_product(path: Path) -> bool:
    """Tell whether the path names a whole product. A band file does not, as it may be a mask."""
    if path.is_dir():
        return bool(scenes_in(path) or containers_in(path))
    if not path.is_file():
        return False
    if re.fullmatch(DETECTOR_FILE, path.name, re.IGNORECASE):
        return bool(scenes_of(path))
    return bool(_described(path) or container_of(path))
