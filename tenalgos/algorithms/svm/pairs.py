"""One against one: a problem for each pair of classes, solved in batches that share their rows."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from tenalgos.algorithms.svm.sizes import batch_bytes, set_size
from tenalgos.algorithms.svm.solver import Problems, Settings, Solution, solve
from tenalgos.algorithms.svm.training import Training
from tenalgos.core.backend import HostArray
from tenalgos.core.memory import check_result_fits
from tenalgos.core.progress import Progress
from tenalgos.kernels.similarity import pairs_of_classes

_MEMBER_BYTES = 96  # of the solver's state and temporary arrays
_FEW_ROWS = 128  # padding up to so many costs less than another batch


def solve_pairs(
    training: Training,
    rows: HostArray,
    sizes: HostArray,
    costs: HostArray,
    settings: Settings,
    progress: Progress,
) -> Solution:
    """Solve every pair, with its first class as the positive one.

    Args:
        rows: The rows of the input that count, class by class.
        sizes: How many each class has.
        costs: The bound on the coefficient of each of those rows.

    Returns:
        `values` are (rows, classes - 1), against each other class; the rest is for each pair.
    """
    k, starts = len(sizes), np.cumsum(sizes) - sizes
    n_pairs = k * (k - 1) // 2
    check_result_fits(8 * len(rows) * k + 32 * n_pairs, f"A model of {k:,} classes", "merge some")
    whole = Solution(
        np.zeros((len(rows), k - 1)), *(np.empty(n_pairs, kind) for kind in (float, int, bool))
    )
    pairs = pairs_of_classes(k)
    for first, second in _batches(training, sizes):
        in_batch = np.zeros(k, bool)
        in_batch[first] = in_batch[second] = True
        shared = np.flatnonzero(np.repeat(in_batch, sizes))
        numbers = np.empty(len(rows), np.int32)
        gram, numbers[shared] = training.gram(rows[shared])

        a, b = first[:, None], second[:, None]
        seats = np.arange((sizes[a] + sizes[b]).max())
        is_first, is_member = seats < sizes[a], seats < sizes[a] + sizes[b]
        members = (
            np.where(is_member & ~is_first, starts[b] - sizes[a], starts[a]) + seats * is_member
        )
        signs = np.where(is_first, 1.0, -1.0) * is_member
        bounds = signs * np.where(is_member, costs[members], 0)
        problems = Problems(numbers[members], signs, np.minimum(bounds, 0), np.maximum(bounds, 0))
        solution = solve(training.ops, gram, problems, settings, progress)
        del gram  # or two caches would be held at once

        moved = solution.values != 0
        whole.values[members[moved], np.where(is_first, b - 1, a)[moved]] = solution.values[moved]
        for field, found in zip(whole[1:], solution[1:], strict=True):
            field[pairs[first, second - 1]] = found
    return whole


def _batches(training: Training, sizes: HostArray) -> Iterator[tuple[HostArray, HostArray]]:
    """The lower and the higher class of each pair between two groups, or within one."""
    most_rows = np.inf if training.cached_rows is None else training.cached_rows
    for left, right in combinations_with_replacement(_groups(training, sizes), 2):
        a, b = np.repeat(left, len(right)), np.tile(right, len(left))
        if left is right:
            a, b = a[a < b], b[a < b]
        a, b = np.minimum(a, b), np.maximum(a, b)
        if sizes[list({*left, *right})].sum() > most_rows:
            yield from zip(a[:, None], b[:, None], strict=True)  # each needs the cache to itself
        elif len(a):
            yield a, b


def _groups(training: Training, sizes: HostArray) -> list[list[int]]:
    """Classes of like sizes. Two groups' pairs fit in memory, and their rows in the cache."""
    ops, cached_rows = training.ops, training.cached_rows
    fits_whole = cached_rows is None or sizes.sum() <= cached_rows
    most_rows = sizes.sum() if cached_rows is None or fits_whole else cached_rows // 2
    groups: list[list[int]] = [[]]
    for c in np.argsort(sizes, kind="stable").tolist():
        group, size = groups[-1], int(sizes[c])
        n_pairs = (len(group) + 1) ** 2
        pair_bytes = 8 * set_size(ops, n_pairs, 2 * size) ** 2 + 2 * size * _MEMBER_BYTES
        if group and (
            size > max(2 * sizes[group[0]], _FEW_ROWS)
            or sizes[group].sum() + size > most_rows
            or n_pairs * pair_bytes > batch_bytes(ops)
        ):
            groups.append([])
        groups[-1].append(c)
    return groups
