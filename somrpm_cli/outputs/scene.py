"""What `run` and `apply` write about one cube: pictures, rasters, tables, report and metrics."""

import logging
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from somrpm._runtime.progress import seconds_by_stage, stage
from somrpm._runtime.threads import submit
from somrpm._typing import Array
from somrpm.color import Palette
from somrpm.config.schema import Config, OutputConfig
from somrpm.engine.dataset import Dataset
from somrpm.io.writers import check_raster, write_raster
from somrpm.io.writers.png import write_png
from somrpm.io.writers.rasters import RASTER_SUFFIXES
from somrpm.io.writers.tables import write_csv
from somrpm.mapping import MappedScene
from somrpm.model import Model, write_model
from somrpm.scene_map import NO_NEURON, SceneMap
from somrpm.training import Trained
from somrpm_cli.console import Facts
from somrpm_cli.job import Job
from somrpm_cli.outputs.folder import LONLAT, MODEL, OutputFolder, band_metrics, provenance
from somrpm_cli.outputs.peaks import peak_metrics, peak_names, write_peaks
from somrpm_cli.outputs.staging import OutputFile, with_sidecars
from somrpm_cli.report.palettes import fit_ringless

log = logging.getLogger(__name__)


NEURON_COLUMNS = ("neuron", "row", "col", "color", "red", "green", "blue", "L", "a", "b", "hits")


class SceneFolder(OutputFolder):
    """One cube's output folder. It is opened before the long work, so that it is refused early.

    With a `model_source`, the model was applied. Otherwise it was trained here, and is written too.
    """

    def __init__(
        self, path: Path, job: Job, dataset: Dataset, inputs: Sequence[Path] = (),
        model_source: Facts | None = None,
    ) -> None:  # fmt: skip
        self._job, self._scene, self._model_source = job, dataset.scene, model_source
        self._dataset = dataset
        self._ringless: Future[list[Palette]] | None = None
        for name in _raster_names(job.config.output).values():
            check_raster(Path(name), self._scene.location)
        self._keeps_model = job.config.output.model and model_source is None
        names = planned_names(job.config, self._scene.cube.depth) + [MODEL] * self._keeps_model
        names += [LONLAT] * bool(self._scene.location.swath)
        names += peak_names(self._scene.cube, job.config.output)
        super().__init__(path, [*dataset.files, *inputs, *job.settings_files], names)

    def __enter__(self) -> Self:
        with stage("read"):
            self.cube = provenance(self._scene.cube.path, self._scene.files)
        return super().__enter__()

    def begin_report(self, trained: Trained) -> None:
        """Fit the report's slowest palettes on the cores that the layout leaves idle."""
        if (config := self._job.config).output.report:
            self._ringless = submit(fit_ringless, trained.preparation, trained.som, config)

    def write_results(self, model: Model, scene: MappedScene) -> Facts:
        """Put all outputs in place, and return the metrics."""
        config, source = self._job.config, self._model_source
        with stage("render"):
            if self._keeps_model:
                write_model(staged := self.stage(MODEL), model)
                source = provenance(self.path / MODEL, [staged])
            metrics = scene_metrics(self._job, model, scene)
            metrics |= {"peaks": peak_metrics(self._dataset), "cube": self.cube, "model": source}
            write_peaks(self, self._dataset, config.output)
        with stage("render"):
            so_far = metrics | {"seconds": seconds_by_stage()}
            write_outputs(self, model, scene, config.output, so_far, self._ringless)
        metrics["seconds"] = seconds_by_stage()
        if not math.isfinite(nodata := config.input.nodata or 0):
            metrics["config"]["input"]["nodata"] = str(nodata)  # to roi, null means the file's own
        self.commit(metrics)
        log.info("Wrote %s in %.1f s", self.path, metrics["seconds"]["total"])
        return metrics


def scene_metrics(job: Job, model: Model, scene: MappedScene) -> Facts:
    totals, palette, denoiser = scene.statistics, model.palettes[0], model.preparation.denoiser
    novel = scene.novel_pixels(model.som.novel_distance)
    return job.metrics() | {
        "pixels": {
            "total": scene.bmu.size,
            "valid": totals.valid,
            "invalid": totals.counts.invalid,
            "filled": totals.counts.repaired,
            "spikes": totals.spikes,
            "novel": novel,
            "novel_share": novel / totals.valid,
            "marked": totals.marked,
        },
        "bands": band_metrics(model.preparation.bands),
        "denoise": denoiser and denoiser.choices.summary(),
        "som": {
            "quantization_error": totals.quality.quantization_error,
            "topographic_error": totals.quality.topographic_error,
        },
        "color": {"palette": palette.name, **asdict(scene.scores(palette, job.config.seed))},
        "config": msgspec.to_builtins(job.config),
    }


