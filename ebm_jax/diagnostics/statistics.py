"""Statistics that compare samples with data."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ebm_jax.data import (
    Data,
    as_rows,
    as_weights,
    compute_moments,
    concatenate_chunks,
    iter_chunks,
    take_rows,
)
from ebm_jax.errors import InputError
from ebm_jax.noise import to_canonical_words

__all__ = ["Adversarial", "adversarial_accuracy", "copies", "one_point", "pearson", "two_point"]

_MAX_PAIRED_COLUMNS = 16_384
_TIE_TOLERANCE = 1e-9


class Adversarial(NamedTuple):
    """For each set, the fraction of its rows whose nearest neighbour is in the same set.

    0.5 is ideal. Near 0 the samples copy the data, and near 1 they are far from it.
    """

    data: float
    samples: float


def one_point(data: Data, weights: Any = None) -> np.ndarray:
    """Compute the mean of each column, which is a frequency for binary and one-hot data.

    Args:
        data: Rows of shape `(rows, width)`. Missing values are ignored.
        weights: Sample weights, of shape `(rows,)`.

    Returns:
        The means, of shape `(width,)`.
    """
    return compute_moments(as_rows(data), weights).mean


def two_point(data: Data, weights: Any = None, *, site_widths: Any = None) -> np.ndarray:
    """Compute the connected correlations ⟨xᵢ xⱼ⟩ − ⟨xᵢ⟩⟨xⱼ⟩ of the column pairs i < j.

    Args:
        data: Rows of shape `(rows, width)`. Missing values are ignored pair by pair.
        weights: Sample weights, of shape `(rows,)`.
        site_widths: The number of columns of each site. Pairs within a site are then excluded.

    Returns:
        The covariances, of shape `(pairs,)`, in row-major order.

    Examples:
        >>> ebm.statistics.two_point([[0, 0, 1], [1, 1, 0]])
        array([ 0.25, -0.25, -0.25])
    """
    rows = as_rows(data)
    if (width := rows.shape[1]) > _MAX_PAIRED_COLUMNS:
        raise InputError(f"data has {width} columns, above the limit of {_MAX_PAIRED_COLUMNS}")
    mean = one_point(rows, weights)
    row_weights = as_weights(weights, rows.shape[0])
    products: Any = 0.0
    totals: Any = 0.0
    for chunk in iter_chunks(rows):
        deviations = take_rows(rows, chunk, np.float64) - mean
        is_known = ~np.isnan(deviations)
        deviations = np.nan_to_num(deviations)
        weights = row_weights[chunk]
        products += (deviations.T * weights) @ deviations
        totals += weights.sum() if is_known.all() else (is_known.T * weights) @ is_known
    widths = np.ones(width, int) if site_widths is None else site_widths
    sites = np.repeat(np.arange(len(widths)), widths)
    return (products / np.maximum(totals, 1e-12))[sites[:, None] < sites]


def pearson(first: ArrayLike, second: ArrayLike) -> float:
    """Compute Pearson's correlation coefficient.

    Args:
        first: An array, which is flattened.
        second: An array of the same size.

    Returns:
        r, or NaN if either array is constant or empty.
    """
    a, b = (x - x.mean() if x.size else x for x in (np.ravel(first), np.ravel(second)))
    scale = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / scale) if scale else np.nan


def _compute_same_set_fraction(rows: np.ndarray, other_rows: np.ndarray) -> float:
    from sklearn.neighbors import NearestNeighbors

    def compute_distances(targets: np.ndarray, queries: np.ndarray | None) -> np.ndarray:
        search = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(targets)
        # Recomputed, because the distances of the search are too imprecise to detect a tie.
        return np.square(rows - targets[search.kneighbors(queries)[1][:, 0]]).sum(1)

    within = compute_distances(rows, None)
    across = compute_distances(other_rows, rows)
    is_tie = np.isclose(within, across, _TIE_TOLERANCE, 0)
    return float(np.where(is_tie, 0.5, within < across).mean())


def adversarial_accuracy(data: Data, samples: Data) -> Adversarial:
    """Compute the nearest-neighbour adversarial accuracy (Yale et al. 2019).

    The distance is Euclidean, and a tie between the two sets counts as one half.

    Args:
        data: Rows of shape `(rows, width)`, with no missing values.
        samples: Rows of the same shape.

    Returns:
        The accuracy on each of the two sets.
    """
    first, second = (take_rows(as_rows(x), slice(None), np.float64) for x in (data, samples))
    is_finite = np.isfinite(first).all() and np.isfinite(second).all()
    if first.shape != second.shape or len(first) < 2 or not is_finite:
        raise InputError(
            "data and samples must be finite and have the same shape, with at least 2 rows, "
            f"got shapes {first.shape} and {second.shape}"
        )
    return Adversarial(*map(_compute_same_set_fraction, (first, second), (second, first)))


def hash_rows(data: Data) -> np.ndarray:
    """Return a 64-bit hash of each row. Run directories store these, so they must not change."""
    rows = as_rows(data)
    factors = np.random.RandomState(0).randint(0, 2**63, rows.shape[1], np.uint64) * 2 + 1

    def hash_chunk(chunk: slice) -> np.ndarray:
        words = to_canonical_words(take_rows(rows, chunk, np.float32))
        return (words ^ (words >> 16)) @ factors

    return concatenate_chunks(map(hash_chunk, iter_chunks(rows)), rows.shape[0])


def copies(data: Data, trained_on: Data) -> np.ndarray:
    """Find the rows that also occur in the training data, by comparing 64-bit hashes.

    Args:
        data: Rows of shape `(rows, width)`.
        trained_on: The training rows, or the `uint64` hashes that a run directory stores for them.

    Returns:
        A boolean array of shape `(rows,)`.
    """
    are_hashes = getattr(trained_on, "ndim", 2) == 1 and trained_on.dtype == np.uint64
    return np.isin(hash_rows(data), trained_on if are_hashes else hash_rows(trained_on))


def subsample_rows(data: Data, weights: Any, count: int) -> np.ndarray:
    """Draw up to `count` rows by weight, without replacement and with a fixed seed."""
    rows = as_rows(data)
    weights = as_weights(weights, rows.shape[0])
    # A larger sample without replacement would over-represent the rows of low weight.
    count = min(count, round(weights.sum() / weights.max()))
    indices = np.random.RandomState(0).choice(len(weights), count, False, weights / weights.sum())
    return take_rows(rows, indices)
