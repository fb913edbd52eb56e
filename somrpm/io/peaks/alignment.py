"""Undo mass drift: each spectrum is moved by one number of ppm, onto reference peaks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs

from somrpm._typing import Array
from somrpm.config.schema import PeaksConfig
from somrpm.cube import Picking
from somrpm.io.peaks import kernels
from somrpm.io.peaks.runs import bounds_of, largest
from somrpm.io.peaks.spectra import Landmarks

USUAL_REACH = 200e-6
MOST_SPECTRA = 512
MOST_REFERENCES = 1024
ROUNDS = 12


def _shifts(picking: Picking, mz: Array, heights: Array, bounds: Array) -> Array:
    """Return each spectrum's relative shift onto the reference, or NaN if none stands out."""
    shifts = np.full(len(bounds) - 1, np.nan)
    if picking.reference.size:
        tolerance, reach = picking.tolerance, picking.reach
        reference = np.full((2, picking.reference.shape[1] + kernels.MOST_PAIRS), np.inf)
        reference[:, : -kernels.MOST_PAIRS] = picking.reference
        votes = np.empty(2 * (int(kernels.VOTES * reach / tolerance) + kernels.VOTES + 2))
        pairs = np.empty((3, kernels.MOST_PAIRS * np.diff(bounds).max()))
        kernels.best_shifts(mz, heights, bounds, reference, tolerance, reach, votes, pairs, shifts)
    return shifts


def placements_of(picking: Picking, landmarks: Landmarks) -> Array:
    """Return the factor on each spectrum's masses, and the height and aligned m/z of its base peak.

    A spectrum that matches nothing stays where it is.
    """
    mz, heights, _, bounds = landmarks
    shifts, bases = _shifts(picking, mz, heights, bounds), largest(heights, bounds)
    scales, masses = np.where(np.isnan(shifts), 1, 1 + shifts), np.zeros(len(bases))
    tops = np.flatnonzero(heights == np.repeat(bases, np.diff(bounds)))
    masses[bases > 0] = mz[tops[np.searchsorted(tops, bounds[:-1][bases > 0])]]
    return np.column_stack([scales, bases, masses * scales])


def _pooled(landmarks: Sequence[Landmarks], shifts: Array, tolerance: float) -> Array:
    """Return the masses and weights of the peaks that the aligned spectra have most in common."""
    aligned = [
        (each, shift) for each, shift in zip(landmarks, shifts, strict=True) if shift == shift
    ]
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
        if len(chosen) == MOST_REFERENCES:
            break
        if free[at]:
            chosen.append(at)
            free[ends[0, ends[0, at]] : ends[1, ends[1, at] - 1]] = False
    reference = np.array([moments[chosen] / totals[chosen], np.sqrt(totals[chosen])])
    return np.ascontiguousarray(reference[:, np.argsort(reference[0], kind="stable")])


def fit_alignment(landmarks: Sequence[Landmarks], tolerance: float, config: PeaksConfig) -> Picking:
    """Grow a reference from the richest spectrum, and put it where the spectra lie on average."""
    reach = max(USUAL_REACH, 2 * tolerance) if config.align is True else config.align * 1e-6
    stored = structs.replace(config, list=config.list and Path(config.list).name)
    picking = Picking(stored, np.empty((2, 0)), tolerance, reach)
    landmarks = [each for each in landmarks if len(each.mz) >= kernels.LEAST_MATCHES]
    landmarks = landmarks[:: len(landmarks) // MOST_SPECTRA + 1]
    if not (reach and landmarks):
        return picking
    richness = np.array([np.sqrt(each.heights).sum() for each in landmarks])
    shifts, before = np.full(len(landmarks), np.nan), 0
    groups = np.zeros(len(landmarks), int)  # of spectra that share peaks
    mz, heights = (np.concatenate([each[row] for each in landmarks]) for row in (0, 1))
    bounds = bounds_of([len(each.mz) for each in landmarks])
    for number in range(ROUNDS):
        lost = np.isnan(shifts)
        if lost.any() and (~lost).sum() <= before:  # these share no peak with the others
            shifts[np.argmax(richness * lost)], groups[lost] = 0, number
        before = int((~lost).sum())
        picking = replace(picking, reference=_pooled(landmarks, shifts, tolerance))
        shifts = _shifts(picking, mz, heights, bounds)
        if np.isnan(shifts).all():
            return replace(picking, reference=np.empty((2, 0)))
        for group in np.unique(groups[~np.isnan(shifts)]):
            shifts[groups == group] -= np.nanmean(shifts[groups == group])
        if before == len(landmarks):
            break
    return replace(picking, reference=_pooled(landmarks, shifts, tolerance))


def onto(picking: Picking, masses: Array) -> Picking:
    """Move the reference onto a user's masses, if enough of them are among its peaks."""
    listed = replace(picking, reference=np.array([masses, np.ones(len(masses))]))
    mz, weights = picking.reference
    (shift,) = _shifts(listed, mz, weights**2, bounds_of([len(mz)]))
    return replace(picking, reference=picking.reference * [[1 + np.nan_to_num(shift)], [1]])
