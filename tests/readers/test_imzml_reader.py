"""Positions, gaps and mass bins of imzML."""

import re

import numpy as np
import pytest
from reader_files import imzml, write_files

from somrpm.config.schema import InputConfig
from somrpm.cube import SpectralAxis
from somrpm.errors import ConfigError, InputError
from somrpm.io.readers import AS_STORED, imzml_index, open_cube, open_cubes


def at(positions, mode="continuous"):
    spectra = [([100.0, 200.0], [n, 2 * n], place) for n, place in enumerate(positions, 1)]
    return {"x.imzML": imzml(spectra, mode)}


def peaks(*spectra):
    listed = [(list(each), list(each.values()), (x, 1)) for x, each in enumerate(spectra, 1)]
    return imzml(listed, "processed")


@pytest.mark.parametrize("mode", ["continuous", "processed"])
def test_pixels_not_acquired_are_masked(opened, mode):
    cube = opened(at([(3, 3), (2, 1), (1, 3)], mode))
    wanted = np.array([[0, 2, 0], [0, 0, 0], [3, 0, 1]])
    for start, stop in ((0, 3), (1, 2), (2, 3)):
        np.testing.assert_array_equal(cube.read(start, stop)[..., 1], 2 * wanted[start:stop])
        np.testing.assert_array_equal(cube.read_mask(start, stop), wanted[start:stop] > 0)


def test_positions_on_a_whole_slide_are_cropped(opened):
    assert opened(at([(5000, 801), (5001, 800)])).read(0, 2)[..., 0].tolist() == [[0, 2], [1, 0]]


@pytest.mark.parametrize(
    ("positions", "message"),
    [([(1, 1), (1, 1)], "several spectra at x = 1"), ([(1, 1), (10**9, 10**9)], "spreads")],
)
def test_impossible_positions_are_refused(opened, positions, message):
    with pytest.raises(InputError, match=message):
        opened(at(positions))


def test_the_binary_file_may_be_named_and_must_be_there(opened, tmp_path):
    opened(at([(1, 1)]))
    assert open_cube(tmp_path / "x.ibd").read(0, 1).tolist() == [[[1, 2]]]
    (tmp_path / "x.ibd").unlink()
    with pytest.raises(InputError, match=r"needs x\.ibd"):
        open_cube(tmp_path / "x.imzML")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("MS:1000576", "MS:1002312", "unsupported"),
        ('MS:1000523" name="64', 'MS:1000521" name="32', "do not fit"),
        ('offset" value="40"', 'offset" value="3.6e+01"', "rounded"),
        ('x" value="2"', 'x" value="1.5"', "whole number"),
    ],
)
def test_an_encoding_that_would_be_misread_is_refused(opened, old, new, message):
    text = opened(at([(1, 1), (2, 1)])).path.read_text()
    with pytest.raises(InputError, match=message):
        opened({"x.imzML": text.replace(old, new).encode()})


def term(accession):
    return rf'<cvParam[^>]*"{accession}"[^>]*>'


SLIPS = {
    "exponents": (r'value="(\d+)"', lambda found: f'value="{int(found[1]):e}"'),
    "swapped float": ("MS:1000523", "MS:1000521"),
    "unknown accessions": ("MS:1000(521|514|574)", r"MS:9\1"),
    "wrong name": ("32-bit float", "float"),
    "no array length": (term("IMS:1000103"), ""),
    "no encoded length": (term("IMS:1000104"), ""),
    "no z": ('(position z" value=")1', r"\1"),
    "bad grid": (r'(pixels x" value=")\d+', r"\1unknown"),
    "prefixes": (r"<(/?)(?=\w)", r"<\1ms:"),
}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("slip", SLIPS)
def test_slips_of_writers_are_forgiven(opened, slip, packed):
    spectra = [([100.0, 200.0], [x, 7], (x, 1, 1)) for x in (1, 2, 3)]
    text = opened({"x.imzML": imzml(spectra, packed=packed)}).path.read_text()
    changed, count = re.subn(*SLIPS[slip], text)
    cube = opened({"x.imzML": changed.encode()})
    assert count and cube.read(0, 1).tolist() == [[[1, 7], [2, 7], [3, 7]]]
    assert cube.axis.values.tolist() == [100, 200]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_any_usual_text_encoding_is_read(opened, encoding):
    text = opened(at([(1, 1)])).path.read_text().replace("<run ", '<run by="M\u00fcller\u2019s" ')
    assert opened({"x.imzML": text.encode(encoding)}).read(0, 1).tolist() == [[[1, 2]]]


