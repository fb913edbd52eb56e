"""Masks, label rasters and their legends."""

import forms
import numpy as np
import pytest
from forms import CORNER, CUBE
from PIL import Image
from reader_files import mat, stack, write_files

from somrpm.cube import Location
from somrpm.errors import InputError
from somrpm.io.readers import open_plane
from somrpm.io.readers.planes import read_legend
from somrpm.io.writers import write_raster

LABELS = (CUBE[..., 0] // 50).astype("u1")
SLICES = np.stack([LABELS, LABELS[::-1], LABELS + 1])
ONE_BAND = {"bands": 1, "wavelength": None}


def png(array, palette=None, **options):
    def write(path):
        image = Image.fromarray(array)
        if palette:
            image.putpalette(palette)
        image.save(path, **options)

    return {"x.png": write}


def painted(inside, outside):
    return np.where(CORNER[..., None], inside, outside).astype("u1")


@pytest.mark.parametrize(
    ("files", "truth"),
    [
        ({"x.tif": forms.tiff(LABELS[..., None], "float32")}, LABELS),
        ({"x.tif": stack(CORNER)}, CORNER),
        ({"x.tif": stack(painted([0, 0, 9], 0))}, 9 * CORNER),
        ({"x.tif": stack(SLICES, imagej=True, metadata={"axes": "ZYX"})}, SLICES),
        ({"x.tif": stack(SLICES, photometric="minisblack", compression="zlib")}, SLICES),
        (forms.envi(LABELS[..., None], "<u1", interleave=None, **ONE_BAND), LABELS),
        (forms.envi(SLICES.transpose(1, 2, 0), bands=3, wavelength=None), SLICES),
        ({"x.mat": mat({"cube": CUBE, "gt": LABELS, "w": forms.NM})}, LABELS),
        ({"x.mat": mat({"mask": CORNER})}, CORNER),
        ({"x.npy": lambda path: np.save(path, CORNER)}, CORNER),
        ({"x.npy": lambda path: np.save(path, SLICES.transpose(1, 2, 0))}, SLICES),
        (png(LABELS), LABELS),
        (png(LABELS.astype("u2") * 300), LABELS.astype("u2") * 300),
        (png(CORNER), CORNER),
        (png(LABELS, palette=list(range(30))), LABELS),
        (png(1 - CORNER.astype("u1"), palette=[255, 255, 255, 0, 0, 0]), CORNER),
        (png(painted([255] * 3, 0)), 255 * CORNER),
        (png(painted([1, 2, 3], 0)), 0x010203 * CORNER),
        (png(painted([255] * 4, [0, 0, 0, 255])), 255 * CORNER),
        (png(painted([0, 0, 0, 255], [255, 255, 255, 0])), CORNER),
    ],
)
def test_planes(tmp_path, files, truth):
    plane = open_plane(write_files(tmp_path, files))
    truth = truth.reshape(-1, *CORNER.shape)
    assert (plane.depth, plane.rows, plane.cols, plane.bands) == (*truth.shape, 1)
    assert plane.dtype.kind in "uif"
    np.testing.assert_array_equal(plane.read(0, plane.lines)[..., 0], np.vstack(truth))


def test_one_of_several_planes_must_be_named(tmp_path):
    path = write_files(tmp_path, {"x.mat": mat({"train": LABELS, "test": CORNER})})
    with pytest.raises(InputError, match="train"):
        open_plane(path)
    np.testing.assert_array_equal(open_plane(path, "test").read(0, 99)[..., 0], CORNER)


def test_a_png_is_no_cube(opened):
    with pytest.raises(InputError, match="PNG"):
        opened(png(LABELS))


def test_legends(tmp_path):
    classes = {"class_names": "{Unclassified,\n Blé dur}", "class_lookup": "{0,0,0, 255,10,0}"}
    path = write_files(tmp_path, forms.envi(LABELS[..., None], **ONE_BAND, **classes))
    assert read_legend(path) == {0: ("Unclassified", (0, 0, 0)), 1: ("Blé dur", (255, 10, 0))}
    table = {0: (0, 0, 0), 1: (9, 8, 7)}
    data = forms.tiff(LABELS[..., None], "uint8", lambda file: file.write_colormap(1, table))
    assert read_legend(write_files(tmp_path, {"y.tif": data})) == {
        value: (None, color) for value, color in table.items()
    }
    assert read_legend(write_files(tmp_path, {"z.tif": forms.tiff(LABELS[..., None])})) == {}


@pytest.mark.parametrize("name", ["x.tif", "x.img"])
@pytest.mark.parametrize("labels", [SLICES[:1], SLICES])
def test_our_own_label_rasters_read_back(tmp_path, name, labels):
    names, colors = ["none", "Blé"], [(0, 0, 0), (9, 8, 7)]
    write_raster(
        tmp_path / name,
        lambda z, start, stop: labels[z, start:stop, :, None],
        (*labels.shape, 1),
        "u1",
        location=Location(),
        nodata=255,
        colormap=np.array(colors),
        class_names=names,
    )
    plane = open_plane(tmp_path / name)
    assert (plane.depth, plane.nodata) == (len(labels), 255)
    np.testing.assert_array_equal(plane.read(0, plane.lines)[..., 0], np.vstack(labels))
    if len(labels) == 1:
        assert read_legend(tmp_path / name) == dict(enumerate(zip(names, colors, strict=True)))
