"""Score a mapped scene, and write its folder."""

import logging
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from somrpm_cli.color.scores import score_picture
from somrpm_cli.color.shading import fit_shading
from somrpm_cli.model import Model
from somrpm_cli.pipeline.canvas import Canvas
from somrpm_cli.pipeline.job import Job
from somrpm_cli.pipeline.mapping import Census
from somrpm_cli.pipeline.outputs import write_outputs
from somrpm_cli.prepare.bands import BandChoice
from somrpm_cli.prepare.preparation import LARGEST
from somrpm_cli.scene_map import SceneMap
from somrpm_cli.shards.scene import Scene
from somrpm_cli.som.search.rows import Allocate
from somrpm_cli.writers.folder import OutputFolder

log = logging.getLogger(__name__)

COUNTED_AT_ONCE = 1 << 22


def provenance(path: Path, fingerprint: str) -> dict[str, str]:
    return {"path": str(path.absolute()), "fingerprint": fingerprint}


def canvas_for(job: Job, scene: Scene, model: Model, allocate: Allocate) -> Canvas:
    config, means = job.config, model.som.means
    shading = fit_shading(means, model.palettes[0]) if config.color.shading else None
    return Canvas(scene, model.preparation, means, shading, config.output, config.seed, allocate)


def band_metrics(bands: BandChoice) -> dict[str, Any]:
    dropped = [
        {
            "band": band + 1,
            "position": bands.axis and float(bands.axis.values[band]),
            "reason": reason,
        }
        for band, reason in enumerate(bands.reasons)
        if reason
    ]
    return {
        "total": bands.total,
        "used": len(bands.used),
        "unit": bands.axis and bands.axis.unit,
        "dropped": dropped,
    }


def measure(
    job: Job, model: Model, canvas: Canvas, census: Census
) -> tuple[SceneMap, dict[str, Any]]:
    scene, main = canvas.finished(census.hits), model.palettes[0]
    pixels, places = canvas.sample.columns()
    colours = (
        main.rgb[scene.bmu.reshape(-1)[places]]
        if scene.shaded is None
        else scene.shaded.reshape(-1, 3)[places]
    )
    distance = scene.distance.reshape(-1)
    limit = np.float32(min(model.som.novel_distance, LARGEST))
    novel = sum(
        int(np.count_nonzero(distance[start : start + COUNTED_AT_ONCE] > limit))
        for start in range(0, len(distance), COUNTED_AT_ONCE)
    )
    census.log_left_out()
    return scene, {
        **job.signature,
        "pixels": {
            "total": len(distance),
            "valid": census.valid,
            "invalid": census.tally.invalid,
            "spikes": census.spikes,
            "novel": novel,
            "novel_share": novel / census.valid,
        },
        "bands": band_metrics(model.preparation.bands),
        "som": {
            "quantization_error": census.fit.quantization_error,
            "topographic_error": census.fit.topographic_error,
        },
        "color": {"palette": main.name, **asdict(score_picture(pixels, colours, job.config.seed))},
        "config": msgspec.to_builtins(job.config),
    }


def publish(
    job: Job,
    folder: OutputFolder,
    model: Model,
    scene: SceneMap,
    metrics: dict[str, Any],
    threads: int,
) -> None:
    metrics["seconds"] = job.stopwatch.seconds()
    write_outputs(folder, model, scene, job.config.output, metrics, threads)
    job.stopwatch.lap(render=1)
    metrics["seconds"] = job.stopwatch.seconds()
    if not math.isfinite(nodata := job.config.input.nodata or 0):
        metrics["config"]["input"]["nodata"] = str(nodata)  # null would mean the file's own to roi
    folder.commit(metrics)
    log.info("Wrote %s in %.1f s", folder.path, metrics["seconds"]["total"])
