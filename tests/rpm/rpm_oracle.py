"""The RPM in plain float64 NumPy, over full matrices. It imports nothing from the package."""

import numpy as np

BIG, SMALL = 1 / 3, 1 / 6


def start(size, hexagonal):
    cells = [(row, col + hexagonal * (row % 2) / 2) for row in range(size) for col in range(size)]
    return np.array(cells) / size


def energy_and_step(places, distances, rigidity, on_ring):
    """Return the energy of a layout, and its undamped Newton step."""
    du, dv = (axis[:, None] - axis for axis in places.T)
    du, dv = du - np.round(du), dv - np.round(dv)
    a = b = 1.0
    if on_ring:
        rho = BIG - SMALL * np.cos(2 * np.pi * places[:, 1])
        a, b = 2 * np.pi * np.minimum(rho[:, None], rho), 2 * np.pi * SMALL
    d = np.maximum(a * np.abs(du) + b * np.abs(dv), 1e-9)
    if rigidity == 0:
        energy, force = -np.sum(distances * np.log(d)) / 2, distances / d
    else:
        potential = distances / d**rigidity
        energy, force = np.sum(potential) / (2 * rigidity), potential / d
    curvature = force / d
    push = np.stack([(a * np.sign(du) * force).sum(1), (b * np.sign(dv) * force).sum(1)], 1)
    stiffness = np.stack([(a * a * curvature).sum(1), (b * b * curvature).sum(1)], 1)
    return energy, np.divide(push, stiffness, out=np.zeros_like(push), where=stiffness > 0)


def stage(places, distances, rigidity, on_ring, rate, patience, limit, decay=0.9999):
    energies, best = [], places
    for k in range(limit + 1):
        energy, step = energy_and_step(places, distances, rigidity, on_ring)
        energies.append(energy)
        lowest = int(np.argmin(energies))
        if lowest == k:
            best = places
        if k - lowest == patience:
            break
        places = (places + rate * decay**k / max(1, rigidity + 1) * step) % 1
    return best, np.array(energies)


def points(places):
    u, v = 2 * np.pi * places.T
    rho = BIG - SMALL * np.cos(v)
    return np.stack([rho * np.cos(u), rho * np.sin(u), SMALL * np.sin(v)], 1)


def orientations(places, rotations):
    return [
        np.stack([u, (v + shift / rotations) % 1], 1)
        for u, v in (places.T, places.T[::-1])
        for shift in range(rotations)
    ]
