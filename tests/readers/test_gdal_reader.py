"""Rasters that GDAL opens, formats that are not read, and the network that is never used."""

import gzip
import shutil
import socketserver
import struct
import threading
from contextlib import suppress

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio.transform import Affine
from rasterio.vrt import WarpedVRT

from somrpm._runtime.offline import _library, offline
from somrpm.errors import InputError
from somrpm.io.readers import open_cube, open_plane

VALUES = np.random.default_rng(0).integers(1, 250, (3, 70, 80), np.uint8)
GRID = Affine(10, 0, 5e5, 0, -10, 4e6)
FORMS = {
    "a.vrt": {"driver": "VRT"},
    "a.jp2": {"driver": "JP2OpenJPEG", "reversible": "YES", "quality": 100},
    "a.img": {"driver": "HFA"},
    "a.bil": {"driver": "EHdr"},
    "a.pix": {"driver": "PCIDSK"},
    "tiled.pix": {"driver": "PCIDSK", "interleaving": "TILED"},
    "a.gpkg": {"driver": "GPKG", "tile_format": "PNG"},
    "a.cub": {"driver": "ISIS3"},
    "a.xml": {"driver": "PDS4"},
}


def saved(path, values=VALUES, driver="GTiff", **options):
    count, height, width = values.shape
    with rasterio.open(
        path, "w", driver, width, height, count, "EPSG:32633", GRID, values.dtype, **options
    ) as file:
        file.write(values)
    return path


def whole(path, **settings):
    cube = open_cube(path, **settings)
    if cube.read_mask:
        cube.read_mask(0, cube.rows)
    return cube.read(0, cube.rows).transpose(2, 0, 1)


def source(name, band=1):
    return (
        f'<SimpleSource><SourceFilename relativeToVRT="1">{name}</SourceFilename>'
        f"<SourceBand>{band}</SourceBand></SimpleSource>"
    )


def band(inside, attributes='dataType="Byte"'):
    return f"<VRTRasterBand {attributes}>{inside}</VRTRasterBand>"


def raw_band(name):
    inside = f'<SourceFilename relativeToVRT="1">{name}</SourceFilename>'
    return band(inside, 'dataType="Byte" subClass="VRTRawRasterBand"')


def vrt(*parts):
    return f'<VRTDataset rasterXSize="80" rasterYSize="70">{"".join(parts)}</VRTDataset>'


def written(path, text):
    path.write_text(text)
    return path


def cut_short(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 7])


@pytest.mark.parametrize("name", FORMS)
def test_a_format_reads_as_its_geotiff_and_is_refused_when_cut_short(tmp_path, name):
    rasterio.shutil.copy(saved(tmp_path / "s.tif"), path := tmp_path / name, **FORMS[name])
    cube = open_cube(path)
    np.testing.assert_array_equal(whole(path), VALUES)
    with rasterio.open(path) as file:
        assert cube.georeference.transform == tuple(file.transform)[:6]
    cut_short(max(cube.files, key=lambda file: file.stat().st_size))
    with pytest.raises(InputError, match="truncated"):
        whole(path)


def test_an_esri_header_may_be_named_and_a_raster_may_be_a_mask(tmp_path):
    saved(tmp_path / "a.bil", VALUES[:1], "EHdr")
    np.testing.assert_array_equal(open_plane(tmp_path / "a.hdr").read(0, 70)[..., 0], VALUES[0])


