"""Give each pixel of a mapped scene the name of a library spectrum, or none.

The neurons' measured spectra choose the candidates. A neuron may straddle two materials, so each
pixel then chooses among those. Whether the match is poor is judged on the mean of a neuron's
pixels that chose alike, where noise has averaged out.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from somrpm._runtime.threads import map_in_order
from somrpm._typing import Allocate, Array
from somrpm.analysis.library import UNKNOWN, Match, References
from somrpm.engine.dataset import Dataset
from somrpm.engine.reader import BlockReader
from somrpm.engine.scene import Block, Scene
from somrpm.preprocessing.spikes import without
from somrpm.preprocessing.statistics import sums_of_present
from somrpm.scene_map import MARKED, NO_NEURON, strips

CANDIDATES = 6  # of each neuron, and of each pixel
NEURON_VOTE = 2.0  # log-likelihood that a pixel gives to its neuron's best match
NEIGHBOR_VOTES = ((2, 0.5), (2, 0.5), (1, 1.2), (1, 1.2))  # each round's radius, and a vote
OWN_NOISE = 8  # so many pixels show their own noise
CLEAR_ANGLE = 2.0  # degrees of noise, below which a mean spectrum is well measured
NOISE_TRIALS = 32
CHUNK_VALUES = 1 << 16  # so that they stay in the cache


class Material(NamedTuple):
    value: int  # in the raster
    name: str
    match: Match | None  # of its pixels' mean; None if no pixel was measured
    spectrum: Array  # that mean, on the used bands


@dataclass(frozen=True)
class Identified:
    raster: Array  # (depth, rows, cols): 0 for no data, else an index into `names`
    names: tuple[str, ...]  # "no data", the library's materials in its order, and UNKNOWN
    materials: list[Material]  # those that occur, and always UNKNOWN, which is last
    neurons: Array  # for each value, the neuron that holds most of its pixels
    max_angle: float


def _chunks(count: int, references: References) -> list[slice]:
    step = max(1, CHUNK_VALUES // max(references.spectra.shape))
    return [slice(start, start + step) for start in range(0, count, step)]


def _misfit(spectra: Array, references: References, chosen: Array) -> tuple[Array, Array]:
    """Return each spectrum's squared length, and the squared sine of its angle to a reference."""
    lengths, sines = np.empty((2, len(spectra)))
    for part in _chunks(len(spectra), references):
        angles = np.take_along_axis(references.angles(spectra[part]), chosen[part, None], 1)[:, 0]
        compared = spectra[part].take(references.compared, axis=1).astype(float)
        lengths[part] = np.vecdot(compared, compared)
        sines[part] = np.sin(np.radians(angles)) ** 2
    return lengths, sines


