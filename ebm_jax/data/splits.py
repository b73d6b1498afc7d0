"""Random splits into training and validation sets."""

from typing import Any, NamedTuple

import jax
import numpy as np

from ebm_jax import noise
from ebm_jax.data.arrays import Data, RowView
from ebm_jax.data.validation import as_rows, as_weights, check_length
from ebm_jax.errors import InputError, require_fraction


class Cases(NamedTuple):
    """A data set.

    Attributes:
        rows: The examples, `(num_rows, width)`.
        weights: The sample weights, `(num_rows,)`, or None.
        labels: One label or target per row, or None.
    """

    rows: Data
    weights: Any = None
    labels: Any = None


def _select_groups(generator: np.random.Generator, groups: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of about `count` rows that form complete groups, never all groups."""
    _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    sorted_sizes = np.sort(sizes)
    # The smallest size limit at which the eligible groups have `count` rows in total.
    size_limit = int(sorted_sizes[np.searchsorted(sorted_sizes.cumsum(), count)])
    order = generator.permutation(np.flatnonzero(sizes <= max(count // 2, size_limit)))
    selected = order[: np.searchsorted(sizes[order].cumsum(), count) + 1]
    return np.flatnonzero(np.isin(group_indices, selected[: len(sizes) - 1]))


def hold_out(
    key: jax.Array, cases: Cases, fraction: float | None, groups: Any = None
) -> tuple[Cases, Cases | None]:
    """Split a data set at random into training and validation sets, without copying rows.

    Args:
        key: The PRNG key.
        cases: The data set. Rows of zero weight stay in the training set.
        fraction: The fraction of rows to hold out, in [0, 1). None holds out 10%, at most 1,000
            rows, and nothing from fewer than 50 rows.
        groups: One group ID per row. Rows of one group stay in the same set.

    Returns:
        The training set, and the validation set or None if it would be empty.

    Examples:
        >>> train, validation = ebm.hold_out(jax.random.key(0), ebm.Cases(np.eye(10)), 0.2)
        >>> train.rows.shape, validation.rows.shape
        ((8, 10), (2, 10))
    """
    rows = as_rows(cases.rows)
    weights = as_weights(cases.weights, rows.shape[0])
    labels = cases.labels
    if labels is not None:
        check_length(labels, rows.shape[0])
    candidates = np.flatnonzero(weights)
    if fraction is None:
        count = min(len(candidates) // 10, 1000) if len(candidates) >= 50 else 0
    else:
        require_fraction("the validation fraction", fraction)
        count = max(1, round(fraction * len(candidates))) if fraction else 0
    if count == 0:
        return cases, None
    if count == len(candidates):
        raise InputError(f"holding out {fraction} of {count} rows leaves none to train on")
    generator = noise.host_generator(key)
    if groups is None:
        held_out = np.sort(generator.choice(candidates, count, replace=False))
    else:
        check_length(groups, rows.shape[0], "groups")
        held_out = candidates[_select_groups(generator, np.asarray(groups)[candidates], count)]
        if not len(held_out):
            raise InputError("all rows are in one group, so none can be held out; use validation=0")
    if labels is not None and not isinstance(labels, np.ndarray):
        labels = np.asarray(labels, object)  # preserves None and NaN

    def select_cases(index: np.ndarray) -> Cases:
        selected_labels = None if labels is None else labels[index]
        return Cases(RowView(rows, index), weights[index], selected_labels)

    return select_cases(np.delete(np.arange(rows.shape[0]), held_out)), select_cases(held_out)