@pytest.mark.parametrize("kind", ["raw", "envi", "tiff"])
def test_a_nested_source_is_listed_and_never_read_as_zeros(tmp_path, kind):
    data = saved(tmp_path / "s.dat", VALUES[:1], "GTiff" if kind == "tiff" else "ENVI")
    inner = raw_band("s.dat") if kind == "raw" else band(source("s.dat"))
    written(tmp_path / "inner.vrt", vrt(inner))
    path = written(tmp_path / "a.vrt", vrt(band(source("inner.vrt"))))
    assert {path, tmp_path / "inner.vrt", data} <= set(open_cube(path).files)
    np.testing.assert_array_equal(whole(path), VALUES[:1])
    data.write_bytes(data.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        whole(path)
    data.unlink()
    with pytest.raises(InputError, match=r"s\.dat, which does not exist"):
        whole(path)


def test_bands_keep_their_own_type_no_data_scale_and_wavelength(tmp_path):
    saved(tmp_path / "s.tif")
    bands = [
        band(
            f"{source('s.tif', n)}<NoDataValue>{n}</NoDataValue><Scale>{n}</Scale>"
            f'<Metadata><MDI key="wavelength">{400 * n}</MDI></Metadata>'
            '<Metadata domain="IMAGERY"><MDI key="FWHM_UM">0.01</MDI></Metadata>',
            f'dataType="{kind}"',
        )
        for n, kind in ((1, "Byte"), (2, "Int16"))
    ]
    cube = open_cube(path := written(tmp_path / "a.vrt", vrt(*bands)))
    lacking = VALUES[:2] == np.reshape([1, 2], (2, 1, 1))
    np.testing.assert_array_equal(whole(path), np.where(lacking, np.nan, VALUES[:2]))
    assert (cube.nodata, cube.gain.tolist()) == (None, [1, 2])
    assert (cube.axis.values.tolist(), cube.axis.widths.tolist()) == ([400, 800], [10, 10])


def test_a_mask_band_is_read(tmp_path):
    saved(tmp_path / "s.tif"), saved(tmp_path / "m.tif", (VALUES > 99).astype("u1"))
    text = vrt(band(source("s.tif")), f"<MaskBand>{band(source('m.tif'))}</MaskBand>")
    mask = open_cube(written(tmp_path / "a.vrt", text)).read_mask(0, 70)
    np.testing.assert_array_equal(mask, VALUES[0] > 99)


def test_one_of_several_rasters_is_chosen_by_name(tmp_path):
    path = saved(tmp_path / "a.gpkg", VALUES[:1].astype("f4"), "GPKG", raster_table="one")
    saved(path, VALUES[1:2].astype("f4"), "GPKG", raster_table="two", append_subdataset="YES")
    with pytest.raises(InputError, match=r"input\.variable to one of: one, two"):
        open_cube(path)
    np.testing.assert_array_equal(whole(path, variable="two"), VALUES[1:2])
    view = written(tmp_path / "a.vrt", vrt(band(source(f"GPKG:{path}:two"))))
    np.testing.assert_array_equal(whole(view), VALUES[1:2])


ANALYZE = struct.pack("<i", 348) + bytes(28) + b"\0@" + bytes(314)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x.hdr": ANALYZE, "x.img": bytes(99)}, "Analyze 7.5"),
        ({"x.img": bytes(99), "x.hdr": ANALYZE}, "Analyze 7.5"),
        ({"x.nii": ANALYZE[:344] + b"n+1\0"}, "NIfTI"),
        ({"x.nii.gz": gzip.compress(ANALYZE)}, "gzip"),
        ({"x.hdr": b"\7\0\0\0\1"}, "binary header"),
        ({"x.bin": b"\7\0\0\0\1"}, "no format that somrpm knows"),
    ],
)
def test_a_format_that_is_not_read_is_named(opened, files, message):
    with pytest.raises(InputError, match=message):
        opened(files)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_packed_product_is_to_be_unpacked(tmp_path, kind):
    saved(tmp_path / "s.tif")
    with pytest.raises(InputError, match="Unpack it"):
        open_cube(shutil.make_archive(tmp_path / "product", kind, tmp_path, "s.tif"))


