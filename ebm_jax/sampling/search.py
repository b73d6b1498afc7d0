"""Conditional means and low-energy states of any network, by Gibbs sampling."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network
from ebm_jax.base import State
from ebm_jax.errors import InputError, require_count
from ebm_jax.network import Network
from ebm_jax.sampling import chains, gibbs, missing


def fill_in(
    key: Array,
    model: Network,
    visible: ArrayLike,
    known: ArrayLike,
    *,
    num_sweeps: int = 1000,
    burn_in: int = 100,
) -> Array:
    """Estimate E[v | observed sites] as the time average of a clamped Gibbs chain.

    Args:
        key: PRNG key.
        model: The network.
        visible: `(..., width)`. Unobserved sites may hold anything, including NaN.
        known: A mask `(..., num_sites)`, true where a site is observed.
        num_sweeps: The number of sweeps to average.
        burn_in: The number of initial sweeps to discard.

    Returns:
        `visible` with the unobserved sites replaced by their conditional means.
    """
    network.require_network("fill_in", model)
    start_key, key = jax.random.split(key)
    rows = jnp.asarray(visible, float)
    is_observed = model.visible.per_column(known)
    _, mean = chains.run_chain(
        key,
        partial(gibbs.sweep, clamp=missing.clamp_for(model, known)),
        model,
        missing.start(start_key, model, jnp.where(is_observed, rows, jnp.nan)),
        num_samples=num_sweeps,
        burn_in=burn_in,
        observer=chains.average(lambda state, info: state[0]),
    )
    return jnp.where(is_observed, rows, mean)


def simulated_annealing(
    key: Array, model: Network, temperatures: ArrayLike, *, num_chains: int = 64
) -> tuple[State, Array]:
    """Search for low-energy states, with one Gibbs sweep at each temperature.

    Args:
        key: PRNG key.
        model: The network.
        temperatures: The cooling schedule, `(num_sweeps,)`.
        num_chains: The number of independent searches.

    Returns:
        Each chain's lowest-energy state, with layers `(num_chains, width)`, and its energy.
    """
    network.require_network("simulated_annealing", model)
    require_count("num_chains", num_chains)
    if jnp.ndim(schedule := jnp.asarray(temperatures, float)) != 1 or not len(schedule):
        raise InputError("temperatures must list one temperature for each sweep")
    gibbs.check_temperature(temperatures)
    start_key, key = jax.random.split(key)
    start = network.independent_state(start_key, [x.flat() for x in model.layers], num_chains)

    def step(carry: tuple, inputs: tuple[Array, Array]) -> tuple[tuple, None]:
        state, best_state, best_energy = carry
        state, _ = gibbs.sweep(inputs[0], model, state, temperature=inputs[1])
        energy = network.free_energy(model, state)
        is_better = (energy < best_energy)[:, None]
        best_state = jax.tree.map(partial(jnp.where, is_better), state, best_state)
        return (state, best_state, jnp.minimum(energy, best_energy)), None

    carry = start, start, network.free_energy(model, start)
    return jax.lax.scan(step, carry, (jax.random.split(key, len(schedule)), schedule))[0][1:]
