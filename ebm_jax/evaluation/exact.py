"""Exact sums over the states of some layers, with the others marginalized in closed form."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ebm_jax import network
from ebm_jax.base import State
from ebm_jax.errors import InputError
from ebm_jax.network import Network
from ebm_jax.units import Units

MAX_STATES = 2**25
_CHUNK_ELEMENTS = 2**19


def count_states(model: Network, layers: Sequence[int]) -> float:
    return math.prod(model.layers[index].num_states for index in layers)


def find_enumerable_layers(model: object) -> tuple[int, ...] | None:
    """Return the layers with the fewest joint states that touch every coupling, if few enough."""
    if not isinstance(model, Network):
        return None
    indices = range(len(model.layers))
    candidates = [
        layers
        for layers in (tuple(indices[::2]), tuple(indices[1::2]), *zip(indices), tuple(indices))
        if layers
        and count_states(model, layers) <= MAX_STATES
        and all(set(layers) & set(coupling.ends) for coupling in model.couplings)
    ]
    return min(candidates, key=lambda layers: count_states(model, layers), default=None)


def _plan_enumeration(model: Network) -> tuple[tuple[int, ...], int, int]:
    """Return the layers to enumerate, their number of states, and the chunk size."""
    layers = find_enumerable_layers(model)
    if layers is None:
        raise InputError(
            "exact results are limited to a Network with 2**25 states (25 binary units) in the "
            "layers that cannot be marginalized: an RBM's smaller layer, or all laterally coupled"
        )
    count = int(count_states(model, layers))
    total_width = sum(x.width for x in model.layers)
    return layers, count, min(count, max(1, _CHUNK_ELEMENTS // total_width))


def count_chunks(model: Network) -> int:
    _, count, chunk_size = _plan_enumeration(model)
    return -(-count // chunk_size)


def decode_state(units: Units, indices: Array) -> Array:
    """Return the states with these mixed-radix indices, in which the last site varies fastest."""
    strides = int(units.num_states) // np.cumprod(units.site_sizes)
    return units.from_indices(indices[..., None] // strides % units.site_sizes)


def decode_layers(model: Network, layers: Sequence[int], indices: Array) -> State:
    """Like `decode_state`, for the joint states of `layers`. The other layers are None."""
    stride = int(count_states(model, layers))
    state: list[Array | None] = [None] * len(model.layers)
    for layer in layers:
        stride //= int(model.layers[layer].num_states)
        state[layer] = decode_state(model.layers[layer], indices // stride)
    return tuple(state)


def enumerate_chunk(model: Network, chunk: Array | int) -> tuple[State, Array]:
    """Return one chunk of the enumerated states, and their unnormalized log probabilities."""
    layers, count, chunk_size = _plan_enumeration(model)
    indices = chunk * chunk_size + jnp.arange(chunk_size)
    state = decode_layers(model, layers, indices)
    return state, jnp.where(indices < count, -network.free_energy(model, state), -jnp.inf)


def compute_chunk_log_masses(model: Network) -> Array:
    """Return the log of each chunk's contribution to Z."""

    def compute_log_mass(chunk: Array | int) -> Array:
        return jax.nn.logsumexp(enumerate_chunk(model, chunk)[1])

    if count_chunks(model) == 1:
        return compute_log_mass(0)[None]
    # Rematerialization bounds the memory of the gradient too.
    return jax.lax.map(jax.checkpoint(compute_log_mass), jnp.arange(count_chunks(model)))


def log_partition(model: Network) -> Array:
    """Compute log Z by enumeration, differentiably and in bounded memory.

    Args:
        model: A network with at most 2²⁵ states in the layers that cannot be marginalized.

    Returns:
        A scalar.
    """
    return jax.nn.logsumexp(compute_chunk_log_masses(model))
