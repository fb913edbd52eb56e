import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from somrpm.errors import ConfigError
from somrpm_cli import options
from somrpm_cli.console import print_facts

log = logging.getLogger(__name__)

Numbers = Sequence[float]


def _words(text: str) -> list[str]:
    """Split a list as it is typed, or pasted from Python or a spreadsheet."""
    return re.findall(r"[^\s,;()\[\]]+", text.replace("\N{MINUS SIGN}", "-"))


def _numbers(text: str) -> Numbers:
    """Return the numbers in a text, or none if any word is not a finite number in range."""
    try:
        numbers = list(map(float, _words(text)))
    except ValueError:
        return []
    return numbers if all(abs(number) < options.LARGEST_NUMBER for number in numbers) else []


def _shape_option[F: Callable[..., Any]](
    name: str, metavar: str, fits: Callable[[Numbers], bool], meaning: str
) -> Callable[[F], F]:
    def parse(text: str) -> Numbers:
        if not fits(numbers := _numbers(text)):
            raise click.BadParameter(f"{text!r} is not {metavar}. {meaning}")
        return numbers

    return click.option(
        name, multiple=True, metavar=metavar, help=meaning,
        callback=lambda context, option, texts: list(map(parse, texts)),
    )  # fmt: skip


def _neurons(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> list[int]:
    neurons: list[int] = []
    for word in _words(" ".join(texts)):
        if not (match := re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", word)):
            raise click.BadParameter(f"{word!r} is not a neuron's number, or a range like 16-31.")
        first, last = sorted((int(match[1]), int(match[2] or match[1])))
        neurons += range(first, last + 1)
    return neurons


def _cut(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> Any:
    matches = [re.fullmatch(r"\s*(?:([xyz])\s*=)?\s*(\d{1,12})\s*", t.lower()) for t in texts]
    cuts = {(match[1] or "z", int(match[2])) for match in matches if match}
    if not all(matches) or len(cuts) > 1:
        raise click.BadParameter("give one slice, such as z=4, y=30 or x=12.")
    return cuts.pop() if cuts else None


def _versus(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> Any:
    """Return the boxes, and the paths of all else."""
    boxes, paths = [], []
    for text in texts:
        if Path(text).exists() or not re.fullmatch(
            r"[-+\d.\N{MINUS SIGN}]+", "".join(_words(text))
        ):
            paths.append(Path(text))
        elif len(box := _numbers(text)) == 4:
            boxes.append(("rect", box))
        else:
            raise click.BadParameter(f"{text!r} is neither R0,C0,R1,C1, nor a folder or a file.")
    return boxes, paths


@click.command("roi")
@options.output("DIR", "The folder for the mask, the overlay and the spectra.")
@_shape_option("--rect", "R0,C0,R1,C1", lambda n: len(n) == 4, "Two corners; ends are excluded.")
@_shape_option(
    "--circle", "ROW,COL,RADIUS", lambda n: len(n) == 3 and n[2] >= 0, "The rim is included."
)
@_shape_option(
    "--polygon", "R1,C1,R2,C2,...", lambda n: len(n) > 5 and len(n) % 2 == 0, "3 corners or more."
)
@click.option(
    "--map", "on_map", is_flag=True, help="Those three take X,Y on the cube's map, not ROW,COL."
)
@click.option(
    "--shapes", multiple=True, type=options.PATH, metavar="FILE",
    help="A GeoPackage, a shapefile or GeoJSON.",
)  # fmt: skip
@click.option(
    "--mask", multiple=True, type=options.PATH, metavar="FILE", help="A raster; 0 is outside."
)
@click.option(
    "--neurons", multiple=True, callback=_neurons, metavar="3,4,16-31", help="All their pixels."
)
@click.option(
    "--slice", "cut", multiple=True, callback=_cut, metavar="z=K|y=K|x=K",
    help="The slice of a volume that shapes lie on. Default: through all of z.",
)  # fmt: skip
@click.option(
    "--mode", type=click.Choice(["material", "similar", "selection"]),
    help="The whole material that is drawn on (the default), all pixels of the drawn pixels' "
    "neurons (the default with --top-p or --distance), or just the drawn pixels.",
)  # fmt: skip
@click.option(
    "--top-p", type=click.FloatRange(0, 1, min_open=True), callback=options.finite,
    metavar="P", help="Take the most used neurons until they cover this fraction. Default: 1.",
)  # fmt: skip
@click.option(
    "--distance", type=click.FloatRange(0), callback=options.finite,
    metavar="D", help="Add neurons this near on the colour ring, which is 1 across. Default: 0.",
)  # fmt: skip
@click.option("--invert", is_flag=True, help="Take all other valid pixels instead.")
@click.option(
    "--versus", multiple=True, callback=_versus, metavar="DIR|FILE|R0,C0,R1,C1",
    help="Compare with this, not the rest: another roi's folder, a mask, shapes or a rectangle.",
)  # fmt: skip
@options.library()
@options.polygons
@options.finished_run
def command(
    output: Path, on_map: bool, shapes: Sequence[Path], mask: Sequence[Path],
    neurons: Sequence[int], cut: tuple[str, int] | None, mode: str | None, top_p: float | None,
    distance: float | None, invert: bool, versus: tuple[list[tuple[str, Numbers]], list[Path]],
    library: Path | None, continuum: bool, max_angle: float | None, polygons: bool, dry_run: bool,
    **shared: Any,
) -> None:  # fmt: skip
    """Select a region by similarity, and export its mask, spectra and markers.

    Give any number of shapes, masks and neurons; the region is their union. Rows and columns
    count from 0 in the run's picture.

    \b
    Example:
      somrpm roi result -o woods --rect 120,90,135,110
      somrpm roi result -o field --circle 70,40,5 --versus woods
    """
    typed = [(kind, each) for kind in ("rect", "circle", "polygon") for each in shared.pop(kind)]
    if not (typed or shapes or mask or neurons):
        raise click.UsageError("give a --rect, --circle, --polygon, --shapes, --mask or --neurons.")
    if cut and not (typed or shapes or any(versus)):
        raise click.UsageError(
            "--slice places shapes; --mask and --neurons cover the whole volume."
        )
    for kind, numbers in typed + versus[0]:
        if kind == "rect" and not on_map and (numbers[0] >= numbers[2] or numbers[1] >= numbers[3]):
            raise click.UsageError(
                "a rectangle takes top, left, bottom, right, with R0 < R1 and C0 < C1: not a width "
                "and a height. For map coordinates, add --map."
            )
    from somrpm.analysis.regions import Rule, select_region
    from somrpm_cli.finished_run import reopened
    from somrpm_cli.naming import match_text, naming_of
    from somrpm_cli.outputs.regions import region_files, write_region
    from somrpm_cli.selection import Selection, rasterize, rasterize_other

    selection = Selection(typed, on_map, shapes, mask, cut)
    mode = mode or ("material" if top_p is None and distance is None else "similar")
    rule = Rule(neurons, mode, top_p or 1.0, distance or 0.0, invert)
    with reopened(**shared) as run:
        if mode != "similar" and (rule.top_p < 1 or rule.distance):
            log.warning("--top-p and --distance have no effect with --mode %s", mode)
        naming = naming_of(run, library, continuum, max_angle)
        if dry_run:
            print_facts(run.plan())
            return
        last = run.model.som.grid.neurons - 1
        if beyond := [neuron for neuron in neurons if neuron > last]:
            raise ConfigError(f"--neurons names {beyond[0]}, but this map's run from 0 to {last}.")
        drawn, files = rasterize(selection, run.dataset.scene, run.allocate)
        files += naming.library.files if naming else ()
        other = None
        if any(versus):
            other, more = rasterize_other(*versus, selection, run.dataset.scene, run.allocate)
            files += more
        with run.output(output, region_files(run, polygons), files) as folder:
            region, metrics = select_region(run.model, run.bmu, drawn, rule, run.allocate)
            metrics |= write_region(folder, run, selection, drawn, region, other, naming, polygons)
            run.commit(folder, metrics)
    if naming:
        log.info("The region is %s", match_text(metrics["region"]))
    selected, valid = (metrics["pixels"][name] for name in ("selected", "valid"))
    tell = log.info if selected else log.warning
    tell("Wrote %s: %s of %s valid pixels", output, f"{selected:,}", f"{valid:,}")