@pytest.fixture(scope="module")
def listener():
    class Counter(socketserver.BaseRequestHandler):
        def handle(self):
            self.server.calls += 1

    with socketserver.TCPServer(("127.0.0.1", 0), Counter) as server:
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(listener, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    listener.calls = 0
    return listener


WMS = (
    '<GDAL_WMS><Service name="TMS"><ServerUrl>URL/${z}/${x}/${y}</ServerUrl></Service><DataWindow>'
    "<UpperLeftX>0</UpperLeftX><UpperLeftY>1</UpperLeftY><LowerRightX>1</LowerRightX>"
    "<LowerRightY>0</LowerRightY><TileLevel>0</TileLevel></DataWindow></GDAL_WMS>"
)
WMTS = "<GDAL_WMTS><GetCapabilitiesUrl>URL/c.xml</GetCapabilitiesUrl></GDAL_WMTS>"
FAR = band(source("/vsicurl/URL/a.tif"))
NEAR = band(source("s.tif"))
OVERVIEWS = '<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">URL/a.tif</MDI></Metadata>'
REMOTE = {
    "curl": {"a.vrt": vrt(FAR)},
    "http": {"a.vrt": vrt(band(source("URL/a.tif")))},
    "streaming": {"a.vrt": vrt(band(source("/vsizip//vsicurl_streaming/URL/a.zip/a.tif")))},
    "opendap": {"a.vrt": vrt(band(source('NETCDF:"URL/a.nc":v')))},
    "nested": {"a.vrt": vrt(band(source("b.vrt"))), "b.vrt": vrt(FAR)},
    "raw": {"a.vrt": vrt(raw_band("/vsicurl/URL/a.raw"))},
    "mask": {"a.vrt": vrt(NEAR, f"<MaskBand>{FAR}</MaskBand>")},
    "overview": {"a.vrt": vrt(band(source("URL/a.tif").replace("SimpleSource", "Overview")))},
    "warped": {
        "a.vrt": vrt("<GDALWarpOptions><SourceDataset>URL</SourceDataset></GDALWarpOptions>")
    },
    "wms": {"a.xml": WMS},
    "wmts": {"a.xml": WMTS},
    "wms source": {"a.vrt": vrt(band(source("b.xml"))), "b.xml": WMS},
    "stac": {"a.json": '{"stac_version": "1.0.0", "assets": {"a": {"href": "URL/a.tif"}}}'},
    "tiles": {"a.gti": "<GDALTileIndexDataset><IndexDataset>URL</IndexDataset>"},
    "mrf": {"a.mrf": "<MRF_META><CachedSource><Source>URL</Source></CachedSource></MRF_META>"},
    "mask sidecar": {"s.tif": None, "s.tif.msk": vrt(FAR)},
    "overview sidecar": {"s.tif": None, "s.tif.ovr": WMTS},
    "auxiliary file": {"s.tif": None, "s.tif.aux.xml": f"<PAMDataset>{OVERVIEWS}</PAMDataset>"},
}


@pytest.mark.parametrize("case", REMOTE)
def test_a_remote_source_is_refused_unasked(tmp_path, server, case):
    saved(tmp_path / "s.tif")
    for name, text in REMOTE[case].items():
        if text:
            written(tmp_path / name, text.replace("URL", server.url))
    with pytest.raises(InputError, match="only local files"):
        whole(tmp_path / next(iter(REMOTE[case])))
    assert not server.calls


def test_no_address_is_opened_as_a_path_or_a_crs(tmp_path, server):
    for path in (f"{server.url}/a.tif", f"/vsicurl/{server.url}/a.tif"):
        with pytest.raises(InputError, match="not a local file"):
            open_cube(path)
    with rasterio.open(saved(tmp_path / "s.tif")) as file, WarpedVRT(file, crs="EPSG:4326") as view:
        rasterio.shutil.copy(view, path := tmp_path / "a.vrt", driver="VRT")
        np.testing.assert_array_equal(whole(path), view.read())
    written(path, path.read_text().replace("<SourceSRS>", f"<SourceSRS>{server.url}/crs?"))
    with suppress(InputError):
        whole(path)
    whole(written(path, vrt(f"<SRS>{server.url}/crs</SRS>", NEAR)))
    assert not server.calls


def test_python_in_a_vrt_is_not_run(tmp_path):
    code = band("<PixelFunctionLanguage>Python</PixelFunctionLanguage>")
    with pytest.raises(InputError, match="Python code"):
        open_cube(written(tmp_path / "a.vrt", vrt(code)))


def test_the_guard_holds_by_itself_and_only_while_it_is_used(server):
    def fetch(name):
        with suppress(rasterio.RasterioIOError):
            rasterio.open(name)
        return server.calls

    gdal = _library("rasterio")
    gdal.OSRSetPROJEnableNetwork(1)
    try:
        with offline():
            assert not fetch(f"/vsicurl/{server.url}/a.tif")
            assert not fetch(WMTS.replace("URL", server.url))
            assert not gdal.OSRGetPROJEnableNetwork()
        assert gdal.OSRGetPROJEnableNetwork()
    finally:
        gdal.OSRSetPROJEnableNetwork(0)
    assert fetch(f"/vsicurl/{server.url}/a.tif")
