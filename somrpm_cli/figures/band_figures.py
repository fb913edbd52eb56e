"""The figure of `image`: a panel for each band or ion, or all of them in one overlay."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

# It sets matplotlib up, so it comes first.
from somrpm_cli.figures import plotting  # isort: split

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.image import AxesImage
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from somrpm._typing import Array
from somrpm.analysis.band_images import display_range, projections
from somrpm.cube import Location
from somrpm_cli.figures.images import one_line
from somrpm_cli.figures.place import pixel_spacing

# In millimeters.
SQUARE_SIDE, SHEET_SIDE, LONGEST, NARROWEST = 100, 150, 1.7, 30  # LONGEST is times the side
BAR_ROOM, TEXT_ROOM, LEGEND_LINE = 30, 20, 5
SIDE_ASPECT, FLAT_ASPECT = 0.5, 0.3  # height over width; a flatter panel has its bar below
NO_DATA = "#d9d9d9"
PAIR_COLORS = ("#00ff00", "#ff00ff")  # color-blind readers tell these two apart
OVERLAY_COLORS = ("#ff0000", "#00ff00", "#0050ff", "#ffff00", "#ff00ff", "#00ffff")
EXTENDS = ("neither", "min", "max", "both")


@dataclass(frozen=True)
class _Plane:
    values: Array  # reduced to the panel's dots
    limits: tuple[float, float]
    note: str  # how it comes from a volume
    side: bool


@dataclass(frozen=True)
class BandFigure:
    title: str
    labels: Sequence[str]
    images: Array  # (labels, depth, rows, cols)
    location: Location
    quantity: str  # of the values
    ions: bool
    limits: tuple[float, float] | None  # the user's own
    z: int | None  # the slice to show, or else their sum
    overlay: bool

    def render(self, suffix: str) -> bytes:
        count, depth, rows, cols = self.images.shape
        panels, views = 1 if self.overlay else count, 2 if depth > 1 else 1
        aspect = rows / cols * pixel_spacing(self.location, (rows, cols)).aspect
        side = min(SQUARE_SIDE, max(SHEET_SIDE / math.sqrt(panels * views), 1.3 * NARROWEST))
        width = min(side / math.sqrt(aspect), LONGEST * side / max(aspect, 1))
        dots = min(
            int(width * max(aspect, 1) / plotting.MM_PER_INCH * plotting.DPI), plotting.MOST_SIDE
        )
        planes = [self._planes(volume, dots) for volume in self.images]
        flat = aspect < FLAT_ASPECT and not self.overlay
        cell_width = max(width, NARROWEST) + BAR_ROOM
        heights = [width * aspect, max(width, NARROWEST) * SIDE_ASPECT][:views]
        cell_height = sum(heights) + views * TEXT_ROOM * (1 + flat)
        across = math.ceil(
            panels / max(1, round(math.sqrt(panels * cell_width / cell_height / 1.5)))
        )
        down = math.ceil(panels / across)
        legend = LEGEND_LINE * count * views * self.overlay
        size = max(across * cell_width, SQUARE_SIDE), down * cell_height + legend + LEGEND_LINE
        with plotting.new_figure(*size) as figure:
            # Compressing lets bars below a panel run into the next title.
            figure.set_layout_engine(
                "constrained" if flat else "compressed", w_pad=0.08, h_pad=0.06
            )
            figure.suptitle(one_line(self.title, 50), fontsize="medium")
            grid = figure.add_gridspec(down * views, across, height_ratios=heights * down)
            for panel, view in np.ndindex(panels, views):
                axes = figure.add_subplot(grid[panel // across * views + view, panel % across])
                if self.overlay:
                    self._draw_overlay(axes, [each[view] for each in planes])
                else:
                    self._draw_band(axes, planes[panel][view], self.labels[panel], flat)
            return plotting.figure_bytes(figure, suffix)

    def _planes(self, volume: Array, dots: int) -> list[_Plane]:
        views = {"": volume[0]}
        if len(volume) > 1:
            top, side = projections(volume)
            views = {f"sum of {len(volume)} slices": top}
            if self.z is not None:
                views = {f"slice {self.z}": volume[self.z]}
            views["side view: mean of the rows"] = side
        planes = []
        for index, (note, whole) in enumerate(views.items()):
            values, side_view = plotting.reduced(whole, dots), index > 0
            # The user's range is for the first view: a mean of rows is on another scale than a sum.
            own = None if side_view and self.z is None else self.limits
            limits = own or display_range(values, self.ions)
            planes.append(_Plane(values, limits, note, side_view))
        return planes

    def _show(self, axes: Axes, pixels: Array, plane: _Plane, label: str) -> AxesImage:
        _, depth, rows, cols = self.images.shape
        axes.set_facecolor(NO_DATA)
        axes.set_title("\n".join(filter(None, [one_line(label, 40), plane.note])))
        image = plotting.show_image(axes, pixels, self.location, shape=(rows, cols))
        if plane.side:  # slices are far thinner or thicker than pixels are wide
            image.set_extent((0, cols, depth - 0.5, -0.5))
            axes.set(aspect="auto", box_aspect=SIDE_ASPECT, ylabel="slice")
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        else:
            plotting.scale_bar(axes, (rows, cols), self.location)
        return image

    def _draw_band(self, axes: Axes, plane: _Plane, label: str, flat: bool) -> None:
        image, (low, high) = self._show(axes, plane.values, plane, label), plane.limits
        image.set_clim(low, high)
        beyond = int((plane.values < low).any()) + 2 * int((plane.values > high).any())
        place = {"location": "bottom", "aspect": 50, "fraction": 0.5} if flat else {"fraction": 0.3}
        plotting.color_bar(axes, image, self.quantity, extend=EXTENDS[beyond], **place)

    def _draw_overlay(self, axes: Axes, planes: list[_Plane]) -> None:
        """Add the colors, as lights do."""
        rgba = np.zeros((*planes[0].values.shape, 4), np.float32)
        colors, entries = PAIR_COLORS if len(planes) <= 2 else OVERLAY_COLORS, []
        for plane, label, color in zip(planes, self.labels, colors, strict=False):
            low, high = plane.limits
            level = np.nan_to_num((plane.values.clip(low, high) - low) / (high - low))
            rgba[..., :3] += level[..., None] * np.array(to_rgb(color), np.float32)
            rgba[..., 3] += ~np.isnan(plane.values)
            entries.append(
                Patch(color=color, label=f"{one_line(label, 40)} ({low:.4g} to {high:.4g})")
            )
        self._show(axes, (255 * rgba.clip(0, 1)).round().astype(np.uint8), planes[0], "")
        axes.legend(
            handles=entries, title=self.quantity, alignment="left", loc="upper left",
            bbox_to_anchor=(0, 0), bbox_transform=plotting.below(axes, 0 if planes[0].side else 20),
        )  # fmt: skip
