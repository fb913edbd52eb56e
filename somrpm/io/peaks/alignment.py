"""Undo mass drift: each spectrum is moved by one number of ppm, onto reference peaks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from somrpm._typing import Array
from somrpm.config.schema import PeaksConfig
from somrpm.cube import Picking
from somrpm.io.peaks import kernels
from somrpm.io.peaks.spectra import Landmarks

USUAL_REACH = 200e-6
MOST_SPECTRA = 512
MOST_REFERENCES = 1024
ROUNDS = 8


def _shift(picking: Picking, mz: Array, heights: Array) -> float:
    reference, weights = picking.reference
    return kernels.best_shift(mz, heights, reference, weights, picking.tolerance, picking.reach)


def scale_for(picking: Picking, marks: Landmarks) -> float:
    """Give the factor on a spectrum's masses. One that matches nothing stays where it is."""
    shift = _shift(picking, marks.mz, marks.heights)
    return 1 + shift if shift == shift else 1.0


def _pooled(marks: Sequence[Landmarks], shifts: Array, tolerance: float) -> Array:
    """Give the masses and weights of the peaks that the aligned spectra have most in common."""
    aligned = [(each, shift) for each, shift in zip(marks, shifts, strict=True) if shift == shift]
    mz = np.concatenate([each.mz * (1 + shift) for each, shift in aligned])
    weights = np.concatenate([each.heights / each.heights.max() for each, _ in aligned])
    order = np.argsort(mz, kind="stable")
    mz, weights = mz[order], weights[order]
    ends = np.searchsorted(mz, mz * [[1 - tolerance], [1 + tolerance]])
    totals, moments = (
        np.diff(np.append(0, np.cumsum(each))[ends], axis=0)[0] for each in (weights, weights * mz)
    )
    chosen, free = list[int](), totals > 0
    for at in np.argsort(-totals, kind="stable").tolist():
        if free[at] and len(chosen) < MOST_REFERENCES:
            chosen.append(at)
            free[ends[0, ends[0, at]] : ends[1, ends[1, at] - 1]] = False
    reference = np.array([moments[chosen] / totals[chosen], np.sqrt(totals[chosen])])
    return np.ascontiguousarray(reference[:, np.argsort(reference[0], kind="stable")])


def fit_alignment(marks: Sequence[Landmarks], tolerance: float, config: PeaksConfig) -> Picking:
    """Grow a reference from the richest spectrum, and put it where the spectra lie on average."""
    reach = max(USUAL_REACH, 2 * tolerance) if config.align is True else config.align * 1e-6
    picking = Picking(structs.replace(config, list=None), np.empty((2, 0)), tolerance, reach)
    marks = [each for each in marks if len(each.mz) >= kernels.LEAST_MATCHES]
    marks = marks[:: len(marks) // MOST_SPECTRA + 1]
    if not (reach and marks):
        return picking
    richness = np.array([np.sqrt(each.heights).sum() for each in marks])
    shifts, before = np.full(len(marks), np.nan), 0
    for _ in range(ROUNDS):
        lost = np.isnan(shifts)
        if lost.any() and (~lost).sum() <= before:  # these share no peak with the others
            shifts[np.argmax(richness * lost)] = 0
        before = int((~lost).sum())
        picking = replace(picking, reference=_pooled(marks, shifts, tolerance))
        shifts = np.array([_shift(picking, each.mz, each.heights) for each in marks])
        if np.isnan(shifts).all():
            return replace(picking, reference=np.empty((2, 0)))
        shifts -= np.nanmean(shifts)
        if before == len(marks):
            break
    return replace(picking, reference=_pooled(marks, shifts, tolerance))


def onto(picking: Picking, masses: Array) -> Picking:
    """Move the reference onto a user's masses, if enough of them are among its peaks."""
    shift = _shift(replace(picking, reference=np.array([masses, np.ones(len(masses))])),
                   picking.reference[0], picking.reference[1] ** 2)  # fmt: skip
    return replace(picking, reference=picking.reference * [[1 + np.nan_to_num(shift)], [1]])
