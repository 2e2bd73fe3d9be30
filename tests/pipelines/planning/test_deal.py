from collections import Counter

import numpy as np
import pytest
from hypothesis import given, strategies as st

from shardkit.pipelines.output.publishing.assemble import class_spread
from shardkit.pipelines.planning.deal import deal, shard_count

LABELS = {
    "one giant class": lambda rng, n: np.where(rng.random(n) < 0.95, 0, rng.integers(1, 50, n)),
    "singletons": lambda rng, n: np.arange(n),
    "long tail": lambda rng, n: np.minimum(rng.zipf(1.4, n), 10_000),
    "unlabelled": lambda rng, n: np.full(n, -1),
}
SIZES = {
    "photos": lambda rng, n: rng.lognormal(11, 0.6, n).astype(np.int64) + 1,
    "equal": lambda rng, n: np.full(n, 1000),
    "a few huge": lambda rng, n: np.where(rng.random(n) < 0.03, 10**8, rng.integers(1, 999, n)),
}


@pytest.mark.parametrize("labels", LABELS)
@given(
    records=st.integers(1, 3000),
    shards=st.integers(1, 40),
    sizes=st.sampled_from(sorted(SIZES)),
    seed=st.integers(0, 2**32),
)
def test_shards_are_even_in_records_classes_and_bytes(labels, records, shards, sizes, seed):
    rng = np.random.default_rng(seed)
    labels, sizes = LABELS[labels](rng, records), SIZES[sizes](rng, records)
    hands = deal(labels, sizes, shards=shards, key=seed)

    assert sorted(np.concatenate(hands)) == list(range(records))
    assert max(map(len, hands)) - min(map(len, hands)) <= 1
    classes, members = np.unique(labels, return_inverse=True)
    counts = np.array([np.bincount(members[hand], minlength=len(classes)) for hand in hands])
    spread = (counts.max(axis=0) - counts.min(axis=0)).max()
    assert spread <= 1
    assert class_spread([labels[hand] for hand in hands]) == spread
    totals = np.array([sizes[hand].sum() for hand in hands])
    assert np.abs(totals - totals.mean()).max() <= max(0.01 * totals.mean(), sizes.max())


def test_shards_are_shuffled_across_the_split_and_by_the_seed():
    labels, sizes = np.repeat(np.arange(40), 100), np.full(4000, 10)
    first, second = (deal(labels, sizes, shards=8, key=key) for key in (1, 2))
    for hand in first:
        assert abs(np.corrcoef(hand, np.arange(len(hand)))[0, 1]) < 0.2
        assert np.mean(labels[hand][1:] == labels[hand][:-1]) < 0.08
    assert max(len(set(first[0]) & set(hand)) for hand in second) < 120


@given(records=st.integers(1, 10**7), record_bytes=st.integers(100, 10**7))
def test_shard_counts_suit_eight_cores_and_leave_no_shard_empty(records, record_bytes):
    total = records * record_bytes
    count = shard_count(records=records, total_bytes=total, shard_size_bytes=128_000_000)
    assert 1 <= count <= records
    assert count % 8 == 0 or records < 8
    if 10**10 < total < 10**13:
        assert total / count == pytest.approx(128e6, rel=0.06)


def test_fewer_records_than_shards_go_one_to_a_shard():
    hands = deal(np.array([0, 0, 1]), np.array([5, 900, 7]), shards=8, key=0)
    assert Counter(map(len, hands)) == {1: 3, 0: 5}
