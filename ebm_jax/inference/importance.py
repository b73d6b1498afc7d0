"""A directed model's log-likelihood by importance sampling, in constant memory."""

import math
from collections.abc import Callable
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ebm_jax import noise
from ebm_jax.base import DirectedModel
from ebm_jax.data import Data
from ebm_jax.errors import require_count
from ebm_jax.inference.results import Likelihood, compute_mean_error
from ebm_jax.inference.rows import Binarize, apply_to_rows, average_rows, make_row_keys

DEFAULT_DRAWS = 5000
_BLOCK_DRAWS = 64
_BLOCK_ROWS = 8
_MAX_GAIN = 0.1  # nats from doubling the number of draws


@cache
def _make_weight_sums(num_draws: int) -> Callable[..., tuple[Array, ...]]:
    """Build the per-row function: log Σ weight over each half of the draws, ELBO, fingerprint."""
    block_size = min(num_draws, _BLOCK_DRAWS)

    def sum_row(model: DirectedModel, key: Array, row: Array) -> tuple[Array, Array]:
        def add_block(block: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            log_weights = model.compute_log_weights(jax.random.fold_in(key, block), row, block_size)
            indices = block * block_size + jnp.arange(block_size)
            is_in_half = (indices < num_draws) & (indices % 2 == jnp.arange(2)[:, None])
            halves = jax.nn.logsumexp(jnp.where(is_in_half, log_weights, -jnp.inf), axis=1)
            mean = jnp.where(indices < num_draws, log_weights, 0).sum() / num_draws
            return jnp.logaddexp(totals[0], halves), totals[1] + mean

        totals = jnp.full(2, -jnp.inf, float), jnp.zeros(())
        return jax.lax.fori_loop(0, -(-num_draws // block_size), add_block, totals)

    def sum_rows(model: DirectedModel, x: Array, key: Array) -> tuple[Array, ...]:
        pairs = make_row_keys(key, x), x
        sums = jax.lax.map(lambda pair: sum_row(model, *pair), pairs, batch_size=_BLOCK_ROWS)
        return *sums, noise.fingerprint(x)

    return sum_rows


def estimate_log_likelihood(
    key: Array,
    model: DirectedModel,
    rows: Data,
    weights: np.ndarray,
    binarized: Binarize | None,
    num_draws: int,
) -> Likelihood:
    """The estimate is biased low. It has converged if half the draws give nearly the same value."""
    require_count("num_draws", num_draws, minimum=2)
    sums, elbo, fingerprints = apply_to_rows(_make_weight_sums(int(num_draws)), model, rows, key)
    sums = sums.astype(np.float64)
    scores = np.logaddexp(*sums.T) - math.log(num_draws)
    halves = sums - np.log([-(-num_draws // 2), num_draws // 2])
    return Likelihood(
        average_rows(scores, weights),
        compute_mean_error(np.ptp(halves, axis=1) / 2, fingerprints, weights),
        log_partition=0.0,
        method="importance",
        converged=average_rows(scores - halves.mean(1), weights) <= _MAX_GAIN,
        is_bound=False,
        binarized=binarized,
        per_row=scores,
        num_draws=int(num_draws),
        elbo=average_rows(elbo, weights),
    )
