import csv

import numpy as np
import pytest
import rasterio
import tifffile
from msgspec.structs import replace
from PIL import Image
from report.handmade import make_metrics, make_model, make_scene

from somrpm.config.schema import OutputConfig
from somrpm.cube import Georeference
from somrpm.scene_map import MainView
from somrpm_cli.outputs.folder import OutputFolder
from somrpm_cli.outputs.scene import planned_names, write_outputs

SWITCHES = ("png", "similarity", "bmu", "distance", "neurons", "figures", "report")


def write(path, model, scene, **options):
    output = OutputConfig(**options)
    with OutputFolder(path, []) as folder:
        write_outputs(folder, model, scene, output, make_metrics(model, scene))
        folder.commit({})
    written = {file.relative_to(path).as_posix() for file in path.rglob("[!.]*.*")} - {
        "metrics.json"
    }
    assert written == set(planned_names(replace(model.config, output=output), len(scene.bmu)))
    return written


@pytest.mark.parametrize(("kind", "suffix"), [("geotiff", ".tif"), ("envi", ".img")])
def test_every_file_holds_the_scene(tmp_path, kind, suffix):
    model = make_model(rigidities=(0.0, -0.5))
    place = Georeference(rasterio.CRS.from_epsg(32611).to_wkt(), (30, 0, 5e5, 0, -30, 4e6))
    scene = make_scene(model, georeference=place, shaded=True)
    write(tmp_path, model, scene, format=kind, figures=False, report=False)
    valid = scene.bmu[0] != 65535
    main = np.asarray(Image.open(tmp_path / "similarity.png"))
    other = np.asarray(Image.open(tmp_path / "similarity_rigidity_-0.5.png"))
    assert np.array_equal(main[..., 3], 255 * valid)
    assert np.array_equal(main[valid, :3], scene.shaded[0, valid])
    assert np.array_equal(other[valid, :3], model.palettes[1].rgb[scene.bmu[0, valid]])
    rasters = {"similarity": main.transpose(2, 0, 1), "bmu": scene.bmu, "distance": scene.distance}
    for stem, expected in rasters.items():
        with rasterio.open(tmp_path / (stem + suffix)) as file:
            np.testing.assert_array_equal(file.read(), expected)
            assert (file.crs.to_epsg(), tuple(file.transform)[:6]) == (32611, place.transform)
            if (stem, kind) != ("similarity", "envi"):
                assert np.array_equal(file.read_masks(1) > 0, valid)

    rows = list(csv.DictReader((tmp_path / "neurons.csv").read_text().splitlines()))
    assert [int(row["hits"]) for row in rows] == scene.hits.tolist()
    assert (rows[8]["row"], rows[8]["col"], rows[-1]["420 nm"]) == ("1", "2", "")
    assert rows[8]["color"] == "#{:02x}{:02x}{:02x}".format(*model.palettes[0].rgb[8])
    assert float(rows[8]["420 nm"]) == pytest.approx(scene.spectra[8, 1], rel=1e-8)
    assert "410 nm" not in rows[8]


def test_a_volume_and_then_each_switch_alone(tmp_path):
    model = make_model(rigidities=(0.0, 0.5, 0.50000001))
    scene = make_scene(model, (5, 12, 9))
    everything = write(tmp_path, model, scene)
    assert {"figures/orthogonal_slices.png", "similarity_rigidity_0.50000001.png"} <= everything
    middle, gap, side = np.split(np.asarray(Image.open(tmp_path / "similarity.png")), [12, 14])
    volume = tifffile.imread(tmp_path / "similarity.tif")
    assert np.array_equal(middle, volume[2]) and np.array_equal(side, volume[:, 6])
    assert not gap.any()
    assert np.array_equal(tifffile.imread(tmp_path / "bmu.tif"), scene.bmu)
    parts = [write(tmp_path, model, scene, **{s: s == on for s in SWITCHES}) for on in SWITCHES]
    assert sorted(name for part in parts for name in part) == sorted(everything)


@pytest.mark.parametrize(("depth", "step", "thickness"), [(4, 1, 5), (90, 1, 1), (4, 2, 2)])
def test_the_side_view_has_every_slice_and_avoids_an_empty_middle(depth, step, thickness):
    labels = np.zeros((depth, 40, 6), np.uint8)
    labels[:, :9] = 1 + np.arange(depth)[:, None, None]
    view = MainView(labels, 0, lambda where: labels[where][..., None].repeat(4, axis=-1), step)
    whole, height = view.whole(), view.shape[0]
    assert whole.shape == view.shape
    assert np.array_equal(whole[: 40 // step, :, 0], labels[depth // 2, ::step, ::step])
    assert np.array_equal(whole[40 // step + 2 :, 0, 0], 1 + np.arange(depth).repeat(thickness))
    for strip in (1, 7):
        parts = [view.rows(at, min(at + strip, height)) for at in range(0, height, strip)]
        assert np.array_equal(np.concatenate(parts), whole)
