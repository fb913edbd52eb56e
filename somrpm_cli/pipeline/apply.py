"""Colour one cube with a stored model."""

from pathlib import Path
from typing import Any

from somrpm_cli.model import Model
from somrpm_cli.pipeline.adapting import adapt, check_gaps, open_for
from somrpm_cli.pipeline.fingerprint import fingerprint
from somrpm_cli.pipeline.job import Job
from somrpm_cli.pipeline.mapping import Mapper
from somrpm_cli.pipeline.measuring import canvas_for, measure
from somrpm_cli.pipeline.outputs import check_rasters, planned_names
from somrpm_cli.pipeline.publishing import provenance, publish
from somrpm_cli.scratch import Scratch
from somrpm_cli.shards.backend import Backend
from somrpm_cli.shards.memory import Budget, plan_memory
from somrpm_cli.writers.folder import OutputFolder


def apply_model(
    model: Model, source: dict[str, str], job: Job, backend: Backend, cube: Path, output: Path
) -> dict[str, Any]:
    """Write one cube's folder, and return its metrics. `source` is the model's provenance."""
    config, preparation = job.config, model.preparation
    with Scratch() as scratch:
        scene = open_for(preparation, cube, config, scratch)
        plan = plan_memory([scene], config, job.resources, backend.libraries)
        check_rasters(config.output, scene.georeference)
        inputs = [*scene.files, Path(source["path"]), *job.settings_files]
        with OutputFolder(output, inputs, planned_names(config, scene.cube.depth)) as folder:
            corpus = backend.corpus([scene], plan)
            feed, sample = adapt(preparation, corpus, config)
            cube_source = provenance(cube, fingerprint(scene.files, plan.threads))
            job.stopwatch.lap(read=1)
            centres = model.som.weights - preparation.origin
            matcher = backend.matcher(centres, preparation.pixels(sample), scene.pixels)
            canvas = canvas_for(job, scene, model, Budget(plan.spare, scratch).allocate)
            job.stopwatch.lap(som=1)
            census = Mapper(feed, model.som.grid, matcher).map(corpus, canvas)
            job.stopwatch.lap(read=census.reading, som=census.searching)
            check_gaps(feed, scene, census.tally, config)
            picture, metrics = measure(job, model, canvas, census)
            metrics |= {"cube": cube_source, "model": source}
            publish(job, folder, model, picture, metrics, plan.threads)
    return metrics
