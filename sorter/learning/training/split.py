"""Block splits and undersampling. Consecutive files often show the same fruit, so a random split would leak."""

import numpy as np

from sorter.frame import Array

type Splits = list[tuple[Array, Array]]

SINGLE_FOLD_BLOCK_COUNT = 5
_MAX_GAP = 3


def split_block_folds(labels: Array, fold_count: int) -> Splits:
    """Return (training indices, held-out indices) for each fold. A single fold holds out the last fifth.

    `labels` are in file order. Up to _MAX_GAP files on each side of a block belong to neither set.
    """
    block_count = SINGLE_FOLD_BLOCK_COUNT if fold_count == 1 else fold_count
    splits = []
    for block in range(block_count - fold_count, block_count):
        train_indices, held_out = [], []
        for label in np.unique(labels):
            members = np.flatnonzero(labels == label)
            start, stop = (len(members) * edge // block_count for edge in (block, block + 1))
            gap = min(len(members) // 20, _MAX_GAP)
            train_indices += [members[: max(start - gap, 0)], members[stop + gap :]]
            held_out.append(members[start:stop])
        splits.append((np.concatenate(train_indices), np.concatenate(held_out)))
    return splits


def compute_imbalance_rate(labels: Array) -> float:
    """Return the size of the largest class divided by that of the smallest."""
    counts = np.unique(labels, return_counts=True)[1]
    return float(counts.max() / counts.min())


def undersample_classes(labels: Array, rate: float) -> Array:
    """Return the indices to keep, evenly spaced, so that no class exceeds `rate` times the smallest."""
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    max_count = int(rate * min(map(len, groups)))
    return np.concatenate([group[get_evenly_spaced_indices(len(group), max_count)] for group in groups])


def get_evenly_spaced_indices(length: int, max_count: int) -> Array:
    return np.linspace(0, length - 1, min(max_count, length), dtype=int)
