import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from somrpm.errors import ConfigError, InputError
from somrpm_cli import options
from somrpm_cli.console import Facts

if TYPE_CHECKING:
    from somrpm._typing import Array
    from somrpm.analysis.change import Image
    from somrpm_cli.comparing import Runs
    from somrpm_cli.outputs.folder import OutputFolder

log = logging.getLogger(__name__)


@click.command("compare")
@click.argument("run_dirs", nargs=-1, required=True, type=options.PATH, metavar="RUN_DIR...")
@options.output("DIR", "The folder for the shares, the montage, the differences and the change.")
@click.option(
    "-k", "--classes", "count", type=click.IntRange(2, 255), metavar="K",
    help="How many classes, as for `cluster`.",
)  # fmt: skip
@click.option(
    "--groups", "groups_file", type=options.PATH, metavar="FILE",
    help="A CSV table of `sample` (a run folder's name) and `group`.",
)  # fmt: skip
@click.option("--reference", metavar="GROUP", help="The control group. Default: the table's first.")
@click.option(
    "--change/--no-change", default=None,
    help="Whether the runs show the same ground. Default: if they overlap on a map, or look alike.",
)  # fmt: skip
@click.option(
    "--cube", metavar="PATTERN", help="The cubes, if they were moved, such as 'new/{name}'."
)
@click.option("--model", type=options.PATH, metavar="FILE", help="The model, likewise.")
@options.settings
@options.limits
def command(
    run_dirs: tuple[Path, ...], output: Path, count: int | None, groups_file: Path | None,
    reference: str | None, change: bool | None, cube: str | None, **shared: Any,
) -> None:  # fmt: skip
    """Compare runs of one model: class shares, differences between groups, and change.

    \b
    Example:
      somrpm compare pictures/*/ --groups groups.csv -o comparison
    """
    from somrpm.analysis.classes import model_classes
    from somrpm.analysis.differences import find_differences
    from somrpm.analysis.spectra import Normalization
    from somrpm.color.distinct import distinct_colors
    from somrpm_cli.comparing import Runs
    from somrpm_cli.finished_run import check_output
    from somrpm_cli.job import Invocation
    from somrpm_cli.outputs.comparison import class_values, write_differences, write_shares
    from somrpm_cli.outputs.folder import OutputFolder

    Invocation(**{key: value for key, value in shared.items() if key != "model"})  # starts the log
    started = time.monotonic()  # each run that is opened restarts the job's own stopwatch
    runs = Runs.of(run_dirs, cube, shared)
    groups = _groups(groups_file, reference, runs.names)
    for run_dir in runs.folders:
        check_output(output, run_dir)
    with runs.open(0) as first:
        job, model, source = first.job, first.model, first.sources["model"]
        classes = first.classes(count)
    del first  # it may hold a decoded cube
    images, samples, files = runs.measure(spectra=bool(groups))
    inputs = [*files, Path(source["path"]), *job.settings_files, *filter(None, [groups_file])]
    listed: list[Facts] = [{"sample": name} for name in runs.names]
    for group, members in groups.items():
        for at in members:
            listed[at]["group"] = group
    with OutputFolder(output, inputs) as folder:
        value_of, found = class_values(classes.of_neuron), {"k": len(classes.typical)}
        colors = distinct_colors(model.palettes[0].rgb[classes.typical])
        write_shares(folder, images, listed, value_of, colors)
        metrics: Facts = job.metrics() | found | {"k_chosen": count is None, "differences": None}
        if groups:
            ignored, members_of = Normalization(model.preparation).ignored, runs.independent(groups)
            differences = find_differences(
                samples, members_of, classes.of_neuron, ignored, runs.scratch.array
            )
            bands = model.preparation.bands
            metrics["differences"] = write_differences(folder, differences, list(groups), bands)
        # More classes than are distinct would divide noise.
        distinct = class_values(model_classes(model, None).of_neuron) if count else value_of
        metrics["change"] = _write_changes(folder, runs, images, distinct, value_of, change, groups)
        metrics["samples"] = [
            sample | {"run": path.absolute()}
            for sample, path in zip(listed, runs.folders, strict=True)
        ]
        folder.commit(
            metrics | {"model": source} | {"seconds": {"total": time.monotonic() - started}}
        )
    log.info("Wrote %s: %d samples in %d classes", output, len(images), len(colors))


def _groups(path: Path | None, reference: str | None, names: list[str]) -> dict[str, list[int]]:
    """Return each group's samples, with the reference first."""
    from somrpm.io.readers.sample_groups import read_groups

    groups = read_groups(path, names) if path else {}
    if reference is None:
        return groups
    if reference not in groups:
        known = f"one of {', '.join(groups)}" if groups else "a group of --groups"
        raise ConfigError(f"--reference must be {known}, not '{reference}'.")
    return {reference: groups[reference]} | groups


def _write_changes(
    folder: OutputFolder, runs: Runs, images: list[Image], distinct: Array, value_of: Array,
    wanted: bool | None, groups: dict[str, list[int]],
) -> list[Facts]:  # fmt: skip
    from somrpm_cli.comparing import same_ground
    from somrpm_cli.outputs.comparison import write_change, write_transitions

    if wanted is False:
        return []
    listed, transitions = [], []
    for places, pair in same_ground(images, distinct, bool(groups), bool(wanted)):
        stem = "change" if len(images) == 2 else f"change-{places[0] + 1}-{places[1] + 1}"
        names, change = [runs.names[at] for at in places], runs.change(places, pair)
        facts, rows = write_change(folder, stem, names, pair, change, value_of)
        listed.append(facts)
        transitions += rows
    if wanted and not listed:
        raise InputError(
            "no two runs overlap on a map or have one size, so there is no change to find. "
            "Put the cubes on one grid, or leave out --change."
        )
    write_transitions(folder, transitions)
    return listed
