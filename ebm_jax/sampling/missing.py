"""Pure functions for rows with missing values. A missing site has NaN in all its columns."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network
from ebm_jax.base import State
from ebm_jax.network import Network
from ebm_jax.sampling import gibbs, mean_field
from ebm_jax.units import Units

DEFAULT_SWEEPS = 10


def known_sites(units: Units, rows: ArrayLike) -> Array:
    """Return the mask `(..., num_sites)` of the sites observed in `rows`, `(..., width)`."""
    return units.per_site(jnp.isnan(jnp.asarray(rows))) == 0


def clamp_for(model: Network, known: ArrayLike) -> tuple[ArrayLike | None, ...]:
    """Return the `clamp` for `gibbs.sweep` that fixes the visible sites in the mask `known`."""
    return (known, *[None] * (len(model.layers) - 1))


def start(key: Array, model: Network, rows: Array) -> State:
    """Return an initial chain state for `rows`, with missing values drawn from the biases alone."""
    guesses = model.visible.sample(key, jnp.zeros(rows.shape))
    visible = jnp.where(jnp.isnan(rows), guesses, rows)
    return network.marginal(model, mean_field.infer(model, visible))


def fill(
    key: Array, model: Network, rows: ArrayLike, num_sweeps: int | Array = DEFAULT_SWEEPS
) -> Array:
    """Sample the missing values given the observed ones, with a clamped Gibbs chain.

    The expected likelihood gradient at the filled rows is that of the observed values alone.

    Args:
        key: PRNG key.
        model: The network.
        rows: `(..., width)`, with NaN where a value is missing.
        num_sweeps: The length of the chain. It may be traced.

    Returns:
        `rows` with every NaN replaced by a sample.
    """
    network.require_network("fill", model)
    start_key, key = jax.random.split(key)
    rows = jnp.asarray(rows, float)
    clamp = clamp_for(model, known_sites(model.visible, rows))
    state = gibbs.run(key, model, start(start_key, model, rows), num_sweeps, clamp=clamp)
    return jnp.asarray(state[0])