def commit_model(file: OutputFile, model: Model) -> None:
    write_model(file.stage(), model)
    file.commit()
    som = model.som
    log.info(
        "Wrote %s (QE %.4g, TE %.3f)", file.path, som.quantization_error, som.topographic_error
    )


def _rigidity_name(rigidity: float) -> str:
    short = f"{rigidity:g}"
    return f"similarity_rigidity_{short if float(short) == rigidity else rigidity}.png"


def _raster_names(output: OutputConfig) -> dict[str, str]:
    wanted = {"similarity": output.similarity, "bmu": output.bmu, "distance": output.distance}
    return {stem: stem + RASTER_SUFFIXES[output.format] for stem in wanted if wanted[stem]}


def planned_names(config: Config, depth: int) -> list[str]:
    """List what `write_outputs` will write."""
    output = config.output
    names = [file for name in _raster_names(output).values() for file in with_sidecars(name)]
    if output.png:
        names += ["similarity.png", *map(_rigidity_name, config.rpm.rigidities[1:])]
    names += ["neurons.csv"] * output.neurons + ["report.html"] * output.report
    if output.figures:
        from somrpm_cli.figures.run_figures import figure_names

        names += figure_names(depth)
    return names


def write_outputs(
    folder: OutputFolder, model: Model, scene: SceneMap, output: OutputConfig, metrics: Facts,
    ringless: Future[list[Palette]] | None = None,
) -> None:  # fmt: skip
    """Write the chosen outputs. `ringless` gives the report's palettes, if they are under way."""
    report = None
    if output.report:  # it takes as long as all the others, so they are written meanwhile
        from somrpm_cli.report.page import start_report

        report = start_report(model, scene, metrics, folder.path.absolute().as_posix(), ringless)
    if output.png:
        _write_pictures(folder, model, scene)
    _write_rasters(folder, model, scene, output)
    if output.neurons:
        bands = model.preparation.bands
        header = [*NEURON_COLUMNS, *map(bands.label, bands.used)]
        write_csv(folder.stage("neurons.csv"), header, _neuron_rows(model, scene))
    if output.figures:
        from somrpm_cli.figures.run_figures import draw_figures

        for name, data in draw_figures(model, scene).items():
            folder.write(name, data)
    if report:
        folder.write("report.html", report.result())


def _rgba(scene: SceneMap, palette: Palette, shade: bool, z: int, start: int, stop: int) -> Array:
    return scene.picture(palette, (z, slice(start, stop)), shade=shade)


def _rows(values: Array, z: int, start: int, stop: int) -> Array:
    return values[z, start:stop, :, None]


def _write_pictures(folder: OutputFolder, model: Model, scene: SceneMap) -> None:
    main, *others = model.palettes
    pictures = {"similarity.png": main}
    for palette in others:
        if palette.rigidity is not None and palette.rigidity != model.layouts[0].rigidity:
            pictures[_rigidity_name(palette.rigidity)] = palette
    for name, palette in pictures.items():
        write_picture(folder.stage(name), scene, palette, palette is main)


def write_picture(path: Path, scene: SceneMap, palette: Palette, shade: bool) -> None:
    view = scene.main_view(palette, shade=shade)
    write_png(path, view.rows, view.shape)


def _write_rasters(
    folder: OutputFolder, model: Model, scene: SceneMap, output: OutputConfig
) -> None:
    write = partial(write_raster, location=folder.with_lonlat(scene.location))
    for stem, name in _raster_names(output).items():
        path, shape = folder.stage(name), scene.bmu.shape
        if stem == "similarity":
            read = partial(_rgba, scene, model.palettes[0], True)
            write(path, read, (*shape, 4), np.uint8, rgba=True)
        else:
            values, nodata = (scene.bmu, NO_NEURON) if stem == "bmu" else (scene.distance, np.nan)
            write(path, partial(_rows, values), (*shape, 1), values.dtype, nodata=nodata)


def _neuron_rows(model: Model, scene: SceneMap) -> Iterator[list[object]]:
    palette = model.palettes[0]
    for neuron, (rgb, lab) in enumerate(zip(palette.rgb, palette.lab.round(2), strict=True)):
        place = divmod(neuron, model.som.grid.size)
        color = [f"#{rgb.tobytes().hex()}", *rgb.tolist(), *lab.tolist()]
        yield [neuron, *place, *color, int(scene.hits[neuron]), scene.spectra[neuron]]
