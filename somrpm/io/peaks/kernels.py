"""The loops over one spectrum: rising float64 m/z, and finite float32 intensities.

An unsigned index spares the check for a negative one, in the loops that run most.
"""

import numpy as np

from somrpm._runtime.jit import kernel, summing_kernel
from somrpm._typing import Array

GAP = 2.5  # a step this many times the usual one means that points were left out
LEAST_MATCHES = 3
MOST_PAIRS = 8  # for each peak of a spectrum
VOTES = 4  # bins of the histogram of shifts, for each tolerance


@summing_kernel
def subtract_baseline(mz: Array, y: Array, block: int, blocks: int) -> None:
    """Subtract a line through the level of each stretch, which is `blocks` blocks of points.

    That level is the mean of the blocks within noise of the lowest: a plain minimum would lie
    under the noise. A stretch with gaps was thresholded already, and has none.
    """
    length = block * blocks
    count = len(y) // length
    levels, means = np.zeros(count, np.float32), np.empty(blocks, np.float32)
    for stretch in range(count):
        first, lowest, least, step = stretch * length, 0, np.float32(np.inf), np.inf
        for number in range(blocks):
            offset, total = np.uint64(first + number * block), np.float32(0)
            for k in range(np.uint64(block)):
                total += y[offset + np.uint64(k)]
            means[number] = total / np.float32(block)
            lowest, least = (number, total) if total < least else (lowest, least)
        for start in range(first, first + length - 1, length // 4):
            step = min(step, mz[start + 1] - mz[start])
        if mz[first + length - 1] - mz[first] > 1.5 * length * step:
            continue
        noise = 0.0
        for i in range(first + lowest * block, first + (lowest + 1) * block - 1):
            noise += abs(y[i + 1] - y[i])
        limit, level, quiet = means[lowest] + 4 * noise / (block - 1) / np.sqrt(block), 0.0, 0
        for mean in means:
            level += mean * (mean <= limit)
            quiet += mean <= limit
        levels[stretch] = level / quiet
    for stretch in range(count + 1 if count else 0):
        left, right = levels[max(stretch - 1, 0)], levels[min(stretch, count - 1)]
        start = stretch * length - length // 2
        part = y[max(start, 0) : start + length if stretch < count else len(y)]
        slope = np.float32((right - left) / length)
        for i in range(len(part)):
            part[i] -= left + slope * np.float32(np.int32(i))


@kernel
def stretch_maxima(bits: Array, length: int) -> Array:
    """Take intensities as int32, which keeps the order of positive ones and compiles to vectors."""
    maxima = np.empty(-(-len(bits) // length), np.int32)
    for stretch in range(len(maxima)):
        part, most = bits[stretch * length : (stretch + 1) * length], np.int32(0)
        for i in range(len(part)):
            most = max(most, part[i])
        maxima[stretch] = most
    return maxima


@kernel
def apexes(mz: Array, y: Array, maxima: Array, length: int, least: float) -> Array:
    """Give the m/z, height and FWHM of a profile's peaks above `least`, as three rows.

    A peak must fall to half its height on both sides before anything taller comes.
    """
    found, count, last = np.empty((3, 4 * len(maxima))), 0, len(y) - 1
    for stretch in range(len(maxima)):
        if maxima[stretch] <= least:
            continue
        for top in range(max(stretch * length, 1), min((stretch + 1) * length, last)):
            height, before, after = y[np.uint64(top)], y[np.uint64(top - 1)], y[np.uint64(top + 1)]
            if (height <= least) | (height <= before) | (height < after):  # one branch, not three
                continue
            step, half = min(mz[top] - mz[top - 1], mz[top + 1] - mz[top]), height / 2
            weight, moment, width, alone = half, 0.0, 0.0, True
            for side in (-1, 1):
                i = top
                while 0 < i < last and abs(mz[i + side] - mz[i]) <= GAP * step:
                    if y[i + side] <= half:
                        width += step * (y[i] - half) / (y[i] - y[i + side])
                        break
                    i += side
                    if y[i] > height or (y[i] == height and side < 0):
                        alone = False
                        break
                    weight += y[i] - half
                    moment += (y[i] - half) * (mz[i] - mz[top])
                width += abs(mz[i] - mz[top])
            if alone and count < found.shape[1]:
                found[0, count], found[1, count] = mz[top] + moment / weight, height
                found[2, count] = width
                count += 1
    return found[:, :count].copy()


@kernel
def _mean_near(pairs: Array, center: float, tolerance: float) -> float:
    """Average the pairs' shifts by Tukey's biweight."""
    total, moment = 0.0, 0.0
    for k in range(len(pairs)):
        weight = pairs[k, 1] * max(0.0, tolerance**2 - (pairs[k, 0] - center) ** 2) ** 2
        total += weight
        moment += weight * pairs[k, 0]
    return moment / total


@kernel
def _beyond_chance(pairs: Array, center: float, tolerance: float, reach: float) -> bool:
    """Tell whether many peaks agree on a shift, or a few that are nearly all of the spectrum."""
    excess, squares, matched, matches = 0.0, 0.0, 0.0, 0
    chance = min(tolerance / reach, 0.25)
    for k in range(len(pairs)):
        excess -= chance * pairs[k, 1]
        if abs(pairs[k, 0] - center) < tolerance:
            excess += pairs[k, 1]
            squares += pairs[k, 1] ** 2
            matched += pairs[k, 2]
            matches += 1
    return matches >= LEAST_MATCHES and excess > (1.2 if matched > 0.8 else 3) * np.sqrt(squares)


@kernel
def best_shift(
    mz: Array, heights: Array, reference: Array, weights: Array, tolerance: float, reach: float
) -> float:
    """Give the relative shift that lays most peaks on the reference, or NaN if none stands out.

    Each pair of peaks within `reach` votes for its shift. The votes near the winner are averaged.
    """
    middle = int(VOTES * reach / tolerance) + VOTES + 1
    votes = np.zeros(2 * middle + 2)
    pairs = np.empty((MOST_PAIRS * len(mz), 3))  # shift, weight, and share of the spectrum's power
    first, count, best, power = 0, 0, 0, 0.0
    for height in heights:
        power += height**2
    for i in range(len(mz)):
        while first < len(reference) and reference[first] < mz[i] * (1 - reach):
            first += 1
        for j in range(first, min(first + MOST_PAIRS, len(reference))):
            shift = reference[j] / mz[i] - 1
            if not abs(shift) <= reach:
                break
            weight, place = np.sqrt(heights[i]) * weights[j], VOTES * shift / tolerance + middle
            pairs[count, 0], pairs[count, 1] = shift, weight
            pairs[count, 2] = heights[i] ** 2 / power
            count += 1
            for k in range(int(place) - VOTES + 1, int(place) + VOTES + 1):
                votes[k] += weight * (VOTES - abs(k - place))
    for k in range(len(votes)):
        best = k if votes[k] > votes[best] else best
    center = (best - middle) * tolerance / VOTES
    for _ in range(3):
        center = _mean_near(pairs[:count], center, tolerance)
    return center if _beyond_chance(pairs[:count], center, tolerance, reach) else np.nan


@kernel
def first_beyond(rising: Array, value: float, low: int) -> int:
    high = len(rising)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if rising[middle] > value else (middle + 1, high)
    return low


@kernel
def add_profile(mz: Array, y: Array, grid: Array, widest: int, total: Array) -> None:
    """Add a profile, interpolated at the grid's masses, but for gaps of over `widest` cells."""
    cell = first_beyond(grid, mz[0], 0)
    for i in range(len(y) - 1):
        if cell + widest < len(grid) and grid[cell + widest] < mz[i + 1]:
            cell = first_beyond(grid, mz[i + 1], cell)
        slope = (y[i + 1] - y[i]) / (mz[i + 1] - mz[i])
        while cell < len(grid) and grid[cell] <= mz[i + 1]:
            total[cell] += y[i] + slope * (grid[cell] - mz[i])
            cell += 1


@kernel
def integrate(mz: Array, y: Array, edges: Array, scale: float, profile: bool, out: Array) -> float:
    """Sum the points between each band's two edges, times `scale`, and return the sum of all.

    A profile is interpolated by parabolas, so that no area jumps as an edge passes one.
    """
    i, below, start = 0, 0.0, 0.0
    for number in range(len(edges)):
        edge = edges[number] * scale
        while i < len(y) and mz[np.uint64(i)] < edge:
            below += y[np.uint64(i)]
            i += 1
        reached = below
        if profile and 1 < i < len(y) - 1:
            step = mz[i] - mz[i - 1]
            if step < GAP * min(mz[i - 1] - mz[i - 2], mz[i + 1] - mz[i]):
                t, bend = (edge - mz[i - 1]) / step, (y[i + 1] - y[i] - y[i - 1] + y[i - 2]) / 2
                reached += y[i - 1] * (t - 0.5) - (y[i] - y[i - 2]) / 24
                reached += t * t * ((y[i] - y[i - 1]) / 2 + bend * (t / 6 - 0.25))
        if number % 2:
            out[number // 2] = reached - start
        start = reached
    for rest in range(i, len(y)):
        below += y[rest]
    return below
