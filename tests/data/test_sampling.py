"""How rows are drawn for folds, held-out splits and subsets."""

from collections import Counter

import pytest

from lightning_swem.data import sampling
from lightning_swem.data.splits import Split

SORTED = Split("rows", list(map(str, range(103))), ["a"] * 80 + ["b"] * 21 + ["c"] * 2, list(map(str, range(103))))


GROUPED = Split("rows", SORTED.texts, SORTED.labels, groups=[str(row % 26) for row in range(103)])


def test_folds_test_each_row_once_and_keep_the_classes_shares():
    parts = list(sampling.folds(SORTED, 10, 0))
    assert sorted(text for _, test in parts for text in test.texts) == sorted(SORTED.texts)
    for train, test in parts:
        assert sorted(train.texts + test.texts) == sorted(SORTED.texts)
        assert (test.pairs, test.labels.count("a")) == (test.texts, 8)


def test_a_group_is_never_divided():
    for kept, held in (sampling.hold_out(GROUPED, 0.2, 0), *sampling.folds(GROUPED, 5, 0)):
        assert len(set(held.groups)) in (5, 6, 7)
        assert not set(kept.groups) & set(held.groups)


@pytest.mark.parametrize("seed", range(5))
def test_rare_answered_groups_reach_every_split(seed):
    rows = Split("rows", SORTED.texts, ["yes"] * 3 + ["no"] * 100, groups=GROUPED.groups)
    for parts in (sampling.hold_out(rows, 0.1, seed), *sampling.folds(rows, 3, seed)):
        assert [part.labels.count("yes") for part in parts] == [2, 1]


def test_subsets_are_nested_and_hold_every_class():
    tiny, half, whole = (sampling.subset(SORTED, rows, seed=3) for rows in (1, 52, 1000))
    assert tiny.labels == ["a", "b", "c"]
    assert Counter(half.labels) == {"a": 40, "b": 11, "c": 1}
    assert set(tiny.texts) < set(half.texts)
    assert whole == SORTED
