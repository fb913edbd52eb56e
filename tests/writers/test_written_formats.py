import csv
import io
import locale
import tracemalloc
import zlib

import numpy as np
import pytest
import rasterio
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rasterio.transform import Affine
from spectral.io import envi

from somrpm._runtime.threads import use_threads
from somrpm.cube import Georeference, Location
from somrpm.errors import ConfigError
from somrpm.io.writers import check_raster, tiff, write_raster
from somrpm.io.writers import rasters as raster_source
from somrpm.io.writers.png import write_png
from somrpm.io.writers.tables import csv_text

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

NORTH_UP = Affine(30, 0, 500_000.25, 0, -20, 4_100_000.5)
TURNED = Affine(4.1, 0, 724_000, 0, -4.1, 4_074_000) @ Affine.rotation(-75)
SHEARED = Affine(3, 1, 0, 0, -3, 0)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(raster_source, "BLOCK_BYTES", 5000)


def noise(shape, dtype):
    return (np.random.default_rng(0).random(shape) * 200).astype(dtype)


def write(path, data, georeference=None, **options):
    read = lambda z, start, stop: data[z, start:stop]  # noqa: E731
    write_raster(path, read, data.shape, data.dtype, location=Location(georeference), **options)
    return path


def place(crs, transform):
    return Georeference(crs and rasterio.CRS.from_user_input(crs).to_wkt(), tuple(transform)[:6])


@pytest.mark.parametrize("suffix", [".tif", ".TIFF", ".img", ".bil", ".bip"])
@pytest.mark.parametrize(
    ("shape", "dtype", "nodata"),
    [
        ((70, 300, 3), ">f4", np.nan),
        ((1, 1, 1), "u2", 65535),
        ((3, 1, 4), "u1", None),
        ((33, 4, 50), "f8", -9999),
    ],
)
def test_values_survive(tmp_path, suffix, shape, dtype, nodata):
    data = noise((1, *shape), dtype)
    with rasterio.open(write(tmp_path / f"ré sumé!{suffix}", data, nodata=nodata)) as file:
        assert np.array_equal(file.read().transpose(1, 2, 0), data[0])
        np.testing.assert_equal(file.nodata, nodata)
        assert file.crs is None


@pytest.mark.parametrize("suffix", [".tif", ".dat"])
@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32611", NORTH_UP),
        ("EPSG:32755", TURNED),
        ("EPSG:3035", TURNED @ Affine.scale(1, -1)),
        ("EPSG:2263", Affine(2, 0, 10, 0, 3, 20)),
        ("EPSG:32611", Affine(-2, 0, 10, 0, 3, 20)),
        ("EPSG:4326", Affine(1e-5, 0, -117.123456789, 0, -1e-5, 36.987654321)),
        ("+proj=sinu +R=6371007.181", NORTH_UP),
        ("EPSG:8857", NORTH_UP),
        (None, NORTH_UP),
    ],
)
def test_georeferencing_survives(tmp_path, suffix, crs, transform):
    path = write(tmp_path / f"a{suffix}", noise((1, 5, 6, 1), "u2"), place(crs, transform))
    with rasterio.open(path) as file:
        assert tuple(file.transform) == pytest.approx(tuple(transform), rel=1e-13, abs=1e-13)
        if crs is not None:
            assert file.crs.to_proj4() == rasterio.CRS.from_user_input(crs).to_proj4()


def test_what_a_format_cannot_hold_is_refused(tmp_path):
    data, sheared = noise((1, 2, 2, 1), "u1"), place("EPSG:32611", SHEARED)
    with rasterio.open(write(tmp_path / "a.tif", data, sheared)) as file:
        assert file.transform == SHEARED
    with pytest.raises(ConfigError, match="sheared"):
        check_raster(tmp_path / "a.img", Location(sheared))
    with pytest.raises(ConfigError, match=r"\.tif for GeoTIFF"):
        write(tmp_path / "a.hdr", data)


@pytest.mark.parametrize("big", [False, True])
def test_a_large_geotiff_has_overviews_and_the_same_bytes_on_any_threads(
    tmp_path, monkeypatch, big
):
    if big:
        monkeypatch.setattr(tiff, "CLASSIC_TIFF_BYTES", 10_000)
    data = noise((1, 2101, 67, 4), "u1")
    where = place("EPSG:32611", TURNED)
    one = write(tmp_path / "1.tif", data, where, rgba=True)
    with use_threads(3):
        three = write(tmp_path / "3.tif", data, where, rgba=True)
    assert one.read_bytes() == three.read_bytes()
    assert one.read_bytes()[2] == (43 if big else 42)
    with rasterio.open(one) as file:
        assert file.profile["tiled"] and file.profile["compress"] == "deflate"
        assert [kind.name for kind in file.colorinterp] == ["red", "green", "blue", "alpha"]
        assert file.overviews(1) == [2, 4]
    for level, step in enumerate((2, 4)):
        with rasterio.open(one, overview_level=level) as file:
            assert np.array_equal(file.read().transpose(1, 2, 0), data[0, ::step, ::step])