def test_a_wrong_encoded_length_is_forgiven_where_the_offsets_bear_out_the_type(opened):
    text = opened(at([(1, 1), (2, 1)])).path.read_text()
    text = re.sub(r'(encoded length" value=")\d+', r"\g<1>999", text)
    assert opened({"x.imzML": text.encode()}).read(0, 1).tolist() == [[[1, 2], [2, 4]]]


@pytest.mark.parametrize(("kind", "count"), [("i4", 3), ("i4", 7), ("u4", 7)])
def test_offsets_that_overflowed_32_bits_are_restored(opened, kind, count):
    path = opened(at([(x, 1) for x in range(1, count + 1)])).path
    text, offsets = path.read_text(), np.arange(1, count + 1) * 10**9
    with path.with_suffix(".ibd").open("r+b") as file:  # sparse, so it takes no space
        for n, (true, written) in enumerate(zip(offsets, offsets.astype(kind), strict=True)):
            text = text.replace(f'offset" value="{32 + 8 * n}"', f'offset" value="{written}"')
            file.seek(true)
            file.write(np.float32([n, 9]).tobytes())
    cube = opened({"x.imzML": text.encode()})
    assert cube.read(0, 1)[0].tolist() == [[n, 9] for n in range(count)]


@pytest.mark.parametrize("mode", ["continuous", "processed"])
def test_equal_spectra_at_one_position_count_once(opened, mode):
    spectra = [([100.0, 200.0], [x, 7], (x, 1)) for x in (2, 1, 2, 2, 1)]
    assert opened({"x.imzML": imzml(spectra, mode)}).read(0, 1).tolist() == [[[1, 7], [2, 7]]]


@pytest.mark.parametrize(
    ("terms", "micrometers"),
    [
        ([], None),
        ([(46, "pixel size (x)", 25, "micrometer"), (47, "pixel size y", 0.05, "mm")], (25, 50)),
        ([(46, "pixel size x", 100, "")], (100, 100)),
        ([(46, "pixel size", 2500, ""), (47, "image shape", "", "")], (50, 50)),
        ([(46, "pixel size", 50, "")], (50, 50)),
        ([(46, "pixel size", 100, ""), (44, "max dimension x", 200, "")], (100, 100)),
        ([(46, "pixel size", 100, ""), (44, "max dimension x", 20, "")], (10, 10)),
        ([(44, "max dimension x", 60, ""), (45, "max dimension y", 40, "")], (30, 40)),
        ([(46, "pixel size (x)", 0, ""), (44, "max dimension x", 2, "")], None),
    ],
)
def test_pixel_size(opened, terms, micrometers):
    form = '<cvParam accession="IMS:10000{}" name="{}" value="{}" unitName="{}"/>'
    added = "".join(form.format(*each) for each in terms) + "</scanSettings>"
    text = opened(at([(1, 1), (2, 1)])).path.read_text().replace("</scanSettings>", added)
    size = opened({"x.imzML": text.encode()}).pixel_size
    assert (size and (size.x * 1e6, size.y * 1e6)) == (micrometers and pytest.approx(micrometers))


def test_jittering_peaks_each_stay_in_one_bin(opened):
    chance = np.random.default_rng(0)
    masses, heights = np.linspace(100, 900, 60), chance.integers(1, 99, (40, 60))
    spectra = [
        dict(zip(masses * (1 + chance.uniform(-3e-6, 3e-6, 60)), row, strict=True))
        for row in heights
    ]
    cube = opened({"x.imzML": peaks(*spectra)})
    np.testing.assert_array_equal(cube.read(0, 1)[0], heights)
    np.testing.assert_allclose(cube.axis.values, masses, rtol=6e-6)
    np.testing.assert_allclose(cube.axis.widths, masses * 20e-6, rtol=1e-4)


def test_dense_peaks_are_summed_as_the_axis_says_and_none_is_lost(opened):
    chance = np.random.default_rng(1)
    spectra = [dict(np.sort(chance.uniform(50, 70, (n, 2)), axis=0)) for n in (200, 1, 90)]
    cube = opened({"x.imzML": peaks(*spectra)}, mass_bin_width=1, mass_bin_unit="Da")
    bins = list(zip(cube.axis.values, cube.axis.widths, strict=True))
    wanted = [
        [sum(height for mz, height in each.items() if abs(mz - c) < w / 2) for c, w in bins]
        for each in spectra
    ]
    np.testing.assert_allclose(cube.read(0, 1)[0], wanted, rtol=1e-6)
    assert np.sum(wanted) == pytest.approx(sum(sum(each.values()) for each in spectra))
    assert cube.axis.widths.max() == pytest.approx(1)


