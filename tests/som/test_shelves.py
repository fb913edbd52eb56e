"""Blocks of any size are joined into shards in order, within the memory that is spare."""

import cubes
import numpy as np
import psutil
import pytest

from somrpm_cli.scratch import HUGE_PAGE, Scratch
from somrpm_cli.shards import scene, shelves
from somrpm_cli.shards.loading import Extent, join_into_shards
from somrpm_cli.shards.memory import MIB, Budget
from somrpm_cli.som.search.dense import DenseRows
from somrpm_cli.som.search.sparse import SparseRows

BANDS = 20


def joined(blocks, storage, budget, threads=1):
    ends = np.zeros(BANDS), np.ones(BANDS)
    packed = ((storage.of(block), Extent(len(block), *ends, 0, 0)) for block in blocks)
    return join_into_shards(packed, budget, threads)


@pytest.mark.parametrize("storage", [DenseRows, SparseRows])
@pytest.mark.parametrize("spare", [0, 30_000, 10**6])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_uneven_blocks_come_back_whole_and_in_order(monkeypatch, storage, spare, threads, seed):
    monkeypatch.setattr(shelves, "SHARD_BYTES", 20_000)
    monkeypatch.setattr(shelves, "SCRATCH_SHARD_BYTES", 5_000)
    random = np.random.default_rng(seed)
    blocks = [
        random.normal(size=shape).astype(np.float32) * (random.random(shape) < density)
        for count, density in zip(
            random.choice([0, 1, 30, 400], 40), random.choice([0, 0.1, 1], 40), strict=True
        )
        for shape in [(count, BANDS)]
    ]
    with Scratch() as scratch:
        budget = Budget(spare, scratch)
        shards, extent = joined(blocks, storage, budget, threads)
        found = np.vstack([shard.take(np.arange(shard.pixels)) for shard in shards])
    np.testing.assert_array_equal(found, np.vstack(blocks))
    assert extent.count == len(found) and 1 < len(shards) < len(blocks)
    assert 0 <= budget.spare <= spare
    if storage is SparseRows:
        norms = np.concatenate([shard.norms for shard in shards])
        np.testing.assert_allclose(norms, np.linalg.norm(found.astype(float), axis=1))


def test_room_that_stays_empty_goes_back_to_the_budget():
    pixels = np.ones((1000, BANDS), np.float32)
    with Scratch() as scratch:
        budget = Budget(100 * MIB, scratch)
        (shard,), _ = joined([pixels] * 3, DenseRows, budget)
    assert shard.nbytes == 3 * pixels.nbytes
    assert budget.spare == 100 * MIB - shard.nbytes - HUGE_PAGE


def test_blocks_without_pixels_make_no_shard():
    with Scratch() as scratch:
        shards, extent = joined([np.empty((0, BANDS))] * 2, SparseRows, Budget(0, scratch))
    assert (shards, extent.count) == ([], 0)


def test_a_block_that_waits_holds_no_file_open(monkeypatch, run):
    """Hundreds of threads have a thousand blocks in line."""
    waiting, open_files, reserve = [], [], shelves.Shelves.reserve

    def reserve_and_keep(self, part):
        waiting.append(part)
        open_files.append(psutil.Process().num_fds())
        return reserve(self, part)

    monkeypatch.setattr(scene, "BLOCK_VALUES", 1000)
    monkeypatch.setattr(shelves.Shelves, "reserve", reserve_and_keep)
    run(cubes.materials())
    assert len(waiting) == 30 and max(open_files) < open_files[0] + 15
