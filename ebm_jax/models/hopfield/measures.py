"""Corruption of patterns, and measures of how well a memory stores them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ebm_jax.errors import InputError, require_count, require_fraction
from ebm_jax.models.hopfield.coding import validate_coding
from ebm_jax.models.hopfield.dynamics import recall, require_memory
from ebm_jax.models.hopfield.memories import Memory
from ebm_jax.network.products import matmul_float32

_MIN_RECALL_OVERLAP = 0.95
_NOISE_LEVELS = np.arange(1, 21) / 40


def _validate_binary(patterns: Any) -> tuple[Array, int]:
    """Return `patterns` as an array, and the lower of their two values."""
    low = 0 if validate_coding("patterns", patterns) else -1
    return jnp.asarray(patterns, float), low


def flip_values(key: Array, x: Array, fraction: ArrayLike, low: int = -1) -> Array:
    """Swap `low` and 1 in a random `fraction` of each row of `x`, rounded to a number of units."""
    ranks = jnp.broadcast_to(jnp.arange(x.shape[-1]), x.shape)
    ranks = jax.random.permutation(key, ranks, -1, independent=True)
    return jnp.where(ranks < jnp.round(fraction * x.shape[-1]), low + 1 - x, x)


def flip(key: Array, patterns: ArrayLike, share: float) -> Array:
    """Flip the fraction `share` of the units in each of `patterns`, `(..., num_units)`."""
    require_fraction("share", share, allow_one=True)
    values, low = _validate_binary(patterns)
    return flip_values(key, values, share, low)


def occlude(key: Array, patterns: ArrayLike, where: ArrayLike) -> Array:
    """Randomize the units of `patterns`, `(..., num_units)`, at which the mask `where` is true."""
    values, low = _validate_binary(patterns)
    noise = jnp.where(jax.random.bernoulli(key, shape=values.shape), 1, low)
    return jnp.where(jnp.asarray(where, bool), noise, values)


def mix(patterns: ArrayLike) -> Array:
    """Return the majority vote, `(..., num_units)`, of `(..., odd number, num_units)` patterns."""
    values, _ = _validate_binary(patterns)
    if values.ndim < 2 or values.shape[-2] % 2 == 0:
        raise InputError(f"mix requires an odd number of patterns, got shape {values.shape}")
    return jnp.median(values, axis=-2)


def overlaps(model: Memory, states: ArrayLike) -> Array:
    """Return the cosine similarity of `states`, `(..., num_units)`, with each stored pattern.

    The result has shape `(..., num_patterns)`. For two-valued states it is ξ · s / N in spins.
    """
    spins = model.encode(states)
    stored = model.spins.value
    squares = jnp.square(spins).sum(-1, keepdims=True) * jnp.square(stored).sum(-1)
    return matmul_float32(spins, stored.T) / jnp.sqrt(jnp.where(squares > 0, squares, 1))


def is_stable(model: Memory, patterns: Any = None) -> np.ndarray:
    """Return whether each row of `patterns`, by default the stored ones, is a fixed point."""
    require_memory(model)
    return model.is_stable(model.patterns if patterns is None else patterns)


def basin_sizes(key: Array, model: Memory, *, num_trials: int = 10) -> np.ndarray:
    """Return the largest fraction of flipped units that recall corrects, `(num_patterns,)`.

    For each stored pattern, the fraction increases in steps of 0.025 while more than half of the
    `num_trials` recalls reach an overlap of 0.95.
    """
    require_count("num_trials", num_trials)
    spins = jnp.broadcast_to(model.spins.value, (num_trials, *model.spins.value.shape))
    sizes = np.zeros(spins.shape[1])
    is_recalled = np.ones(spins.shape[1], bool)
    for index, fraction in enumerate(_NOISE_LEVELS):
        noise_key, recall_key = jax.random.split(jax.random.fold_in(key, index))
        cues = model.decode(flip_values(noise_key, spins, fraction))
        overlap = np.diagonal(overlaps(model, recall(recall_key, model, cues)[0]), 0, 1, 2)
        is_recalled &= (overlap >= _MIN_RECALL_OVERLAP).mean(0) > 0.5
        if not is_recalled.any():
            break
        sizes[is_recalled] = fraction
    return sizes
