"""Aligned sequence families: sequence weights, substitution scores and contact prediction.

Rows are one-hot, as `ebm.read` returns them. Sites and categories are indexed from 0.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from scipy.sparse.csgraph import connected_components

from ebm_jax import network
from ebm_jax.base import EnergyModel, UnnormalizedModel
from ebm_jax.data import (
    Data,
    RowView,
    as_rows,
    as_weights,
    concatenate_chunks,
    iter_chunks,
    summarize_rows,
    take_rows,
)
from ebm_jax.errors import InputError
from ebm_jax.inference.checks import validate_network, validate_rows
from ebm_jax.inference.rows import apply_to_rows
from ebm_jax.models.capabilities import require_capability
from ebm_jax.network import Network, gauge
from ebm_jax.network.couplings import Coupling, Dense, Lateral, Sparse
from ebm_jax.network.products import matmul_float32
from ebm_jax.runtime import cpu
from ebm_jax.sampling import mean_field, missing
from ebm_jax.units import Categorical

__all__ = ["Relatives", "coupling_strengths", "relatives", "substitution_scores"]

_MAX_SEQUENCES = 1_000_000
_BLOCK_SIZE = 1024
_MAX_AVERAGED_ROWS = 2000


class Relatives(NamedTuple):
    """The result of `relatives`. Both fields have shape `(sequences,)`.

    Attributes:
        weights: 1 / the number of similar sequences, including the sequence itself.
        clusters: The index of the sequence's connected component in the similarity graph.
    """

    weights: np.ndarray
    clusters: np.ndarray


@partial(cpu.jit, static_argnums=0)
def _compare_blocks(num_letters: int, first: Array, second: Array, min_matches: int) -> Array:
    # One-hot values are exact in bfloat16, and the sums accumulate in float32.
    left, right = (
        jax.nn.one_hot(x, num_letters, dtype=jnp.bfloat16).reshape(len(x), -1)
        for x in (first, second)
    )
    return jnp.inner(left, right, preferred_element_type=jnp.float32) >= min_matches


def _iter_similar_pairs(codes: np.ndarray, min_matches: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield blocks of index pairs i < j whose sequences agree at `min_matches` or more sites."""
    size = min(_BLOCK_SIZE, len(codes))
    num_letters = int(codes.max()) + 1
    padded = np.pad(codes, ((0, -len(codes) % size), (0, 0)), constant_values=-1)
    for top, left in combinations_with_replacement(range(0, len(codes), size), 2):
        blocks = padded[top : top + size], padded[left : left + size]
        indices = np.flatnonzero(np.asarray(_compare_blocks(num_letters, *blocks, min_matches)))
        first = indices // size + top
        second = indices % size + left
        yield first[first < second], second[first < second]


def relatives(data: Data, identity: float = 0.8, *, num_categories: int | None = None) -> Relatives:
    """Weight and cluster sequences by pairwise identity.

    Args:
        data: One-hot rows, of shape `(sequences, sites * num_categories)`. A gap is a category,
            and a missing site matches only other missing sites.
        identity: Two sequences are similar if they agree at this fraction of the sites, or more.
        num_categories: The alphabet size. Rows from `ebm.read` supply it.

    Returns:
        Sample weights for `fit`, and cluster indices for `hold_out`.

    Examples:
        >>> rows = np.eye(2)[[[0, 0], [0, 0], [1, 1]]].reshape(3, 4)
        >>> ebm.sequences.relatives(rows, num_categories=2).weights
        array([0.5, 0.5, 1. ])
    """
    rows = as_rows(data)
    row_count, width = rows.shape
    num_categories = num_categories or getattr(getattr(rows, "units", None), "num_categories", None)
    if num_categories is None or width % num_categories:
        raise InputError("sequence identity requires one-hot rows: num_categories columns per site")
    if not 0 < identity <= 1:
        raise InputError(f"identity must be in (0, 1], got {identity}")
    if row_count > _MAX_SEQUENCES:
        raise InputError(f"data has {row_count} sequences, above the limit of {_MAX_SEQUENCES}")
    num_sites = width // num_categories
    summarize_rows(Categorical.create(num_sites, num_categories), rows, allows_missing=True)

    def decode_chunk(chunk: slice) -> np.ndarray:
        sites = take_rows(rows, chunk).reshape(-1, num_sites, num_categories)
        return np.where(np.isnan(sites[..., 0]), num_categories, sites.argmax(-1)).astype(np.int16)

    codes = concatenate_chunks(map(decode_chunk, iter_chunks(rows)), row_count)
    codes, inverse, copy_counts = np.unique(codes, axis=0, return_inverse=True, return_counts=True)
    count = len(codes)
    similar_counts = copy_counts.astype(float)
    clusters = np.arange(count)
    for first, second in _iter_similar_pairs(codes, math.ceil(identity * num_sites - 1e-9)):
        similar_counts += np.bincount(first, copy_counts[second], count)
        similar_counts += np.bincount(second, copy_counts[first], count)
        if (clusters[first] != clusters[second]).any():
            edges = np.ones(len(first)), (clusters[first], clusters[second])
            graph = scipy.sparse.coo_array(edges, (count, count))
            clusters = connected_components(graph, directed=False)[1][clusters]
    return Relatives(1 / similar_counts[inverse], clusters[inverse])


