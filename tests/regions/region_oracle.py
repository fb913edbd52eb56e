"""Regions, one pixel at a time."""

import csv
import math
from collections import Counter
from fractions import Fraction

import numpy as np

NO_NEURON = 65535
PUBLISHED = {
    "preprocess": [], "som.sigma_min": 0.05, "som.rare": 0, "rpm.max_iterations": 10000,
    "color.palette": "torus",
}  # fmt: skip


def holds(kind, numbers, row, col):
    numbers = list(map(Fraction, numbers))
    if kind == "rect":
        return numbers[0] <= row < numbers[2] and numbers[1] <= col < numbers[3]
    if kind == "circle":
        return (row - numbers[0]) ** 2 + (col - numbers[1]) ** 2 <= numbers[2] ** 2
    corners = list(zip(numbers[::2], numbers[1::2], strict=True))
    to_the_right = [
        col < col0 + (row - row0) * (col1 - col0) / (row1 - row0)
        for (row0, col0), (row1, col1) in zip(corners, corners[1:] + corners[:1], strict=True)
        if min(row0, row1) <= row < max(row0, row1)
    ]
    return sum(to_the_right) % 2 == 1


def covered(kind, numbers, rows, cols):
    return np.array([[holds(kind, numbers, r, c) for c in range(cols)] for r in range(rows)])


def ring_point(u, v):
    rho = 1 / 3 - math.cos(2 * math.pi * v) / 6
    turn = 2 * math.pi * u
    return rho * math.cos(turn), rho * math.sin(turn), math.sin(2 * math.pi * v) / 6


def similar(bmu, drawn, places, top_p=1, distance=0, named=()):
    counts = Counter(bmu[drawn & (bmu != NO_NEURON)].tolist())
    taken = []
    for neuron in sorted(counts, key=lambda neuron: (-counts[neuron], neuron)):
        if Fraction(sum(counts[n] for n in taken), counts.total()) < Fraction(str(top_p)):
            taken.append(neuron)
    points = [ring_point(*place) for place in places]
    near = [
        neuron
        for neuron, point in enumerate(points)
        if any(math.dist(point, points[seed]) <= distance for seed in [*taken, *named])
    ]
    return np.isin(bmu, near)


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    return {name: [row[index] for row in rows] for index, name in enumerate(header)}


def numbers(column):
    return np.array([cell or "nan" for cell in column], float)
