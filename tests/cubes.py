"""Small seeded cubes, and ways to read what a command wrote."""

import json
import os
import subprocess
import sys
import time
import warnings
from contextlib import suppress

import numpy as np
import psutil
import rasterio

from somrpm.config.schema import Config
from somrpm.config.text import changes_in, value_of

# The two methods, apart from the size of the map. Oracles know only the published one.
PUBLISHED = {key: value for key, value in changes_in("published").items() if key != "som.size"}
DEFAULT = {key: value_of(Config(), key) for key in PUBLISHED}
PICTURE_ONLY = {f"output.{name}": False for name in ("figures", "report")}
SMALL = {"som.size": 6, "som.epochs": 8} | PICTURE_ONLY


def materials(rows=30, cols=40, bands=24, seed=0):
    """Return smooth blends of four spectra with noise, as positive float32."""
    random = np.random.default_rng(seed)
    row, col = np.mgrid[0 : 1 : rows * 1j, 0 : 1 : cols * 1j]
    shares = np.dstack([row * col, (1 - row) * col, row * (1 - col), (1 - row) * (1 - col)]) ** 2
    shares /= shares.sum(axis=2, keepdims=True)
    spectra = np.random.default_rng(99).uniform(200, 1000, (4, bands))
    return (shares @ spectra + random.normal(0, 8, (rows, cols, bands))).astype(np.float32)


def counts(rows=30, cols=40, bands=96, seed=0):
    """Return Poisson counts, nine in ten of them zero."""
    means = materials(rows, cols, bands, seed).astype(float) ** 4
    return np.random.default_rng(seed).poisson(means / means.mean() / 10).astype(np.uint16)


def saved(folder, cube, name="cube.npy"):
    np.save(folder / name, cube)
    return folder / name


def saved_envi(folder, cube, name="cube", **keys):
    rows, cols, bands = cube.shape
    keys = {"samples": cols, "lines": rows, "bands": bands, "data type": 4, "interleave": "bip"} | {
        key.replace("_", " "): value for key, value in keys.items()
    }
    lines = [
        f"{key} = {'{' + ', '.join(map(str, value)) + '}' if np.ndim(value) else value}"
        for key, value in keys.items()
    ]
    (folder / f"{name}.hdr").write_text("\n".join(["ENVI", *lines, ""]), "utf-8")
    cube.astype("<f4").tofile(folder / f"{name}.img")
    return folder / f"{name}.hdr"


def sets(*groups):
    """Turn dictionaries of settings into --set options."""
    merged = {key: value for group in groups for key, value in group.items()}
    texts = {
        key: v if isinstance(v, str | os.PathLike) else json.dumps(v) for key, v in merged.items()
    }
    return [part for key, text in texts.items() for part in ("--set", f"{key}={text}")]


def small(settings=None):
    """Return the options for a small, published map. Give DEFAULT for the default method."""
    return sets(PUBLISHED, SMALL, settings or {})


def with_steps(pipeline, *steps):
    """Return a method's settings, with these steps before its own."""
    return pipeline | {"preprocess": [*steps, *pipeline["preprocess"]]}


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def raster(path):
    with warnings.catch_warnings(action="ignore"), rasterio.open(path) as dataset:
        return dataset.read().squeeze()


def weights(model):
    with np.load(model, allow_pickle=False) as archive:
        return archive["weights"]


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def command(*arguments):
    return [sys.executable, "-m", "somrpm_cli", *map(str, arguments)]


def process(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)


def large(folder, gigabytes, maker=materials, bands=200):
    tile = maker(100, 1000, bands).astype(np.float32)
    count = round(gigabytes * 1e9 / tile.nbytes)
    cube = np.lib.format.open_memmap(folder / "large.npy", "w+", "f4", (100 * count, 1000, bands))
    for index in range(count):
        cube[100 * index : 100 * index + 100] = tile * (1 + index / count)
    return folder / "large.npy"


def peak_memory(words, **options):
    """Run a command, and return the most memory that it held, apart from mapped file pages."""
    job, peak = psutil.Popen(words, **options), 0
    while job.poll() is None:
        with suppress(psutil.Error):
            memory = job.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.005)
    assert job.returncode == 0
    return peak
