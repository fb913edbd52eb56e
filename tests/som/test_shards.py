"""Blocks of any size are joined into shards in order, within the memory that is spare."""

import weakref

import numpy as np
import psutil
import pytest

from somrpm._runtime.scratch import HUGE_PAGE
from somrpm._runtime.threads import map_in_order, use_threads
from somrpm.engine.memory import MIB, Budget
from somrpm.engine.shards import ShardBuilder
from somrpm.som.search.dense import DenseRows
from somrpm.som.search.sparse import SparseRows

BANDS = 20


def joined(blocks, storage, budget, threads=1, arrival=None):
    """A cluster's worker has only some of the blocks, so the numbers have gaps."""
    builder = ShardBuilder(budget, range(0, 3 * len(blocks), 3))
    arrival = range(len(blocks)) if arrival is None else arrival
    with use_threads(threads):
        list(map_in_order(lambda i: builder.put(3 * i, storage.of(blocks[i])), arrival))
        return builder.shards()


@pytest.mark.parametrize("storage", [DenseRows, SparseRows])
@pytest.mark.parametrize("spare", [0, 30_000, 10**6])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("seed", "shuffled"), [(0, False), (1, False), (2, True), (3, True)])
def test_uneven_blocks_come_back_whole_and_in_order(
    monkeypatch, storage, spare, threads, seed, shuffled
):
    monkeypatch.setattr("somrpm.engine.shards.SHARD_BYTES", 20_000)
    monkeypatch.setattr("somrpm.engine.shards.SCRATCH_SHARD_BYTES", 5_000)
    random = np.random.default_rng(seed)
    blocks = [
        random.normal(size=shape).astype(np.float32) * (random.random(shape) < density)
        for count, density in zip(
            random.choice([0, 1, 30, 400], 40), random.choice([0, 0.1, 1], 40), strict=True
        )
        for shape in [(count, BANDS)]
    ]
    budget = Budget(spare)
    shards = joined(blocks, storage, budget, threads, random.permutation(40) if shuffled else None)
    found = np.vstack([shard.take(np.arange(shard.pixels)) for shard in shards])
    np.testing.assert_array_equal(found, np.vstack(blocks))
    assert 1 < len(shards) < len(blocks)
    assert 0 <= budget.spare <= spare
    if storage is SparseRows:
        norms = np.concatenate([shard.norms for shard in shards])
        np.testing.assert_allclose(norms, np.linalg.norm(found.astype(float), axis=1))


def test_memory_that_stays_empty_goes_back_to_the_budget():
    pixels = np.ones((1000, BANDS), np.float32)
    budget = Budget(100 * MIB)
    (shard,) = joined([pixels] * 3, DenseRows, budget)
    assert shard.nbytes == 3 * pixels.nbytes
    assert budget.spare == 100 * MIB - shard.nbytes - HUGE_PAGE


def test_blocks_without_pixels_make_no_shard():
    shards = joined([np.empty((0, BANDS))] * 2, SparseRows, Budget(0))
    assert shards == []


def test_a_block_that_waits_holds_no_file_open(tmp_path):
    """Hundreds of threads have a thousand blocks in line."""
    pixels = np.arange(30 * BANDS, dtype=np.float32).reshape(30, 1, BANDS)
    np.save(tmp_path / "pixels.npy", pixels)
    builder, before = (
        ShardBuilder(Budget(99 * MIB), range(30)),
        psutil.Process().num_fds(),
    )
    for number in reversed(range(30)):
        builder.put(number, DenseRows(np.load(tmp_path / "pixels.npy", "r")[number]))
        assert psutil.Process().num_fds() <= before + 1
    (shard,) = builder.shards()
    assert psutil.Process().num_fds() == before
    np.testing.assert_array_equal(shard.values, pixels[:, 0])


def test_blocks_do_not_pile_up_when_nearly_all_come_early():
    alive = []
    builder = ShardBuilder(Budget(99 * MIB), range(80))
    for number in np.arange(80).reshape(-1, 8)[:, ::-1].flat:
        pixels = np.ones((5, BANDS), np.float32)
        alive.append(weakref.ref(pixels))
        builder.put(number, DenseRows(pixels))
        assert sum(block() is not None for block in alive) <= 8
