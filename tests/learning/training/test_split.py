import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sorter.learning.training.split import compute_imbalance_rate, split_block_folds, undersample_classes

COUNTS = st.lists(st.integers(6, 200), min_size=2, max_size=4)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(COUNTS, st.integers(2, 6))
def test_each_sample_is_held_out_once_in_a_block_with_a_gap(counts, fold_count):
    labels = np.repeat(np.arange(len(counts)), counts)
    splits = split_block_folds(labels, fold_count)
    assert sorted(np.concatenate([held_out for _, held_out in splits])) == list(range(len(labels)))
    for train_indices, held_out in splits:
        for label, count in enumerate(counts):
            block, train_block = held_out[labels[held_out] == label], train_indices[labels[train_indices] == label]
            assert np.ptp(block) == len(block) - 1
            assert np.abs(block[:, None] - train_block).min() > (3 if count >= 60 else 0)


def test_single_fold_holds_out_the_last_fifth():
    ((train_indices, held_out),) = split_block_folds(np.repeat([0, 1], 5), 1)
    assert (train_indices.tolist(), held_out.tolist()) == ([0, 1, 2, 3, 5, 6, 7, 8], [4, 9])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(COUNTS, st.floats(1, 5))
def test_undersampling_meets_the_rate_and_keeps_the_maximum_count(counts, rate):
    labels = np.repeat(np.arange(len(counts)), counts)
    train_indices = np.unique(undersample_classes(labels, rate))
    assert compute_imbalance_rate(labels[train_indices]) <= rate + 1e-9
    assert np.bincount(labels[train_indices]).tolist() == [min(count, int(rate * min(counts))) for count in counts]
