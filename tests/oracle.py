"""The SOM and its preprocessing, slowly and plainly in float64. It uses nothing of the package."""

import math

import numpy as np


def grid_distances(size, hexagonal):
    height = math.sqrt(3) / 2 if hexagonal else 1
    places = [
        (col + (row % 2 / 2 if hexagonal else 0), row * height)
        for row in range(size)
        for col in range(size)
    ]
    copies = [(i * size, j * size * height) for i in (-1, 0, 1) for j in (-1, 0, 1)]
    return np.array(
        [
            [min(math.hypot(x - u + dx, y - v + dy) for dx, dy in copies) for u, v in places]
            for x, y in places
        ]
    )


def squared_distances(pixels, weights):
    return np.array([((weights - pixel) ** 2).sum(axis=1) for pixel in pixels.astype(float)])


def ranking(pixels, weights):
    """Return each pixel's neurons, nearest first; the lowest index wins a tie."""
    return np.argsort(squared_distances(pixels, weights), axis=1, kind="stable")


def errors(pixels, weights, size, hexagonal):
    order = ranking(pixels, weights)
    quantization = np.linalg.norm(pixels - weights[order[:, 0]], axis=1).mean()
    apart = grid_distances(size, hexagonal)[order[:, 0], order[:, 1]]
    return quantization, (apart >= 1.5).mean()


def decayed(high, low, epoch, epochs, decay):
    if decay == "cosine":
        return (high - low) * (1 + math.cos(epoch / epochs * math.pi)) / 2 + low
    return (high - low) * (1 - epoch / epochs) + low


def train(
    pixels, weights, size, epochs, topology="hexagonal", training="batch", neighborhood="gaussian",
    sigma_max=0.2, sigma_min=0.05, sigma_decay="cosine", lr_decay="cosine",
):  # fmt: skip
    """Return the weights after each epoch. Online training takes the pixels in order."""
    pixels, weights, history = pixels.astype(float), weights.astype(float), []
    apart = grid_distances(size, topology == "hexagonal")
    for epoch in range(1, epochs + 1):
        radius = size * decayed(sigma_max, sigma_min, epoch, epochs, sigma_decay)
        if neighborhood == "gaussian":
            pull = np.exp(-(apart**2) / (2 * radius**2))
        else:
            pull = np.maximum(0, 1 - apart / max(radius, 1.5))
        if training == "online":
            rate = decayed(0.5, 0.01, epoch, epochs, lr_decay)
            for pixel in pixels:
                winner = ((weights - pixel) ** 2).sum(axis=1).argmin()
                weights += rate * pull[winner][:, None] * (pixel - weights)
        else:
            shares = pull[:, ranking(pixels, weights)[:, 0]]
            for neuron, share in enumerate(shares):
                if share.sum() > 0:
                    weights[neuron] = share @ pixels / share.sum()
        history.append(weights.copy())
    return history


def pca_start(pixels, size):
    mean = pixels.mean(axis=0)
    _, spreads, axes = np.linalg.svd(pixels - mean, full_matrices=False)
    first, second = (
        axis * np.sign(axis[np.abs(axis).argmax()]) * spread / math.sqrt(len(pixels))
        for axis, spread in zip(axes[:2], spreads[:2], strict=True)
    )
    return np.array(
        [
            mean + (2 * row / (size - 1) - 1) * first + (2 * col / (size - 1) - 1) * second
            for row in range(size)
            for col in range(size)
        ]
    )


def preprocess(x, step):
    m, s, g = x.mean(axis=0), x.std(axis=0), x.mean(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        result = {
            "tic": x / x.sum(axis=1, keepdims=True),
            "l2": x / np.linalg.norm(x, axis=1, keepdims=True),
            "snv": (x - g) / x.std(axis=1, keepdims=True),
            "sqrt": np.sign(x) * np.sqrt(np.abs(x)),
            "log": np.sign(x) * np.log(1 + np.abs(x)),
            "poisson": x / np.sqrt(m),
            "keenan": x / np.sqrt(g * m),
            "standardize": (x - m) / s,
            "pareto": (x - m) / np.sqrt(s),
            "minmax": (x - x.min(axis=0)) / np.ptp(x, axis=0),
        }[step]
    return np.nan_to_num(result)
