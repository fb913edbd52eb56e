import struct
import zipfile

import cubes
import numpy as np
import pytest

from somrpm import open_cube

LOWER = 20 + 1.01 * np.arange(12)
UPPER = LOWER + np.linspace(0.02, 0.2, 12)
COUNTS = np.random.default_rng(0).poisson(cubes.materials(10, 12, 12) / 20).astype("<u4")


def export(path, share, lower=LOWER, upper=UPPER, peaks=range(12)):
    """Write peaks whose measured centers lie at this share of their windows."""
    centers = lower + share * (upper - lower)
    images = [
        struct.pack("<Ifff", k, centers[k], lower[k], upper[k]) + COUNTS[..., k].tobytes()
        for k in peaks
    ]
    path.write_bytes(b"\0\0BIF6" + struct.pack("<HHH", len(images), 12, 10) + b"".join(images))
    return path


def test_exports_of_one_peak_list_go_together(somrpm, run, tmp_path, pipeline):
    first, second = export(tmp_path / "a.BIF6", 0.2), export(tmp_path / "b.BIF6", 0.8)
    result = somrpm("train", first, second, "-o", tmp_path / "m.npz", *cubes.small(pipeline))
    assert result.exit_code == 0, result.stderr
    fewer = run(export(tmp_path / "c.BIF6", 0.2, peaks=range(10, 2, -1)), pipeline)
    options = cubes.sets(cubes.PICTURE_ONLY)
    assert (
        somrpm("apply", fewer / "model.npz", second, "-o", tmp_path / "o", *options).exit_code == 0
    )
    assert (tmp_path / "o" / "bmu.tif").read_bytes() == (fewer / "bmu.tif").read_bytes()


@pytest.mark.parametrize("windows", [(LOWER + 0.03, UPPER + 0.03), (LOWER, UPPER + 0.05)])
def test_other_windows_are_refused(somrpm, tmp_path, windows):
    files = export(tmp_path / "a.BIF6", 0.5), export(tmp_path / "b.BIF6", 0.5, *windows)
    result = somrpm("train", *files, "-o", tmp_path / "m.npz")
    assert result.exit_code == 3 and "differ from those of" in result.stderr


def test_a_zipped_export_opens(somrpm, tmp_path):
    path = tmp_path / "a.BIF6.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(export(tmp_path / "a.BIF6", 0.5), "a.BIF6")
        archive.writestr("__MACOSX/._a.BIF6", "resource fork")
    assert np.array_equal(open_cube(path).read(0, 10), COUNTS)
    packed = path.read_bytes()
    path.write_bytes(packed[:300] + bytes(20) + packed[320:])
    result = somrpm("info", path)
    assert result.exit_code == 3 and "damaged" in result.stderr
