"""The posterior of rows with missing values: marginal probability, means and samples.

Each result is a weighted sum over states: all of them if they can be enumerated, and otherwise AIS
chains with the observed sites clamped.
"""

from collections.abc import Container
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ebm_jax import network
from ebm_jax.base import KernelState, State
from ebm_jax.evaluation import exact
from ebm_jax.evaluation.annealing import anneal, resample_systematic
from ebm_jax.network import Network
from ebm_jax.network.products import matmul_float32
from ebm_jax.sampling import chains, gibbs, missing
from ebm_jax.sampling.paths import Path

NUM_CHAINS = 16
_MAX_ELEMENTS = 2**23


class Posterior(NamedTuple):
    """Per-row results, conditional on the observed values."""

    log_score: Array  # log p(observed values) + log Z
    standard_error: Array  # of `log_score`
    means: State  # of every layer
    draws: Array  # (rows, draws, columns), with the observed values unchanged


def count_enumerated_states(model: Network) -> int | None:
    """Return the number of states that an exact posterior sums over, or None if too many."""
    if (layers := exact.find_enumerable_layers(model)) is None:
        return None
    count = exact.count_states(model, layers)
    return int(count) if count * sum(x.width for x in model.layers) <= _MAX_ELEMENTS else None


def _compute_means(model: Network, state: State, layers: Container[int]) -> State:
    """Rao-Blackwellize: replace `layers` by their conditional means."""
    return tuple(
        model.layers[i].mean(network.field(model, state, i)) if i in layers else x
        for i, x in enumerate(state)
    )


def _fill_missing(rows: Array, values: Array) -> Array:
    return jnp.where(jnp.isnan(rows), values, rows)


def _enumerate_posterior(keys: Array, model: Network, rows: Array, num_draws: int) -> Posterior:
    units = model.visible
    chunks = jnp.arange(exact.count_chunks(model))
    state, log_scores = jax.tree.map(
        jnp.concatenate, jax.lax.map(partial(exact.enumerate_chunk, model), chunks)
    )
    is_observed = missing.known_sites(units, rows)
    has_value = ~jnp.isnan(rows)
    x = _fill_missing(rows, units.mode(jnp.zeros(units.width)))
    z = jnp.where(has_value, units.standardize(x), 0)
    if state[0] is None:
        field = network.field(model, state, 0)
        unary_energy = jnp.where(is_observed, units.energy(x), 0).sum(-1, keepdims=True)
        log_normalizer = matmul_float32(is_observed * 1.0, units.log_partition(field).T)
        log_scores += matmul_float32(z, field.T) - log_normalizer - unary_energy
    else:
        values = units.standardize(state[0]).T
        distance = jnp.square(z).sum(-1, keepdims=True) - 2 * matmul_float32(z, values)
        distance += matmul_float32(has_value * 1.0, values**2)
        log_scores = jnp.where(distance < 1e-6, log_scores, -jnp.inf)

    def draw(key: Array, log_scores: Array) -> Array:
        state_key, key = jax.random.split(key)
        probabilities = jax.nn.softmax(log_scores)
        indices = jax.random.choice(state_key, len(log_scores), (num_draws,), p=probabilities)
        return units.sample(key, field[indices]) if state[0] is None else state[0][indices]

    means = _compute_means(model, state, [i for i, x in enumerate(state) if x is None])
    visible, *hidden = jax.tree.map(partial(matmul_float32, jax.nn.softmax(log_scores)), means)
    return Posterior(
        jax.nn.logsumexp(log_scores, axis=-1),
        jnp.zeros(len(rows)),
        (_fill_missing(rows, visible), *hidden),
        _fill_missing(rows[:, None], jax.vmap(draw)(keys, log_scores)),
    )


def _anneal_posterior(
    key: Array, row: Array, model: Network, num_draws: int, num_sweeps: int
) -> Posterior:
    """For one row, spend half of the sweeps annealing and half averaging."""
    start_key, anneal_key, resample_key, order_key, key = jax.random.split(key, 5)
    path = Path(model.layers, model)
    units = model.visible
    num_chains = max(NUM_CHAINS, num_draws)
    is_observed = missing.known_sites(units, row)
    base: Any = path.sample_base(start_key, num_chains)
    start = _fill_missing(row, base[0]), *base[1:]
    surprisals = units.energy(start[0][0]) + units.log_partition(jnp.zeros(units.width))
    log_base = path.compute_base_log_partition() - jnp.where(is_observed, surprisals, 0).sum(-1)
    kernel = gibbs.BlockGibbs(missing.clamp_for(model, is_observed))
    betas = jnp.linspace(0, 1, num_sweeps // 2 + 1)
    end, log_weights = anneal(anneal_key, kernel, path.get_model, KernelState(start), betas)
    weights = jax.nn.softmax(log_weights)
    indices = resample_systematic(jax.random.uniform(resample_key), weights, num_chains)
    state = jax.tree.map(lambda x: x[jax.random.permutation(order_key, indices)], end.position)

    def step(key: Array, model: Network, state: State) -> tuple[State, State]:
        sweep_key, key = jax.random.split(key)
        state, _ = gibbs.sweep(sweep_key, model, state, clamp=kernel.clamp)
        full_state = tuple(
            gibbs.update_layer(jax.random.fold_in(key, i), model, state, i) if x is None else x
            for i, x in enumerate(state)
        )
        means = _compute_means(model, full_state, range(len(state)))
        return state, jax.tree.map(lambda x: x.mean(0), means)

    observer = chains.average(lambda state, means: means)
    state, (visible, *hidden) = chains.run_chain(
        key, step, model, state, num_samples=num_sweeps // 2, observer=observer
    )
    return Posterior(
        log_base + jax.nn.logsumexp(log_weights) - jnp.log(num_chains),
        jnp.sqrt(jnp.maximum(num_chains * jnp.square(weights).sum() - 1, 0) / (num_chains - 1)),
        (_fill_missing(row, visible), *hidden),
        state[0][:num_draws],
    )


def compute_posterior(
    keys: Array, model: Network, rows: Array, num_draws: int, num_sweeps: int, use_annealing: bool
) -> Posterior:
    """Compute each row's posterior from its own key, so that it is independent of other rows.

    If the visible layer is enumerated, a row with values in (0, 1) matches no state and gets a log
    score of −∞. Such a row needs `use_annealing`.
    """
    if count_enumerated_states(model) is not None and not use_annealing:
        return _enumerate_posterior(keys, model, rows, num_draws)
    anneal_row = partial(_anneal_posterior, model=model, num_draws=num_draws, num_sweeps=num_sweeps)
    return jax.vmap(anneal_row)(keys, rows)
