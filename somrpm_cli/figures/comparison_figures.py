"""The figures of `compare`: the samples side by side, and a map of change."""

import math
from collections.abc import Sequence

import numpy as np

from somrpm._typing import Array
from somrpm.analysis.change import THRESHOLD, Image
from somrpm.cube import Location
from somrpm.scene_map import NO_NEURON, MainView
from somrpm_cli.figures.images import one_line
from somrpm_cli.figures.plotting import (
    color_bar,
    figure_bytes,
    new_figure,
    reduced,
    scale_bar,
    show_image,
)

# isort: split
from matplotlib.patches import Patch  # after `plotting`, which prepares matplotlib's import

SAMPLES_A_PAGE, MOST_ACROSS, LEGEND_ACROSS = 20, 5, 10
WIDTH_MM, PANEL_PIXELS = 170, 500


def montage(
    images: Sequence[Image], titles: Sequence[Sequence[str]], shares: Sequence[Array],
    value_of: Array, colors: Array,
) -> bytes:  # fmt: skip
    """Draw the samples side by side. Each title is a sample's name, and its group if it has one."""
    rgba = np.zeros((len(colors) + 2, 4), np.uint8)
    rgba[1:-1, :3], rgba[1:, 3] = colors, 255
    down = math.ceil(len(images) / MOST_ACROSS)
    across, aspect = math.ceil(len(images) / down), 0.3
    keys = [Patch(color=rgb / 255, label=str(at)) for at, rgb in enumerate(colors, 1)]
    views = []
    for image in images:
        step = math.ceil(max(image.bmu.shape[1:]) / PANEL_PIXELS)
        view = MainView(image.bmu, NO_NEURON, lambda at, b=image.bmu: rgba[value_of[b[at]]], step)  # type: ignore[misc]
        views.append((view.whole(), (view.shape[0] * step, image.bmu.shape[2])))
        aspect = max(aspect, min(view.shape[0] / view.shape[1], 1.5))
    if any((pixels == rgba[-1]).all(axis=-1).any() for pixels, _ in views):
        keys.append(Patch(color="black", label="novel"))
    height = down * (WIDTH_MM / across * aspect + 20) + 5 * math.ceil(len(keys) / LEGEND_ACROSS) + 6
    with new_figure(WIDTH_MM, height) as figure:
        for at, (image, (pixels, shape)) in enumerate(zip(images, views, strict=True)):
            axes = figure.add_subplot(down, across, at + 1)
            show_image(axes, pixels, image.location, shape=shape)
            scale_bar(axes, shape, image.location)
            title = "\n".join(one_line(text, 90 // across) for text in titles[at])
            axes.set_title(title, pad=11)
            bar, own = (
                axes.inset_axes((0, 1.015, 1, 2 * across / WIDTH_MM / aspect)),
                np.nan_to_num(shares[at]),
            )
            bar.barh(0, own, left=own.cumsum() - own, color=colors / 255)
            bar.set(xlim=(0, 1), ylim=(-0.4, 0.4))
            bar.set_axis_off()
        figure.legend(
            handles=keys, loc="outside lower center", ncols=LEGEND_ACROSS, columnspacing=1,
            title="class (the bar above a map shows the shares)",
        )  # fmt: skip
        return figure_bytes(figure)


def change_map(change: Array, location: Location, names: Sequence[str]) -> bytes:
    """Draw the map of change. Of a volume, it shows the slice with most change."""
    planes = (reduced(plane, PANEL_PIXELS) for plane in change)
    z, pixels = max(enumerate(planes), key=lambda each: np.nansum(each[1]))
    top = float(np.quantile(np.append(pixels[pixels > 0], 2 * THRESHOLD), 0.99))
    rows, cols = change.shape[1:]
    with new_figure(120, 18 + 100 * min(max(rows / cols, 0.4), 1.5)) as figure:
        axes = figure.subplots()
        axes.set_facecolor("0.8")
        image = show_image(
            axes, pixels, location, shape=(rows, cols), cmap="magma_r", vmin=0, vmax=top
        )
        color_bar(axes, image, "change (standard deviations of noise)")
        scale_bar(axes, (rows, cols), location)
        title = " to ".join(one_line(name, 28) for name in names)
        axes.set_title(title + f", z={z}" * (len(change) > 1))
        return figure_bytes(figure)
