import numpy as np
import pytest
import rasterio
import scipy.io
from labeled_scenes import IDS, NAMES, fields, metrics_of, read_raster, write_shapes, write_tiff
from rasterio.transform import Affine

from somrpm.io.readers.planes import read_legend

CUBE, TRUTH = fields(noise=0.3)
LABELS = TRUTH * (np.arange(32) < 16)[:, None]


@pytest.fixture
def classify(somrpm, tmp_path):
    cube = write_tiff(tmp_path / "cube.tif", CUBE)
    quick = "--method=lda", "--repeats=1", "--set=output.report=false", "-o", tmp_path / "out"
    return lambda labels, *options: somrpm("classify", cube, "--labels", labels, *quick, *options)


def saved(path, save, values):
    save(path, values)
    return path


FORMS = {
    "floats with NaN": lambda path: write_tiff(path / "l.tif", np.where(LABELS, LABELS, np.nan)),
    "no-data": lambda path: write_tiff(
        path / "l.tif", np.where(LABELS, LABELS, -9999.0), nodata=-9999
    ),
    "npy": lambda path: saved(path / "l.npy", np.save, LABELS.astype(">i4")),
    "mat": lambda path: saved(path / "l.mat", scipy.io.savemat, {"x": CUBE, "gt": LABELS * 1.0}),
    "shapes": lambda path: write_shapes(
        path / "l.geojson", LABELS, lambda v: {"fid": 1, "Class": v}
    ),
    "shapes with text": lambda path: write_shapes(
        path / "l.JSON", LABELS, lambda v: {"a": f" {v}.0"}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_classes(classify, tmp_path, form):
    assert classify(FORMS[form](tmp_path)).exit_code == 0
    found = {each["id"]: each["labelled"] for each in metrics_of(tmp_path / "out")["classes"]}
    assert found == {value: (value == LABELS).sum() for value in IDS}
    np.testing.assert_array_equal(read_raster(tmp_path / "out" / "classes.tif"), TRUTH)


@pytest.mark.parametrize(("kind", "name"), [("geotiff", "classes.tif"), ("envi", "classes.img")])
def test_envi_names_and_colors_reach_the_map(classify, tmp_path, kind, name):
    np.searchsorted([0, *IDS], LABELS).astype(np.uint8).tofile(tmp_path / "l.img")
    (tmp_path / "l.hdr").write_text(
        "ENVI\nsamples = 40\nlines = 32\nbands = 1\ndata type = 1\ninterleave = bsq\nclasses = 5\n"
        "file type = ENVI Classification\nclass names = {Unclassified, rye, oak, bog, sea}\n"
        "class lookup = {0,0,0, 9,8,7, 0,255,0, 1,2,3, 0,0,255}\n"
    )
    assert classify(tmp_path / "l.hdr", f"--set=output.format={kind}").exit_code == 0
    legend = read_legend(tmp_path / "out" / name)
    assert (legend[1], legend[4]) == (("rye", (9, 8, 7)), ("sea", (0, 0, 255)))


@pytest.mark.parametrize(("factor", "dtype"), [(1000, "uint16"), (100_000, "uint32")])
def test_large_ids_are_kept(classify, tmp_path, factor, dtype):
    assert classify(write_tiff(tmp_path / "l.tif", LABELS * float(factor))).exit_code == 0
    with rasterio.open(tmp_path / "out" / "classes.tif") as file:
        assert file.dtypes == (dtype,) and (file.read(1) == TRUTH * float(factor)).all()


def test_named_test_shapes_take_the_training_ids(classify, tmp_path):
    train = write_shapes(tmp_path / "a.geojson", LABELS, lambda v: {"n": 1, "crop": NAMES[v]})
    rest = (TRUTH - LABELS) * (TRUTH > 5)
    test = write_shapes(tmp_path / "b.geojson", rest, lambda v: {"crop": f"{NAMES[v].upper()} "})
    refusal = classify(train).stderr
    assert "no single field named 'class'" in refusal and "--label-field: n, crop" in refusal
    assert classify(train, "--label-field=crop", "--test-labels", test).exit_code == 0
    metrics = metrics_of(tmp_path / "out")
    assert [each["name"] for each in metrics["classes"]] == list(NAMES.values())
    assert metrics["methods"]["lda"]["recall"] == {"1": None, "2": None, "3": 1, "4": 1}


def test_the_label_field_of_shapes_leaves_a_test_raster_alone(classify, tmp_path):
    train = write_shapes(tmp_path / "a.geojson", LABELS, lambda v: {"n": 1, "crop": v})
    test = write_tiff(tmp_path / "b.tif", TRUTH - LABELS)
    assert classify(train, "--label-field=crop", "--test-labels", test).exit_code == 0
    assert metrics_of(tmp_path / "out")["methods"]["lda"]["oa"] == 1
    refused = classify(test, "--label-field=crop")
    assert refused.exit_code == 2 and "takes no label field" in refused.stderr


@pytest.mark.parametrize("field", ["null", "1", "a: b", "Clé 'x'"])
def test_a_label_field_is_meant_to_the_letter(classify, tmp_path, field):
    shapes = write_shapes(tmp_path / "a.geojson", LABELS, lambda v: {"class": 1, field: v})
    assert classify(shapes, "--label-field", field).exit_code == 0


def test_labels_may_lie_on_the_binned_grid(classify, tmp_path):
    np.save(tmp_path / "l.npy", LABELS[::2, ::2])
    assert classify(tmp_path / "l.npy", "--set=input.bin=2").exit_code == 0
    assert metrics_of(tmp_path / "out")["pixels"]["labelled"] == np.count_nonzero(LABELS) / 4
    np.testing.assert_array_equal(read_raster(tmp_path / "out" / "classes.tif"), TRUTH[::2, ::2])


def test_a_bin_of_mixed_classes_is_unlabelled(classify, tmp_path):
    assert classify(write_tiff(tmp_path / "l.tif", TRUTH), "--set=input.bin=3").exit_code == 0
    bins = [
        TRUTH[row : row + 3, col : col + 3] for row in range(0, 32, 3) for col in range(0, 40, 3)
    ]
    assert metrics_of(tmp_path / "out")["pixels"]["labelled"] == sum(not np.ptp(b) for b in bins)


def test_thinning_spares_small_classes(classify, tmp_path):
    labels = np.where(TRUTH == 2, 2, 5).astype(np.uint8)
    labels[0, :4] = 7
    assert (
        classify(write_tiff(tmp_path / "l.tif", labels), "--set=reduction.max_labels=640").exit_code
        == 0
    )
    sizes = [each["labelled"] for each in metrics_of(tmp_path / "out")["classes"]]
    assert sizes == [pytest.approx(158, abs=30), pytest.approx(480, abs=50), 4]


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        (LABELS[:, :30], {"crs": None, "transform": None}, ["32 x 30 pixels", "32 x 40 pixels"]),
        (
            LABELS,
            {"transform": Affine(30, 0, 401_200, 0, -30, 5_800_000)},
            ["not overlap", "(401200,", "(400000,"],
        ),
        (LABELS, {"crs": "EPSG:32632"}, ["EPSG:32632", "EPSG:32633"]),
        (LABELS / 2, {}, ["5.5 in row 0, column 16", "whole numbers"]),
        (np.where(LABELS, LABELS, -1.0), {}, ["value -1 in row 16, column 0"]),
        (LABELS * 0, {}, ["labels no pixel"]),
        (LABELS * (LABELS == 5), {}, ["only the class 5"]),
        (np.arange(1280.0).reshape(32, 40), {}, ["more than 255"]),
    ],
)
def test_unusable_labels_are_refused(classify, tmp_path, values, options, words):
    result = classify(write_tiff(tmp_path / "l.tif", values, **options))
    assert result.exit_code == 3 and all(word in result.stderr for word in words), result.stderr
    assert not (tmp_path / "out").exists()