def test_bins_are_chosen_over_all_cubes_and_can_be_given(tmp_path):
    first = write_files(tmp_path, {"a.imzML": peaks({100: 5, 300: 4}, {200: 1})})
    second = write_files(tmp_path, {"b.imzML": peaks({200: 9}, {100: 1, 400: 3})})
    one, two = open_cubes([first, second], InputConfig(mass_bins=2))
    np.testing.assert_allclose(one.axis.values, [100, 200], rtol=3e-6)
    assert one.read(0, 1).tolist() == [[[5, 0], [0, 1]]]
    assert two.read(0, 1).tolist() == [[[0, 9], [1, 0]]]
    again = open_cubes([first], InputConfig(), mass_axis=one.axis.take(np.array([1, 0])))[0]
    assert again.read(0, 1).tolist() == [[[0, 5], [1, 0]]]
    bare = open_cubes([first], InputConfig(), mass_axis=SpectralAxis(np.array([300.001]), "m/z"))[0]
    assert bare.read(0, 1).tolist() == [[[4], [0]]]
    with pytest.raises(InputError, match="in nm"):
        open_cubes([first], InputConfig(), mass_axis=SpectralAxis(np.array([300.0]), "nm"))[0]


def test_absurdly_narrow_bins_are_refused(opened):
    with pytest.raises(ConfigError, match="mass_bin_width"):
        opened({"x.imzML": peaks({100: 1}, {100: 1, 900: 1})}, mass_bin_width=1e-6)


def test_a_continuous_file_is_summed_into_the_bins_of_processed_ones(tmp_path):
    profile = {499.999: 1, 500.0: 6, 500.001: 2}
    first = write_files(tmp_path, {"a.imzML": peaks(profile, {700: 1})})
    spectrum = (list(profile), list(profile.values()), (1, 1))
    second = write_files(tmp_path, {"b.imzML": imzml([spectrum], "continuous")})
    one, two = open_cubes([first, second], InputConfig(), AS_STORED)
    applied = open_cubes([second], InputConfig(), mass_axis=one.axis)[0]
    assert [cube.read(0, 1)[0, 0].tolist() for cube in (one, two, applied)] == [[9, 0]] * 3


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Give a file of enough spectra for a template, and its text, cut before each spectrum."""
    path = write_files(tmp_path_factory.mktemp("many"), at([(x, 1) for x in range(1, 41)]))
    return path, re.split("(?=<spectrum )", path.read_text("latin-1"))


@pytest.mark.parametrize(
    ("edits", "absent"),
    [
        ({}, []),
        (
            {20: ("<spectrum ", "<!-- <spectrum "), 23: ("</spectrum>", "</spectrum> -->")},
            [20, 21, 22, 23],
        ),
        (
            {16: ('x" value="16"', 'x" value="1.6e1"'), 30: ('x" value="30"', 'x" value="3e+01"')},
            [],
        ),
        ({16: ("IMS:1000050", "IMS:1000059"), 35: ("IMS:1000050", "IMS:1000059")}, [16, 35]),
        ({25: ("</spectrum>", "</spectrum >")}, []),
    ],
)
def test_spectra_that_are_written_unlike_the_others(many, monkeypatch, edits, absent):
    monkeypatch.setattr(imzml_index, "PIECE_BYTES", 7000)
    path, texts = many
    assert all(old in texts[x] for x, (old, _) in edits.items())
    path.write_text("".join(text.replace(*edits.get(x, ("", ""))) for x, text in enumerate(texts)))
    wanted = [0 if x in absent else x for x in range(1, 41)]
    assert open_cube(path).read(0, 1)[0, :, 0].tolist() == wanted


def test_like_spectra_are_not_parsed_and_an_error_names_its_line(many, monkeypatch):
    path, texts = many
    tags, start = [], imzml_index._Collector.start
    monkeypatch.setattr(
        imzml_index._Collector, "start", lambda *given: (tags.append(given[1]), start(*given))
    )
    before = "\ufeff" + "".join(texts[:38])
    path.write_text(before + "<<" + "".join(texts[38:]), "utf-8")
    with pytest.raises(InputError, match=f"line {before.count('\n') + 1},"):
        open_cube(path)
    assert tags.count("spectrum") < 20