@pytest.mark.parametrize(
    ("channels", "dtype", "axes"), [(4, "u1", "ZYXS"), (1, "u2", "ZYX"), (3, "f4", "ZCYX")]
)
@pytest.mark.parametrize("depth", [3, 5])
def test_a_volume_is_an_imagej_stack(tmp_path, depth, channels, dtype, axes):
    data = noise((depth, 70, 41, channels), dtype)
    with tifffile.TiffFile(write(tmp_path / "a.tif", data, rgba=channels == 4)) as file:
        assert (file.series[0].kind, file.series[0].axes) == ("imagej", axes)
        assert not file.pages.first.is_tiled
        assert len(file.pages.first.dataoffsets) != 2  # which ImageJ cannot read
        expected = data if channels == 4 else data.transpose(0, 3, 1, 2).squeeze()
        assert np.array_equal(file.asarray(), expected)
    with rasterio.open(write(tmp_path / "a.img", data)) as file:
        assert np.array_equal(file.read(), data.transpose(0, 3, 1, 2).reshape(-1, 70, 41))


@pytest.mark.parametrize("suffix", [".tif", ".img"])
def test_classes_have_colors(tmp_path, suffix):
    colors = np.array([[0, 0, 0], [255, 10, 1], [3, 4, 200]], np.uint8)
    data = noise((1, 9, 9, 1), "u1") % 3
    path = write(tmp_path / f"a{suffix}", data, colormap=colors, class_names=["none", "wheat", "é"])
    with rasterio.open(path) as file:
        assert [list(file.colormap(1)[value][:3]) for value in range(3)] == colors.tolist()
        if suffix == ".tif":
            assert file.tags(1)["CLASS_2"] == "é"
    if suffix == ".img":
        assert envi.read_envi_header(tmp_path / "a.hdr")["class names"] == ["none", "wheat", "é"]


def test_names_stay_text(tmp_path):
    names = [
        "a}\nbands = 9",
        "; b, c",
        "<&amp;> λ",
        *(f"a long name, number {i}" for i in range(900)),
    ]
    data = noise((1, 2, 2, len(names)), "f4")
    with rasterio.open(write(tmp_path / "a.tif", data, band_names=names)) as file:
        assert list(file.descriptions) == ["a} bands = 9", *names[1:]]
    with rasterio.open(write(tmp_path / "a.img", data, band_names=names)) as file:
        assert file.descriptions[:3] == ("a) bands = 9", "b; c", "<&amp;> λ")
        read = envi.read_envi_header(tmp_path / "a.hdr")["band names"]  # in the system's encoding
        assert [name.encode(locale.getencoding()).decode() for name in read] == [*file.descriptions]


@pytest.mark.parametrize("shape", [(1, 1, 4), (900, 701, 4), (40, 9, 3), (2, 1_100_000, 1)])
def test_png_is_exact_on_any_threads(tmp_path, shape):
    data = noise(shape, "u1") // 50
    for threads in (1, 3):
        with use_threads(threads):
            write_png(tmp_path / f"{threads}.png", lambda a, b: data[a:b], shape)
    written = (tmp_path / "1.png").read_bytes()
    assert written == (tmp_path / "3.png").read_bytes()
    assert np.array_equal(np.asarray(Image.open(tmp_path / "1.png")).reshape(shape), data)
    Image.open(tmp_path / "1.png").verify()
    parts = written.split(b"IDAT")[1:]  # zlib checks the stream's end and checksum; Pillow does not
    stream = b"".join(part[:-8] for part in parts)[:-8]
    assert len(zlib.decompress(stream)) == data.size + len(data)


def test_large_pictures_are_never_held_whole(tmp_path):
    def read(start, stop):
        return np.zeros((stop - start, 5000, 4), np.uint8)

    tracemalloc.start()
    write_png(tmp_path / "a.png", read, (4000, 5000, 4))
    write_raster(
        tmp_path / "a.tif", lambda z, a, b: read(a, b), (1, 4000, 5000, 4), "u1",
        location=Location(),
    )  # fmt: skip
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15e6  # of 80 MB


def test_csv_keeps_numbers_and_disarms_formulas():
    text = csv_text(
        ["=1+1", " @x", "-5", "-5 nm", "a,b"], [[-1.5, np.float32(0.1), np.nan, None, 3]]
    )
    assert text.splitlines() == ["'=1+1,' @x,-5,'-5 nm,\"a,b\"", "-1.5,0.1,,,3"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("=+-@\t\r\n ,\"'x"), min_size=1))
def test_any_text_stays_in_its_cell(texts):
    (cells,) = csv.reader(io.StringIO(csv_text(texts, []), newline=""))
    for cell, text in zip(cells, texts, strict=True):
        assert cell in (text, "'" + text)
        assert not cell.lstrip().startswith(tuple("=+-@"))
