"""ENVI headers as they are written in the wild, and the files that go with them."""

import gzip
from pathlib import Path

import forms
import numpy as np
import pytest
from forms import BANDS, CUBE, NM, UTM, braces, envi, header, pair, raw
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.crs import CRS
from reader_files import write_files

from somrpm.errors import ConfigError, InputError
from somrpm.io.readers.envi_header import parse_header, read_header

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)
words = st.text("abcxyz", min_size=1, max_size=6)
blanks = st.text(" \t", max_size=3)
finite = st.floats(allow_nan=False, allow_infinity=False)
prose = st.text("ab =,.:\n\x0c\x85\u2028é葉", max_size=30)


@seeded
@given(
    st.dictionaries(st.tuples(words, words), st.lists(finite, min_size=1), max_size=4), st.data()
)
def test_no_way_of_laying_out_a_header_changes_it(tmp_path_factory, lists, data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    def gap():
        return data.draw(blanks)

    note = data.draw(prose)
    lines = ["ENVI", f"description = {{{note}\nbands = 3 {{nested}} }}", f"bands{gap()}={gap()}7"]
    for (first, second), values in lists.items():
        key = pick(str.lower, str.upper, str.title)(first + pick(" ", "_", "  ") + second)
        between = pick(",", ", ", " ,\n", "\n,", " ", "\n", ",\n; a = remark {\n")
        listed = between.join(map(repr, values)) + pick("", ",", "\n")
        lines += [f"{gap()}{key}{gap()}={pick('', ' ', chr(10))}{{{listed}}}{gap()}"]
        lines += [pick("", "; bands = 1", "stray words", "blank =")]
    text = pick("", "\ufeff") + "\n".join(lines).replace("\n", pick("\n", "\r\n", "\r"))
    path = tmp_path_factory.getbasetemp() / "laid_out.hdr"
    path.write_bytes(text.encode())
    parsed = read_header(path)
    assert parsed.integer("bands", 1) == 7
    assert set(parsed.entries) == {"description", "bands", *map(" ".join, lists)}
    for key, values in lists.items():
        assert parsed.numbers(" ".join(key), len(values)).tolist() == values


@seeded
@given(st.lists(st.sampled_from(["a", "=", "{", "}", "\n", ";", ",", " ", "1", "e9", "-", "nan"])))
def test_any_text_parses_or_is_refused(pieces):
    try:
        parsed = parse_header("a=" + "".join(pieces), Path("x.hdr"))
        assert all(value and value == value.strip() for value in parsed.entries.values())
        assert parsed.numbers("a") is None or parsed.numbers("a").ndim == 1
        assert parsed.integer("a", 1, default=1) >= 1
    except InputError as error:
        assert "x.hdr" in str(error)


@pytest.mark.parametrize(
    "text",
    [
        header(wavelength=braces(str(nm).replace(".", ",") for nm in NM)),
        header(wavelength=braces(NM, ";")),
        header(wavelength=None, wavelengths=braces(NM)),
        header(wavelength=braces(NM * 10), wavelength_units="Angstroms"),
        header(wavelength=braces(NM / 1000), wavelength_units="<unspecified>"),
        header(wavelength=braces(NM, end="\n; the end")),
        header(samples="31 ; cropped", bands="17.0", interleave="{BIL}"),
        header(reflectance_scale_factor=1, data_gain_values=braces([1] * BANDS)),
        header(file_compression=1),
        header(wavelength=NM.astype(str).tolist(), data_ignore_value="None", fwhm="{unknown}"),
        header(wavelength=braces(f"{nm} nm" for nm in NM)),
        header().removeprefix("ENVI\n") + "\0" * 40,
    ],
)
def test_odd_headers_read_as_the_plain_one(opened, text):
    cube = opened(pair(text))
    np.testing.assert_array_equal(cube.read(0, cube.lines), CUBE)
    assert (cube.axis.values.tolist(), cube.axis.unit, cube.gain) == (NM.tolist(), "nm", None)


@pytest.mark.parametrize(
    ("names", "values", "unit"),
    [
        (["m/z 27.02", "m/z 43.1"], [27.02, 43.1], "m/z"),
        (["Band 1: 0.45 um", "Band 2: 0.55 um"], [450, 550], "nm"),
        (["R_450nm", "R_550nm"], [450, 550], "nm"),
        (["560.84", "585.49"], [560.84, 585.49], "nm"),
        (["900 cm-1", "904 cm-1"], [900, 904], "1/cm"),
        (["3", "5"], None, None),
        (["2001", "2002"], None, None),
        (["B2 10 m", "B5 20 m"], None, None),
        (["4th", "5th"], None, None),
        (["Band 1: at_532nm.img", "Band 2: at_532nm.img"], None, None),
        (["450 nm", "NDVI"], None, None),
    ],
)
def test_band_names_give_an_axis_only_when_they_hold_one(opened, names, values, unit):
    cube = opened(envi(CUBE[..., :2], bands=2, wavelength=None, band_names=braces(names)))
    assert cube.band_names == tuple(names)
    assert (cube.axis and (cube.axis.values.tolist(), cube.axis.unit)) == (
        values and (values, unit)
    )


def test_gain_offset_and_scale_factor_fold_together(opened):
    gain, offset = braces(forms.GAIN), braces(forms.OFFSET)
    cube = opened(
        envi(data_gain_values=gain, data_offset_values=offset, reflectance_scale_factor=4)
    )
    np.testing.assert_allclose([cube.gain, cube.offset], [forms.GAIN / 4, forms.OFFSET / 4])


@pytest.mark.parametrize(
    ("dtype", "stated", "setting", "held"),
    [
        ("<f4", -0.9999, None, float(np.float32(-0.9999))),
        ("<f4", -1.7e308, None, None),
        ("<i2", 0.5, None, None),
        ("<u8", 2**64 - 1, None, 2**64 - 1),
        ("<i2", -9999, 7, 7),
        ("<i2", -9999, 0, 0),
        ("<i2", -9999, False, None),
    ],
)
def test_nodata_is_as_the_stored_type_holds_it(opened, dtype, stated, setting, held):
    assert opened(envi(CUBE, dtype, data_ignore_value=stated), nodata=setting).nodata == held


@pytest.mark.parametrize(
    "setting",
    [
        {"variable": "a"},
        {"axes": "byx"},
        {"shape": (23, 31)},
        {"order": "F"},
        {"wavelengths": "no such file"},
        {"unit": "nm"},
        {"nodata": True},
        {"nodata": 1e6},
    ],
)
def test_a_setting_that_cannot_apply_is_refused(opened, setting):
    with pytest.raises(ConfigError, match=f"input.{next(iter(setting))}"):
        opened(envi(wavelength=None), **setting)


def test_idle_mass_bins_are_remarked_on(opened, caplog):
    opened(envi(), mass_bins=5)
    assert "input.mass_bins has no effect" in caplog.text


def test_the_users_unit_replaces_the_headers(opened):
    axis = opened(envi(wavelength=braces(NM / 1000), fwhm=braces([0.01] * BANDS)), unit="µm").axis
    assert (axis.values.tolist(), axis.widths.tolist()) == (NM.tolist(), [10] * BANDS)
    assert opened(envi(), unit="eV").axis.unit == "eV"


def test_nothing_else_in_or_beside_the_header_moves_the_cube(opened):
    text = header(notes="{" + "x" * 20000 + "}", map_info=f"{{{UTM},\n Rotation = 30}}")
    files = pair("\ufeff" + text, gzip.compress(raw()))
    files["x.img.aux.xml"] = b"<PAMDataset><GeoTransform>1,2,0,3,0,4</GeoTransform></PAMDataset>"
    place = opened(files).georeference
    assert CRS.from_wkt(place.crs).to_epsg() == 32633
    np.testing.assert_allclose(place.transform, [3**0.5, 1, 5e5, 1, -(3**0.5), 41e5])


def test_the_coordinate_system_string_gives_the_crs(opened):
    wkt = CRS.from_epsg(3035).to_wkt(version="WKT1_ESRI")
    files = envi(
        map_info="{LAEA, 1.5, 1.5, 100, 900, 10, 20}", coordinate_system_string=f"{{{wkt}}}"
    )
    place = opened(files).georeference
    assert CRS.from_wkt(place.crs).to_epsg() == 3035
    assert place.transform == (10, 0, 95, 0, -20, 910)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (pair(header(bands=BANDS - 1)), "size"),
        (pair(header(samples=30)), "size"),
        (pair(header(), gzip.compress(raw(dtype="<f4"))), "size"),
        (pair(header(samples=10**9, lines=10**9)), "limits"),
        (pair(header(lines=10**7), gzip.compress(raw())), "10,000 times"),
        (pair(header(header_offset=1e30)), "truncated"),
        (pair(header(samples=0)), "'samples' is '0'"),
        (pair(header(byte_order=2)), "byte order"),
        (pair(header(reflectance_scale_factor="10,000")), "decimal point"),
        (pair(header(data_gain_values="{1, 2}")), "2 gain values for 17 bands"),
        (pair(header()[:-20]), "never close"),
        (pair(header(), encoding="utf-16"), "UTF-8"),
        (pair("BYTEORDER I\nLAYOUT BIL\nNROWS 23\n"), "x.img is truncated or damaged"),
        (envi() | {"x.dat": raw()}, "x.dat or x.img"),
        ({"x.hdf": b"\x0e\x03\x13\x01"}, "HDF4"),
    ],
)
def test_refusals_name_the_cause(opened, files, message):
    with pytest.raises(InputError, match=message):
        opened(files).read(0, 1)


def test_a_folder_and_a_missing_file_get_plain_messages(opened):
    with pytest.raises(InputError, match="is a folder"):
        opened({"x": Path.mkdir})
    with pytest.raises(InputError, match="does not exist"):
        opened({"y.hdr": lambda path: None})


def test_lines_beyond_the_headers_count_are_left_with_a_warning(opened, caplog):
    cube = opened(pair(header(lines=21)))
    np.testing.assert_array_equal(cube.read(0, 21), CUBE[:21])
    assert "ignoring" in caplog.text


def test_a_converted_tiff_ignores_the_header_of_its_original(opened, tmp_path):
    write_files(tmp_path, envi(reflectance_scale_factor=100))
    assert opened({"x.tif": forms.tiff()}).gain is None
    assert opened(envi()).format == "ENVI"