@dataclass(frozen=True)
class Identifier:
    dataset: Dataset
    reader: BlockReader
    bmu: Array
    neurons: int
    references: References
    allocate: Allocate

    def identify(self, max_angle: float | None = None) -> Identified:
        """Name each pixel of the scene from the library.

        `max_angle` is in degrees. By default the scene's own angles set it.
        """
        # The hull of one noisy pixel is mostly noise, so the continuum waits for the means.
        plain = replace(self.references, continuum=False)
        favorite, rows = self._neuron_candidates(plain)
        candidates = plain.take(rows)
        chosen = self._choose(candidates, np.searchsorted(rows, favorite))
        parts = self._measure(candidates, chosen)
        best, angles, noise = parts.matches(self.references, candidates, rows)
        if max_angle is None:
            # What is lost in noise fits anything, and says nothing of the library.
            clear = noise < CLEAR_ANGLE
            weights = parts.pixels * clear if clear.any() else parts.pixels
            max_angle = self.references.angle_limit(angles, weights) if len(angles) else 0.0
        # A part that is too noisy to show a misfit is unknown if most of its neuron is.
        poor, neuron = angles > max_angle, parts.keys % self.neurons
        mostly_poor = np.bincount(neuron, np.where(poor, parts.pixels, -parts.pixels)) > 0
        poor |= mostly_poor[neuron] & (noise > max_angle)
        return self._named(parts, chosen, np.where(poor, -1, best), max_angle)

    def _read(self, scene: Scene, block: Block) -> tuple[Array, Array, Array]:
        """Return which pixels have a neuron, their spectra, and which of them are spikes."""
        found, spikes = self.reader.read(scene, block)
        mapped = found.valid & (self.bmu[block.z, block.rows] < MARKED)
        kept = mapped[found.valid]
        return mapped, without(found.values, ~kept), spikes[kept]

    def _zeros(self, count: int) -> Array:
        sums = self.allocate((count, len(self.reader.preparation.bands.used)), float)
        sums[...] = 0
        return sums

    def _neuron_candidates(self, references: References) -> tuple[Array, Array]:
        """Return each neuron's nearest reference, and all references that are near any neuron."""

        def measure(scene: Scene, block: Block) -> tuple[Array, Array]:
            mapped, values, _ = self._read(scene, block)
            return sums_of_present(values, self.bmu[block.z, block.rows][mapped])

        sums, hit = self._zeros(self.neurons), np.zeros(self.neurons, bool)
        for _, (present, part) in self.dataset.map(measure, "Measuring neurons"):
            sums[present] += part
            hit[present] = True
        nearest = np.concatenate([
            np.argsort(references.angles(sums[part]), kind="stable")[:, :CANDIDATES].copy()
            for part in _chunks(self.neurons, references)
        ])  # fmt: skip
        return nearest[:, 0], np.unique(nearest[hit] if hit.any() else nearest)

    def _choose(self, candidates: References, favorite: Array) -> Array:
        """Return each pixel's candidate, or -1. Where noise leaves it open, neighbors vote."""
        count, bands = min(CANDIDATES, len(candidates.names)), len(candidates.compared)

        def rank(scene: Scene, block: Block) -> tuple[Array, Array, Array]:
            mapped, values, _ = self._read(scene, block)
            own = favorite[self.bmu[block.z, block.rows][mapped]]
            options = np.empty((len(values), count), np.int32)
            costs = np.empty(options.shape, np.float16)
            for part in _chunks(len(values), candidates):
                squares = np.sin(np.radians(candidates.angles(values[part]).clip(1e-4, 90))) ** 2
                # Minus the log-likelihood, under white noise of unknown size.
                cost = (bands - 1) / 2 * np.log(squares / squares.min(axis=1, keepdims=True))
                cost -= NEURON_VOTE * (np.arange(cost.shape[1]) == own[part, None])
                options[part] = np.argsort(cost, kind="stable")[:, :count]
                costs[part] = np.take_along_axis(cost, options[part], 1).clip(max=1e4)
            return mapped, options, costs

        shape = self.bmu.shape
        options, costs = (self.allocate((*shape, count), t) for t in (np.int32, np.float16))
        chosen, voted = (self.allocate(shape, np.int32) for _ in range(2))
        for block, (mapped, *ranked) in self.dataset.map(rank, "Matching pixels"):
            where = block.z, block.rows
            options[where], costs[where] = -1, 0
            options[where][mapped], costs[where][mapped] = ranked
            chosen[where] = options[where][..., 0]
        for radius, vote in NEIGHBOR_VOTES:
            poll = partial(_vote, chosen, options, costs, radius, vote)
            blocks = self.dataset.blocks
            for block, result in zip(blocks, map_in_order(poll, blocks), strict=True):
                voted[block.z, block.rows] = result
            chosen, voted = voted, chosen
        return chosen

    def _keys(self, chosen: Array, where: tuple[int, slice]) -> Array:
        """Number each pair of a candidate and a neuron."""
        return chosen[where].astype(np.int64) * self.neurons + self.bmu[where]

    def _measure(self, candidates: References, chosen: Array) -> _Parts:
        found = (np.unique(self._keys(chosen, w)[chosen[w] >= 0]) for w in strips(chosen.shape))
        keys = np.unique(np.concatenate(list(found)))

        def measure(scene: Scene, block: Block) -> tuple[Array, Array, Array, Array, Array]:
            mapped, values, spikes = self._read(scene, block)
            every = np.searchsorted(keys, self._keys(chosen, (block.z, block.rows))[mapped])
            values, own = without(values, spikes), every[~spikes]
            lengths, sines = _misfit(values, candidates, keys[own] // self.neurons)
            return every, own, lengths * sines, *sums_of_present(values, own)

        count = partial(np.bincount, minlength=len(keys))
        sums, (pixels, measured, residuals) = self._zeros(len(keys)), np.zeros((3, len(keys)))
        for _, (every, own, squares, present, part) in self.dataset.map(measure, "Measuring"):
            pixels += count(every)
            measured += count(own)
            residuals += count(own, squares)
            sums[present] += part
        return _Parts(keys, keys // self.neurons, pixels, measured, sums, residuals)

    def _named(self, parts: _Parts, chosen: Array, best: Array, max_angle: float) -> Identified:
        """Gather the parts into materials. `best` is each part's reference, or -1 for unknown."""
        references = self.references
        names = "no data", *dict.fromkeys(references.names), UNKNOWN
        unknown, value_of = len(names) - 1, {name: value for value, name in enumerate(names)}
        values = np.array([*(value_of[name] for name in references.names), unknown])[best]
        raster = self.allocate(chosen.shape, np.min_scalar_type(unknown))
        for where in strips(chosen.shape):
            named = chosen[where] >= 0
            raster[where] = np.where(self.bmu[where] == NO_NEURON, 0, unknown)
            own = np.searchsorted(parts.keys, self._keys(chosen, where)[named])
            raster[where][named] = values[own]
        materials, neurons = [], np.zeros(len(names), int)
        for value in np.union1d(values, [unknown]).tolist():
            own = np.flatnonzero(values == value)
            match, mean = None, np.full(parts.sums.shape[1], np.nan)
            if count := parts.measured[own].sum():
                mean = sum((parts.sums[at] for at in own), np.zeros(len(mean))) / count
                first = int(np.bincount(best[own] + 1, parts.pixels[own]).argmax()) - 1
                match = references.ranked(
                    references.angles(mean[None])[0], None if value == unknown else first
                )
                neurons[value] = parts.keys[own[parts.pixels[own].argmax()]] % self.neurons
            materials.append(Material(value, names[value], match, mean))
        return Identified(raster, names, materials, neurons, max_angle)


def _vote(
    chosen: Array, options: Array, costs: Array, radius: int, vote: float, block: Block
) -> Array:
    """Return the choices of a block's pixels, after the pixels around have voted."""
    plane, rows = chosen[block.z], block.rows
    options, costs = options[block.z, rows], costs[block.z, rows]
    top, bottom = max(rows.start - radius, 0), min(rows.stop + radius, len(plane))
    margins = radius - (rows.start - top), radius - (bottom - rows.stop)
    around = np.pad(plane[top:bottom], (margins, (radius, radius)), constant_values=-1)
    side, result = 2 * radius + 1, options[..., 0].copy()
    ambiguous = (costs[..., 1:2] - costs[..., :1] < vote * side**2).any(axis=-1) & (result >= 0)
    (row, col), options = np.nonzero(ambiguous), options[ambiguous]
    totals = costs[ambiguous].astype(np.float32)
    for down, across in np.ndindex(side, side):
        if (down, across) != (radius, radius):
            totals -= np.float32(vote) * (around[row + down, col + across, None] == options)
    result[ambiguous] = options[np.arange(len(options)), totals.argmin(axis=1)]
    return result


def _after_continuum(noise: Array, references: References, rows: Array) -> Array:
    """Return the squared angle that noise can cost these references, once over their hulls.

    Dark bands magnify the noise, and it lifts the hull, so it is simulated.
    """
    spectra = references.spectra[rows]
    clean, worst = np.nan_to_num(references.as_compared(spectra)), np.zeros(len(rows))
    sizes = np.sqrt(noise * np.nanmean(spectra**2, axis=1))[:, None]
    for draw in np.random.default_rng(0).standard_normal((NOISE_TRIALS, spectra.shape[1])):
        noisy = np.nan_to_num(references.as_compared(spectra + sizes * draw))
        products = (noisy * clean).sum(axis=1) ** 2
        worst = np.maximum(worst, 1 - products / (noisy**2).sum(axis=1) / (clean**2).sum(axis=1))
    return worst


@dataclass(frozen=True)
class _Parts:
    """A part is the pixels of one neuron that chose one candidate."""

    keys: Array  # rising, so the parts of one candidate lie together
    candidate: Array
    pixels: Array
    measured: Array  # the pixels that are no spikes, which alone count below
    sums: Array  # (parts, used bands)
    residuals: Array  # the sum of the pixels' squared distances from the candidate's direction

    def matches(
        self, references: References, candidates: References, rows: Array
    ) -> tuple[Array, Array, Array]:
        """Return each part's reference, its angle less what noise explains, and that noise.

        `rows` are the places of the `candidates` among the `references`.
        """
        lengths, sines = _misfit(self.sums, candidates, self.candidate)
        scatter = np.maximum(self.residuals - lengths * sines / self.measured.clip(1), 0)
        freedom, compared = np.maximum(self.measured - 1, 0), references.compared
        best, angles = rows[self.candidate], np.empty(len(self.keys))
        overall = scatter.sum() / max(freedom.sum(), 1)
        chance = 3 * np.sqrt(2 / len(compared))  # three deviations of a squared angle of noise
        noise_angles = np.empty(len(self.keys))
        for candidate in np.unique(self.candidate):
            own = slice(*np.searchsorted(self.candidate, [candidate, candidate + 1]))
            total, counts = self.sums[own].sum(axis=0), self.measured[own]
            usual = scatter[own].sum() / freedom[own].sum() if freedom[own].any() else overall
            variance = np.where(counts >= OWN_NOISE, scatter[own] / freedom[own].clip(1), usual)
            # The squared angle by which noise turns each part's mean, and that of them all.
            noise = variance * counts / np.where(lengths[own] > 0, lengths[own], np.inf)
            total_noise = usual * counts.sum() / ((total[compared] ** 2).sum() or np.inf)
            # The map has sorted the pixels by a few directions of the noise, which do not cancel.
            margin = noise * (chance + 3 * counts / len(compared))
            whole = replace(candidates, names=("",), spectra=total[None, compared])
            for part in _chunks(len(counts), references):
                sums = self.sums[own][part]
                # A part that is like its candidate's other pixels is judged with them.
                alike = counts[part] == 0
                if total[compared].any():
                    apart = np.sin(np.radians(whole.angles(sums)[:, 0])) ** 2
                    alike |= apart <= noise[part] + margin[part]
                found = references.angles(np.where(alike[:, None], total, sums))
                explained = np.where(alike, total_noise * (1 + chance), noise[part] + margin[part])
                if references.continuum:
                    best[own][part] = found.argmin(axis=1)
                    explained = _after_continuum(explained, references, best[own][part])
                angle = np.radians(np.take_along_axis(found, best[own][part, None], 1)[:, 0])
                rest = np.arcsin(np.sqrt(np.maximum(np.sin(angle) ** 2 - explained, 0)))
                angles[own][part] = np.degrees(np.where(angle < np.pi / 2, rest, angle))
                noise_angles[own][part] = np.degrees(np.sqrt(explained))
        return best, angles, noise_angles
