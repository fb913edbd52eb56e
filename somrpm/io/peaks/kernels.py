"""The loops over a run of spectra, which have rising float64 m/z and finite float32 intensities.

Each takes a whole `Run`, so that threads seldom wait for the GIL. None allocates or calls another,
which keeps compiling short. An unsigned index spares the check for a negative one.
"""

import math

import numpy as np
from numpy import float32, uint64

from somrpm._runtime.jit import bare_kernel, summing_kernel
from somrpm._typing import Array

GAP = 2.5  # a step this many times the usual one means that points were left out
LEAST_BLOCK = 8  # points
LEAST_MATCHES = 3
MOST_PAIRS = 8  # for each peak of a spectrum
VOTES = 4  # bins of the histogram of shifts, for each tolerance


@summing_kernel
def subtract_baseline(
    masses: Array, values: Array, starts: Array, bounds: Array, block: int, sums: Array
) -> None:
    """Subtract a line through the level of each stretch, which has a block for each of `sums`.

    That level is the mean of the blocks within noise of the lowest: a plain minimum would lie
    under the noise. A stretch with gaps was thresholded already, and has none.
    """
    length = block * len(sums)
    for spectrum in range(len(starts)):
        mz, y = masses[starts[spectrum] :], values[bounds[spectrum] : bounds[spectrum + 1]]
        count, done, before = len(y) // length, 0, float32(0)
        for stretch in range(count + 1 if count else 0):
            first, level = stretch * length, before
            if stretch < count:
                lowest, least, step = first, float32(np.inf), np.inf
                for number in range(len(sums)):
                    at, total = first + number * block, float32(0)
                    for k in range(LEAST_BLOCK):  # a loop of fixed length is unrolled
                        total += y[uint64(at + k)]
                    for k in range(at + LEAST_BLOCK, at + block):
                        total += y[uint64(k)]
                    sums[number] = total
                    if total < least:
                        lowest, least = at, total
                for k in range(first, first + length - 1, length // 4):
                    step = mz[k + 1] - mz[k] if mz[k + 1] - mz[k] < step else step
                noise, level, quiet = float32(0), float32(0), float32(0)
                for k in range(lowest, lowest + block - 1):
                    noise += abs(y[uint64(k + 1)] - y[uint64(k)])
                limit = least + noise * float32(4 * math.sqrt(block) / (block - 1))
                for number in range(len(sums)):
                    level += sums[number] if sums[number] <= limit else float32(0)
                    quiet += float32(sums[number] <= limit)
                gaps = mz[first + length - 1] - mz[first] > 1.5 * length * step
                level = float32(0) if gaps else level / (quiet * float32(block))
                before = before if stretch else level
            # The line runs from the middle of the stretch before to the middle of this one.
            stop = first + length - length // 2 if stretch < count else len(y)
            part, slope = y[done:stop], (level - before) / float32(length)
            for k in range(len(part)):
                part[k] -= before + slope * float32(np.int32(k))
            done, before = stop, level


@bare_kernel
def stretch_maxima(bits: Array, bounds: Array, maxima: Array) -> None:
    """Take intensities as int32, which keeps the order of positive ones and compiles to vectors."""
    for spectrum in range(len(maxima)):
        first, stop = bounds[spectrum], bounds[spectrum + 1]
        length = (stop - first) // maxima.shape[1] + 1
        for stretch in range(maxima.shape[1]):
            last, most = first + length if first + length < stop else stop, np.int32(0)
            for k in range(first, last):
                most = bits[uint64(k)] if bits[uint64(k)] > most else most
            maxima[spectrum, stretch], first = most, last


@bare_kernel
def apexes(
    masses: Array, values: Array, starts: Array, bounds: Array, least: Array, flags: Array,
    words: Array, tops: Array, found: Array, ends: Array,
) -> None:  # fmt: skip
    """Fill the rows of `found` with the m/z, height and FWHM of the peaks above each `least`.

    A peak must fall to half its height on both sides before anything taller comes. `ends` gets
    where each spectrum's peaks end. `flags` and `tops` are room for the points of one spectrum,
    and `words` are the flags, eight at a time.
    """
    count, most = 0, found.shape[1] // len(starts)
    for spectrum in range(len(starts)):
        mz, y = masses[starts[spectrum] :], values[bounds[spectrum] : bounds[spectrum + 1]]
        last, floor, listed, full = len(y) - 1, least[spectrum], uint64(0), count + most
        for k in range(last - 1):
            flags[k] = (y[k + 1] > floor) & (y[k + 1] > y[k]) & (y[k + 1] >= y[k + 2])
        for word in range((last + 6) // 8):
            if words[word]:
                for k in range(8):
                    tops[listed] = 8 * word + k + 1
                    listed += uint64(flags[8 * word + k] & (8 * word + k + 1 < last))
        for number in range(listed):
            top = tops[number]
            height, center = y[top], mz[top]
            left, right, half = center - mz[top - 1], mz[top + 1] - center, height / 2
            step = left if left < right else right
            weight, moment, width, alone = half, 0.0, 0.0, True
            for side in range(-1, 2, 2):
                i, here, away = top, height, 0.0
                while 0 < i < last:
                    beside, further = y[uint64(i + side)], mz[uint64(i + side)] - center
                    if abs(further - away) > GAP * step:
                        break
                    if beside <= half:
                        width += step * (here - half) / (here - beside)
                        break
                    if beside > height or (beside == height and side < 0):
                        alone = False
                        break
                    i, here, away = i + side, beside, further
                    weight += here - half
                    moment += (here - half) * away
                width += abs(away)
            if alone and count < full:
                found[0, count], found[1, count] = center + moment / weight, height
                found[2, count] = width
                count += 1
        ends[spectrum] = count


@summing_kernel
def best_shifts(
    mz: Array, heights: Array, bounds: Array, reference: Array, tolerance: float, reach: float,
    votes: Array, pairs: Array, shifts: Array,
) -> None:  # fmt: skip
    """Find the relative shift that lays most of each spectrum's peaks on the reference.

    Each pair of peaks within `reach` votes for its shift. The votes near the winner are averaged,
    by Tukey's biweight. A shift is NaN unless many peaks agree on it, or a few that are nearly all
    of the spectrum. `pairs` is room for the shifts, weights and powers of one spectrum's pairs.
    The reference ends in `MOST_PAIRS` infinite masses, so that pairs are listed without branches.
    """
    middle, chance = len(votes) // 2 - 1, tolerance / reach if 4 * tolerance < reach else 0.25
    for spectrum in range(len(shifts)):
        first, count, best, power = 0, 0, 0, 0.0
        for i in range(bounds[spectrum], bounds[spectrum + 1]):
            mass, height, below = mz[uint64(i)], heights[uint64(i)], MOST_PAIRS
            while below == MOST_PAIRS:
                below = 0
                for k in range(MOST_PAIRS):
                    below += reference[0, uint64(first + k)] < mass * (1 - reach)
                first += below
            within, inverse, root = 0, 1 / mass, math.sqrt(height)
            for k in range(MOST_PAIRS):
                known, weight = reference[0, uint64(first + k)], reference[1, uint64(first + k)]
                within += known <= mass * (1 + reach)
                at = uint64(count + k)
                pairs[0, at], pairs[1, at] = known * inverse - 1, root * weight
                pairs[2, at] = height * height
            count += within
            power += height * height
        for k in range(len(votes)):
            votes[k] = 0
        for pair in range(count):
            place, weight = pairs[0, pair] * (VOTES / tolerance) + middle, pairs[1, pair]
            if VOTES - 1 <= place < len(votes) - VOTES:  # unless a model's reference is damaged
                cell = int(place)
                for k in range(1 - VOTES, VOTES + 1):
                    votes[uint64(cell + k)] += weight * (VOTES - abs(k - (place - cell)))
        for k in range(len(votes)):
            best = k if votes[k] > votes[best] else best
        center = (best - middle) * tolerance / VOTES
        for _ in range(3):
            total, moment = 0.0, 0.0
            for k in range(count):
                near = tolerance * tolerance - (pairs[0, k] - center) * (pairs[0, k] - center)
                weight = pairs[1, k] * (near * (near + abs(near)))
                total += weight
                moment += weight * pairs[0, k]
            center = moment / total
        excess, squares, matched, matches = 0.0, 0.0, 0.0, 0
        for k in range(count):
            match = abs(pairs[0, k] - center) < tolerance
            excess += (match - chance) * pairs[1, k]
            squares += match * pairs[1, k] * pairs[1, k]
            matched += match * pairs[2, k]
            matches += match
        clear = excess > (1.2 if matched > 0.8 * power else 3.0) * math.sqrt(squares)
        shifts[spectrum] = center if clear and matches >= LEAST_MATCHES else np.nan


@bare_kernel
def add_profile(mz: Array, y: Array, grid: Array, widest: int, total: Array) -> None:
    """Add a profile, interpolated at the grid's masses, but for gaps of over `widest` cells."""
    cell, end, before = 0, len(grid), 0.0
    for i in range(len(y)):
        mass = mz[i]
        if i == 0 or (cell + widest < end and grid[uint64(cell + widest)] < mass):
            high = end
            while cell < high:
                middle = (cell + high) // 2
                cell, high = (cell, middle) if grid[middle] > mass else (middle + 1, high)
        slope = (y[i] - y[i - 1]) / (mass - before)
        while cell < end and grid[uint64(cell)] <= mass:
            total[uint64(cell)] += y[i - 1] + slope * (grid[uint64(cell)] - before)
            cell += 1
        before = mass


@summing_kernel
def integrate(
    masses: Array, values: Array, starts: Array, bounds: Array, edges: Array, scales: Array,
    profile: bool, areas: Array, totals: Array,
) -> None:  # fmt: skip
    """Sum each spectrum's points between each band's two edges, over its scale, and all of them.

    A profile is interpolated by parabolas, so that no area jumps as an edge passes a point.
    """
    for spectrum in range(len(starts)):
        mz, y = masses[starts[spectrum] :], values[bounds[spectrum] : bounds[spectrum + 1]]
        i, lower, total, scale = 0, 0.0, 0.0, 1 / scales[spectrum]
        for k in range(len(y)):
            total += y[k]
        totals[spectrum] = total
        for number in range(len(edges)):
            edge, area = edges[number] * scale, 0.0
            while not number & 1 and i + 8 < len(y) and mz[uint64(i + 8)] < edge:
                i += 8
            while i < len(y) and mz[uint64(i)] < edge:
                area += y[uint64(i)]
                i += 1
            beyond = 0.0
            if profile and 1 < i < len(y) - 1:
                left, right = mz[uint64(i - 1)], mz[uint64(i)]
                step = (right - left) * (1 / GAP)
                if step < left - mz[uint64(i - 2)] and step < mz[uint64(i + 1)] - right:
                    a, b, c, d = y[uint64(i - 2)], y[uint64(i - 1)], y[uint64(i)], y[uint64(i + 1)]
                    t, bend = (edge - left) / (right - left), (d - c - b + a) / 2
                    beyond = b * (t - 0.5) - (c - a) * (1 / 24)
                    beyond += t * t * ((c - b) / 2 + bend * (t * (1 / 6) - 0.25))
            if number & 1:
                areas[spectrum, number // 2] = area + beyond - lower
            lower = beyond
