"""The host loop over rows with missing values: their scores, means and samples, in blocks."""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ebm_jax import noise
from ebm_jax.data import Data, as_rows, concatenate_chunks, iter_chunks, take_rows
from ebm_jax.errors import InputError, require_count
from ebm_jax.evaluation.posterior import NUM_CHAINS, compute_posterior, count_enumerated_states
from ebm_jax.inference.checks import validate_network, validate_rows
from ebm_jax.network import Network
from ebm_jax.runtime import cpu

DEFAULT_SWEEPS = 100
_MAX_SWEEPS = 6400
_MAX_DRAWS = 1000
_TARGET_ERROR = 0.1  # of a row's score, whose bias is about half the square of that
_BLOCK_ELEMENTS = 2**20
_BLOCK_ROWS_RANGE = 8, 128


@partial(cpu.jit, static_argnums=(0, 1, 2, 3))
def _query_block(
    names: tuple[str, ...],
    num_draws: int,
    num_sweeps: int,
    use_annealing: bool,
    key: Array,
    model: Network,
    x: Array,
    indices: Array | None,
) -> list[Any]:
    row_ids = noise.fingerprint(x) if indices is None else jnp.asarray(indices)
    keys = jax.vmap(partial(jax.random.fold_in, key))(row_ids)
    posterior = compute_posterior(keys, model, x, num_draws, num_sweeps, use_annealing)
    return [jnp.isneginf(posterior.log_score), *(getattr(posterior, name) for name in names)]


def query_posterior(
    names: tuple[str, ...],
    key: Array,
    model: Network,
    rows: Data,
    indices: np.ndarray,
    *,
    num_draws: int = 0,
    num_sweeps: int = DEFAULT_SWEEPS,
) -> list[Any]:
    """Return the fields `names` of the `Posterior` of the rows at `indices`.

    A row's noise depends on its values, or for draws on its index, so that duplicates differ.
    """
    width = sum(units.width for units in model.layers)
    row_cost = (count_enumerated_states(model) or NUM_CHAINS * width) + num_draws * width
    block_size = int(np.clip(_BLOCK_ELEMENTS // row_cost, *_BLOCK_ROWS_RANGE))
    query = partial(_query_block, names, num_draws, num_sweeps)

    def iter_blocks() -> Iterator[list[Any]]:
        for start in range(0, len(indices), block_size):
            block = indices[start : start + block_size]
            padded = np.resize(block, block_size)
            inputs = key, model, take_rows(rows, padded), padded if num_draws else None
            is_unmatched, *results = jax.tree.map(np.array, query(False, *inputs))
            if is_unmatched.any():
                annealed = jax.tree.leaves(query(True, *inputs)[1:])
                for old, new in zip(jax.tree.leaves(results), annealed, strict=True):
                    old[is_unmatched] = np.asarray(new)[is_unmatched]
            yield jax.tree.map(itemgetter(slice(len(block))), results)

    return concatenate_chunks(iter_blocks(), len(indices))


def compute_log_scores(key: Array, model: Network, rows: Data, indices: np.ndarray) -> np.ndarray:
    """Return log p(observed values) + log Z and its error, annealing noisy rows for longer."""
    results = np.empty((2, len(indices)))
    pending = np.arange(len(indices))
    num_sweeps = DEFAULT_SWEEPS
    while len(pending) and num_sweeps <= _MAX_SWEEPS:
        names = "log_score", "standard_error"
        round_key = jax.random.fold_in(key, num_sweeps)
        results[:, pending] = query_posterior(
            names, round_key, model, rows, indices[pending], num_sweeps=num_sweeps
        )
        pending = pending[results[1, pending] > _TARGET_ERROR]
        num_sweeps *= 4
    return results


def are_errors_acceptable(errors: np.ndarray) -> bool:
    return bool(np.square(errors).sum() <= len(errors) * (2 * _TARGET_ERROR) ** 2)


def complete_chunks(
    key: Array,
    model: Network,
    data: Data,
    *,
    num_draws: int | None = None,
    num_sweeps: int = DEFAULT_SWEEPS,
) -> Iterator[np.ndarray]:
    """Like `complete`, with the same arguments, but yield consecutive chunks of the result."""
    validate_network("complete", model)
    require_count("num_sweeps", num_sweeps, minimum=2)
    if num_draws is not None:
        require_count("num_draws", num_draws)
        if num_draws > _MAX_DRAWS:
            raise InputError(f"num_draws is limited to {_MAX_DRAWS} per row, got {num_draws}")
    rows, summary = validate_rows(model, data, allows_missing=True)
    names = ("draws" if num_draws else "means",)
    query = partial(query_posterior, num_draws=num_draws or 0, num_sweeps=num_sweeps)

    def complete_chunk(chunk: slice) -> np.ndarray:
        values = take_rows(rows, chunk, np.result_type(rows.dtype, np.float32))[:, None]
        values = np.repeat(values, num_draws or 1, axis=1)
        if (indices := np.flatnonzero(summary.is_incomplete[chunk])).size:
            (result,) = query(names, key, model, rows, indices + chunk.start)
            imputed = result if num_draws else result[0][:, None]
            values[indices] = np.where(np.isnan(values[indices]), imputed, values[indices])
        return values if num_draws else values[:, 0]

    return map(complete_chunk, iter_chunks(rows, (num_draws or 1) * rows.shape[1]))


def complete(
    key: Array,
    model: Network,
    data: Data,
    *,
    num_draws: int | None = None,
    num_sweeps: int = DEFAULT_SWEEPS,
) -> np.ndarray:
    """Impute missing values by their conditional means, or by samples. Observed values are kept.

    A small model is enumerated. In a larger one, each row gets 16 clamped Gibbs chains. For binary
    and categorical units the means are probabilities; `Schema.values` decodes them.

    Args:
        key: PRNG key.
        model: The network.
        data: `(rows, width)`, with NaN for missing values.
        num_draws: Return this many samples per row, at most 1,000, instead of the mean.
        num_sweeps: The length of the chains. The first half anneals, and the second is averaged.

    Returns:
        An array `(rows, width)`, or `(rows, num_draws, width)`.

    Examples:
        >>> model = ebm.rbm.from_arrays(np.zeros((3, 2)), np.zeros(3), np.zeros(2))
        >>> ebm.complete(jax.random.key(0), model, [[0, np.nan, 1]]).round(3).tolist()
        [[0.0, 0.5, 1.0]]
    """
    rows = as_rows(data)
    chunks = complete_chunks(key, model, rows, num_draws=num_draws, num_sweeps=num_sweeps)
    return concatenate_chunks(chunks, rows.shape[0])
