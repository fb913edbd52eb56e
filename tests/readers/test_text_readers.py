"""Wavelength lists and reference captures, as people and spreadsheets save them."""

import forms
import numpy as np
import pytest
from forms import CUBE
from reader_files import mat, write_files

from somrpm.errors import InputError
from somrpm.io.readers import open_reference

NM = [400.5, 950, 1025.25, 2400]


@pytest.fixture
def axis_from(opened, tmp_path):
    def read(text):
        path = write_files(tmp_path, {"bands.txt": text.encode()})
        files = {"x.npy": lambda path: np.save(path, CUBE[..., :4])}
        return opened(files, wavelengths=str(path)).axis

    return read


@pytest.mark.parametrize(
    "text",
    [
        "400.5\n950\n1025.25\n2400",
        "\ufeffwavelength\r\n400.5\r\n950\r\n\r\n1025.25\r\n2400\r\n",
        "400.5\r950\r1025.25\r2400\r",
        "400.5, 950, 1025.25, 2400\n",
        "[400.5 950 1025.25 2400]",
        "400,5;950;1025,25;2400",
        "400,5\n950\n1025,25\n2400\n",
        "Wellenlänge\n400,50\n950,00\n1025,25\n2400,00\n",
        '"400.5"\n"950"\n"1,025.25"\n"2,400"\n',
        "1;400,5\n2;950\n3;1\u00a0025,25\n4;2 400\n",
        "fwhm,wavelength\n5,\uff1400.5\n5,950\n6,1025.25\n6,2400\n",
        "0.4005\n0.95\n1.02525\n2.4\n",
        "400.5 nm\n950 nm\n1025.25 nm\n2400 nm\n",
        "Wavelength (mm)\n4.005e-4\n9.5e-4\n1.02525e-3\n2.4e-3\n",
        "# 4 bands\n1 400.5\n2 950 # red\n3   1025.25\n4 2400\n",
        "Camera 2,,\n,,\nband,nm,\n1,400.5,\n2,950,\n3,1025.25,\n4,2400,\n,,\nby Ann,,\n",
        "sep=;\nname;gain;wavelength\nB 1;7;400,5\nB 2;7;950\nB 3;8;1.025,25\nB 4;9;2.400\n",
        "wavelength\t400.5\t950\t1025.25\t2400\nfwhm\t5\t5\t6\t6\n",
        "wavelength = {400.5, 950,\n 1025.25, 2400}",
    ],
)
def test_wavelength_files(axis_from, text):
    axis = axis_from(text)
    assert (axis.values.tolist(), axis.unit) == (NM, "nm")


def test_headings_give_unit_and_widths(axis_from):
    axis = axis_from("m/z,width\n12,1\n13,1\n15,2\n27,2\n")
    assert (axis.values.tolist(), axis.unit) == ([12, 13, 15, 27], "m/z")
    assert axis.widths.tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("400\n500\n600\n", "3 positions, but the cube has 4"),
        ("400\n5OO\n600\n700\n800", "line 2"),
        ("nm,fwhm\nn/a,5\n500,5\n600,5\n700,5\n800,5", "line 2"),
        ("nm,fwhm\n#N/A,5\n500,5\n600,5\n700,5\n800,5", "line 2"),
        ("400\n#DIV/0!\n600\n700\n800", "line 2"),
        ("400,5\n500,5\n600,5\n700,5\n", "'400,5' can be read in more than one way"),
        ("400\n950\n1,025\n2,400\n", "'1,025'"),
        ("400\n950\n1.025\n2.400\n", "'1.025'"),
        ("1\n2\n3\n4\n", "band numbers"),
        ("", "no numbers"),
    ],
)
def test_unclear_wavelength_files_are_refused(axis_from, text, message):
    with pytest.raises(InputError, match=message):
        axis_from(text)


SPECTRUM = CUBE[0, 0]
PAIRS = list(zip(forms.NM.astype(int), SPECTRUM.astype(int), strict=True))


def lines(form, heading=""):
    return {"x.csv": (heading + "\n".join(form.format(*pair) for pair in PAIRS)).encode()}


@pytest.mark.parametrize(
    ("files", "truth", "has_axis"),
    [
        (lines("{1}"), SPECTRUM, False),
        (lines("{1},0"), SPECTRUM, False),
        (lines("{0},{1}"), SPECTRUM, True),
        (lines("{0},0;{1},00", "Weiß 2\n"), SPECTRUM, True),
        (lines("{1}\t{0}", "counts\tWavelength (nm)\n"), SPECTRUM, True),
        ({"x.dat": " ".join(map(str, SPECTRUM)).encode()}, SPECTRUM, False),
        ({"x.npy": lambda path: np.save(path, SPECTRUM)}, SPECTRUM, False),
        ({"x.mat": mat({"white": SPECTRUM[:, None], "wl": forms.NM})}, SPECTRUM, True),
        ({"x.npy": lambda path: np.save(path, CUBE[0])}, CUBE[0], False),
        (forms.envi(CUBE[:3], lines=3), CUBE[:3], True),
    ],
)
def test_references(tmp_path, files, truth, has_axis):
    cube = open_reference(write_files(tmp_path, files))
    np.testing.assert_array_equal(cube.read(0, cube.lines), np.array(truth, ndmin=3), strict=False)
    assert (cube.rows, cube.cols, cube.bands) == np.array(truth, ndmin=3).shape
    assert (cube.axis and cube.axis.values.tolist()) == (forms.NM.tolist() if has_axis else None)


@pytest.mark.parametrize(
    ("files", "count"), [(lines("{0};{1};{1}"), 2), (lines("{0},", "wavelength,counts\n"), 0)]
)
def test_a_reference_is_exactly_one_spectrum(tmp_path, files, count):
    with pytest.raises(InputError, match=f"{count} columns of values"):
        open_reference(write_files(tmp_path, files))
