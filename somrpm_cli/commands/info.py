import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from somrpm.errors import ConfigError
from somrpm_cli import options
from somrpm_cli.console import Facts, print_facts

if TYPE_CHECKING:
    from somrpm.config.schema import Config
    from somrpm.cube import Cube
    from somrpm.preprocessing.preparation import Preparation
    from somrpm_cli.job import Job

log = logging.getLogger(__name__)


def _pixel(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    parts = [part.strip() for part in text.split(",")]
    if len(parts) not in (2, 3) or not all(part.isdecimal() for part in parts):
        raise click.BadParameter("give ROW,COL, or ROW,COL,SLICE in a volume, counted from 0.")
    return [int(part) for part in parts]


@click.command("info")
@click.argument("file", type=options.PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--stats", is_flag=True, help="Read the cube, for its valid pixels, good bands and mean."
)
@click.option(
    "--pixel",
    callback=_pixel,
    metavar="ROW,COL[,SLICE]",
    help="Add one pixel's spectrum; count from 0.",
)
@options.settings
@options.limits
def command(file: Path, as_json: bool, stats: bool, pixel: list[int] | None, **shared: Any) -> None:
    """Describe a cube, a model or a classifier.

    \b
    Example:
      somrpm info scene.hdr --stats --pixel 10,20
    """
    from somrpm.io.archive import is_archive
    from somrpm.io.readers import AS_STORED, has_stored_axis, open_cubes
    from somrpm_cli.job import Invocation
    from somrpm_cli.scopes import DESCRIBING_A_MODEL

    call = Invocation(**shared)
    if is_archive(file):
        call.warn_of_unused(DESCRIBING_A_MODEL)
        if stats or pixel:
            log.warning("--stats and --pixel need a cube, and %s is a model", file)
        facts = _describe_archive(file, as_json)
    else:
        config = call.config()
        own_axis = has_stored_axis(file, config.input)
        (cube,) = open_cubes([file], config.input, AS_STORED if own_axis else config.peaks)
        facts = _describe_cube(cube)
        if stats or pixel:
            facts |= _statistics(call.job(config), cube, stats, pixel)
    print_facts(facts, as_json)


def _describe_cube(cube: Cube) -> Facts:
    axis, place = cube.axis, cube.georeference
    nanometers = None if axis is None else axis.nanometers
    return {
        "kind": "cube",
        "format": cube.format,
        "files": [str(file) for file in cube.files],
        "rows": cube.rows,
        "cols": cube.cols,
        "depth": cube.depth,
        "bands": cube.bands,
        "dtype": cube.dtype.name,
        "nodata": cube.nodata,
        "bad_bands": [band + 1 for band in cube.bad_bands],
        "crs": place and place.crs_name,
        "transform": place and list(place.transform),
        "gcps": cube.gcps and len(cube.gcps.points),
        "rpcs": cube.rpcs is not None,
        "lonlat": cube.read_lonlat is not None,
        "pixel_size_m": cube.pixel_size and [length for length in cube.pixel_size if length],
        "wavelengths_nm": None if nanometers is None else nanometers.tolist(),
        "axis": axis and axis.values.tolist(),
        "axis_unit": axis and axis.unit,
        "axis_unit_assumed": axis and axis.assumed,
        "band_names": cube.band_names and list(cube.band_names),
    }


def _statistics(job: Job, cube: Cube, stats: bool, pixel: list[int] | None) -> Facts:
    from somrpm.cleaning import inspect_dataset
    from somrpm.engine.dataset import Backend
    from somrpm.engine.memory import MemoryPlan
    from somrpm.engine.scene import scenes_of
    from somrpm.preprocessing.bands import CONSTANT
    from somrpm.preprocessing.masking import log_invalid

    facts: Facts = {}
    (scene,) = scenes_of([cube], job.config.input)
    plan = MemoryPlan(0, job.resources.threads, 0, 0)  # it holds no pixels and no map
    depth, rows, cols = scene.shape
    row, col, z = (*(pixel or (0, 0)), 0)[:3]
    if not (0 <= row < rows and 0 <= col < cols and 0 <= z < depth):
        raise ConfigError(
            f"--pixel counts from 0, and the cube has {rows} x {cols} x {depth} pixels."
        )
    with Backend(job.resources).dataset([scene], job.config, plan) as dataset:
        found = inspect_dataset(dataset)
    log_invalid(found.counts, found.bands.used)
    if stats:
        moments = found.moments
        facts = {
            "valid_pixels": moments.count,
            "good_bands": len(found.bands.used),
            "dropped_bands": found.bands.dropped(),
            "mean": float(moments.mean.mean()),
            "min": float(moments.low.min()),
            "max": float(moments.high.max()),
        }
    if pixel:
        rules = found.zero_is_fill, found.negative_is_fill
        judged, line = (
            scene.read(z, slice(row, row + 1), bands.used, *rules)
            for bands in (found.bands, found.bands.keeping(CONSTANT))
        )
        valid = line.valid[0]
        known = valid[col] and judged.valid[0, col]
        facts["spectrum"] = line.values[valid[:col].sum()].tolist() if known else None
    return facts


def _describe_archive(file: Path, as_json: bool) -> Facts:
    import msgspec

    from somrpm.model import MODEL_SECTIONS, read_model
    from somrpm.reduction.classifier import STORED_SECTIONS, holds_classifier, read_classifier

    def sections(config: Config, names: tuple[str, ...]) -> Facts:
        return {name: msgspec.to_builtins(getattr(config, name)) for name in names}

    if holds_classifier(file):
        classifier = read_classifier(file)
        return {
            "kind": "classifier",
            "method": classifier.method,
            "features": classifier.features.shape[1],
            "smooth": classifier.extractor.bandwidth is not None,
            "classes": [each.id for each in classifier.classes],
            "class_names": {each.id: each.name for each in classifier.classes if each.name},
            **_describe_preparation(classifier.preparation, as_json),
            "training_pixels": len(classifier.features),
            "config": sections(classifier.config, STORED_SECTIONS),
        }
    model = read_model(file)
    return {
        "kind": "model",
        "size": model.som.grid.size,
        "topology": model.config.som.topology,
        **_describe_preparation(model.preparation, as_json),
        "training_pixels": int(model.som.hits.sum()),
        "quantization_error": model.som.quantization_error,
        "topographic_error": model.som.topographic_error,
        "palette": model.palettes[0].name,
        "rigidities": list(model.config.rpm.rigidities),
        "config": sections(model.config, MODEL_SECTIONS),
    }


def _describe_preparation(preparation: Preparation, as_json: bool) -> Facts:
    axis = preparation.bands.used_axis
    choices = preparation.denoiser and preparation.denoiser.choices
    return {
        **preparation.bands.summary(),
        "axis": axis and axis.values.tolist(),
        "axis_unit": axis and axis.unit,
        "preprocess": list(preparation.step_names),
        "denoise": choices and (choices.summary() if as_json else choices.sentence()),
        "needs": [f"input.{name}" for name in preparation.calibrations],
    }
