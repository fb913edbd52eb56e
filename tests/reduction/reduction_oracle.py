"""Slow, obvious versions of the reduction's steps. Nothing here comes from the package."""

import numpy as np
import scipy.linalg


def covariances(pixels, classes):
    centered = pixels - pixels.mean(axis=0)
    between, within = np.zeros((2, pixels.shape[1], pixels.shape[1]))
    for each in set(classes):
        own = centered[classes == each]
        between += len(own) * np.outer(own.mean(axis=0), own.mean(axis=0))
        within += len(own) * np.cov(own.T, bias=True)
    return between / len(pixels), within / len(pixels)


def shrinkage_lda(pixels, classes, count, ridge, exponent):
    standard = (pixels - pixels.mean(axis=0)) / pixels.std(axis=0)
    between, within = covariances(standard, classes)
    ratios, vectors = scipy.linalg.eigh(between, within + ridge * np.eye(len(within)))
    return standard @ (vectors[:, ::-1][:, :count] * ratios[::-1][:count] ** exponent)


def dica_objective(whitened, between, within, weight, directions):
    total = 0.0
    for v in directions.T:
        gap = np.mean(np.exp(-((whitened @ v) ** 2) / 2)) - 2**-0.5
        total += 24 / (16 * 3**0.5 - 27) * gap**2
        total += weight * np.log((v @ between @ v + 1e-12) / (v @ within @ v))
    return total


def nearest_vote(features, classes, queries, count):
    winners = []
    for query in queries.astype(float):
        distances = np.linalg.norm(features - query, axis=1)
        nearest = np.argsort(distances)[:count]
        near = distances[nearest]
        weights = near == 0 if near[0] == 0 else 1 / near
        winners.append(np.bincount(classes[nearest], weights).argmax())
    return np.array(winners)


def bilateral(plane):
    """`plane` is (rows, cols, features), NaN where invalid."""
    plane = plane.astype(float)
    bandwidth = 4 * np.nanmedian((np.diff(plane, axis=1) ** 2).sum(axis=2))
    padded, result = np.pad(plane, ((4, 4), (4, 4), (0, 0)), "reflect"), plane.copy()
    for row, col in np.argwhere(~np.isnan(plane[..., 0])):
        near = padded[row : row + 9, col : col + 9].reshape(81, -1)
        near = near[~np.isnan(near[:, 0])]
        weights = np.exp(-((near - plane[row, col]) ** 2).sum(axis=1) / bandwidth)
        result[row, col] = weights @ near / weights.sum()
    return result