def _compute_log_scores(model: EnergyModel, x: Array) -> Array:
    return require_capability(model, UnnormalizedModel).compute_log_score(None, x)


def substitution_scores(model: EnergyModel, row: Data) -> np.ndarray:
    """Score every single-site substitution of one sequence.

    Args:
        model: An energy model with categorical visible units.
        row: The one-hot sequence, with `sites * categories` values.

    Returns:
        log p(mutant) − log p(row), of shape `(sites, categories)`. For a DBM it is a difference
        of mean-field bounds.
    """
    if not (isinstance(model, EnergyModel) and isinstance(units := model.visible, Categorical)):
        raise InputError("substitution scores require an undirected model with categorical sites")
    original = take_rows(validate_rows(model, np.reshape(row, (1, -1)))[0], slice(None))
    columns = np.arange(units.width)
    sites = columns // units.num_categories
    mutants = RowView(
        columns[:, None], decode=lambda x: np.where(sites == sites[x], columns == x, original)
    )
    scores = apply_to_rows(_compute_log_scores, model, mutants).astype(np.float64)
    return scores.reshape(units.num_sites, -1) - scores[original[0] == 1][:, None]


def to_zero_sum_gauge(model: Network) -> Network:
    """Apply `zero_sum`, after replacing each user-defined coupling by its dense matrix."""

    def densify(coupling: Coupling) -> Coupling:
        if isinstance(coupling, Dense | Lateral | Sparse):
            return coupling
        return (Lateral if coupling.is_lateral else Dense)(coupling.matrix, coupling.ends)

    return gauge.zero_sum(model.replace(couplings=tuple(map(densify, model.couplings))))


@jax.jit
def _compute_norms(model: Network, rows: Array, weights: Array, column_mask: Array) -> Array:
    """Return the Frobenius norm of the couplings of each pair of sites, over `column_mask`."""
    units = model.visible
    model = to_zero_sum_gauge(model)
    state = mean_field.infer(model, missing.fill(jax.random.key(0), model, rows))
    factors = []
    for coupling in (x for x in model.couplings if 0 in x.ends and not x.is_lateral):
        layer = coupling.source(0)
        hidden = model.layers[layer]
        if hidden.num_sites != hidden.width:
            raise InputError("coupling_strengths requires hidden units with one column per site")
        field = network.field(model, state, layer)
        # The derivative of a unit's mean with respect to its field is its variance.
        variances = jax.grad(lambda f, x=hidden: x.standardize(x.mean(f)).sum())(field)
        matrix = coupling.matrix if coupling.ends[0] == 0 else coupling.matrix.T
        factors.append(matrix * jnp.sqrt(jnp.maximum(matmul_float32(weights, variances), 0)))
    lateral_matrix = None if (lateral := model.lateral(0)) is None else lateral.matrix

    def sum_squares(column: Array) -> Array:
        couplings: Any = sum(matmul_float32(factor, factor[column]) for factor in factors)
        couplings += 0 if lateral_matrix is None else lateral_matrix[column]
        return column_mask[column] * units.per_site(column_mask * jnp.square(couplings))

    column_sums = jax.lax.map(sum_squares, jnp.arange(units.width), batch_size=64)
    return jnp.sqrt(units.per_site(column_sums.T))


def coupling_strengths(
    model: Network,
    data: Data,
    *,
    weights: np.ndarray | None = None,
    gap: int | None = None,
    corrected: bool = True,
) -> np.ndarray:
    """Score the coupling between each pair of sites. In a protein, high scores predict contacts.

    The score is the Frobenius norm of the pair's couplings in the zero-sum gauge. Hidden units
    contribute Σₖ Wᵢₖ Wⱼₖ Var(hₖ | v), the second-order term of log p(v), averaged over `data`.

    Args:
        model: The network.
        data: Rows of shape `(rows, width)`, of which at most 2,000 are used.
        weights: Sample weights, of shape `(rows,)`.
        gap: A category to exclude from the norms. It is 0 for an alignment.
        corrected: Whether to apply the average product correction (Dunn, Wahl and Gloor 2008).

    Returns:
        A symmetric `(sites, sites)` matrix with a zero diagonal.
    """
    validate_network("coupling_strengths", model)
    rows, _ = validate_rows(model, data, allows_missing=True)
    widths = model.visible.site_widths
    if len(widths) < 2:
        raise InputError("coupling_strengths requires at least two visible sites")
    weights = as_weights(weights, rows.shape[0])
    indices = np.random.RandomState(0).permutation(np.flatnonzero(weights))[:_MAX_AVERAGED_ROWS]
    column_mask = np.concatenate([(np.arange(width) != gap) | (width == 1) for width in widths])
    inputs = take_rows(rows, indices), weights[indices] / weights[indices].sum(), column_mask
    strengths = np.array(_compute_norms(model, *inputs), np.float64)
    strengths = (strengths + strengths.T) / 2
    np.fill_diagonal(strengths, 0)
    if corrected and strengths.any():
        means = strengths.sum(0) / (len(strengths) - 1)
        strengths -= np.outer(means, means) / means.mean()
        np.fill_diagonal(strengths, 0)
    return strengths
