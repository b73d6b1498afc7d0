"""The random numbers behind every draw of a unit.

On a CPU, JAX's default generator costs as much as the matrix products of a Gibbs sweep. Each draw
therefore takes only 64 bits from the caller's key, and expands them with a keyed integer hash of
the element index.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ebm_jax.errors import InputError, is_static_zero

_RESOLUTION = 2.0**-24  # every multiple of it below 1 is exact in float32


def _hash_word(word: Array) -> Array:
    """A bijection of 32-bit words in which each input bit flips each output bit half the time."""
    word = (word ^ (word >> 16)) * np.uint32(0x21F0AAAD)
    word = (word ^ (word >> 15)) * np.uint32(0x735A2D97)
    return word ^ (word >> 15)


def uniform(key: Array, shape: Sequence[int]) -> Array:
    """Draw uniform numbers.

    Args:
        key: PRNG key.
        shape: The shape of the result, with fewer than 2³² elements.

    Returns:
        Float32 multiples of 2⁻²⁴ in [0, 1).
    """
    if math.prod(shape) >= 2**32:
        raise InputError(f"one draw is limited to 2**32 numbers, got shape {shape}")
    offset, mask = jax.random.bits(key, (2,), jnp.uint32)
    # Separate row and column indices keep XLA from storing every element's index across a loop.
    *leading, width = shape or (1,)
    rows = jax.lax.iota(jnp.uint32, math.prod(leading)).reshape(*leading, 1)
    index = (rows * np.uint32(width) + offset) + jax.lax.iota(jnp.uint32, width)
    bits = _hash_word(_hash_word(index) ^ mask).reshape(shape)
    return (bits >> 8).astype(jnp.int32).astype(jnp.float32) * _RESOLUTION


def normal(key: Array, shape: Sequence[int]) -> Array:
    """Draw standard normal numbers, truncated at 5.4 standard deviations.

    Args:
        key: PRNG key.
        shape: The shape of the float32 result.
    """
    symmetric = 2 * uniform(key, shape) - 1 + _RESOLUTION
    return math.sqrt(2) * jax.lax.erf_inv(symmetric)


def dropout(key: Array, x: Array, share: ArrayLike) -> Array:
    """Apply inverted dropout.

    Args:
        key: PRNG key.
        x: An array of any shape.
        share: The probability of zeroing each element.

    Returns:
        An array with the shape and the expected value of `x`.
    """
    return x if is_static_zero(share) else x * (uniform(key, x.shape) >= share) / (1 - share)


def make_host_seed(key: Array) -> list[int]:
    return np.asarray(jax.random.bits(key, (2,), jnp.uint32)).tolist()


def host_generator(key: Array) -> np.random.Generator:
    """Return a NumPy generator seeded by the PRNG `key`, for draws on the host."""
    return np.random.default_rng(make_host_seed(key))


def to_canonical_words(rows: Any) -> Any:
    """View a JAX or NumPy array as float32 bit patterns, with one pattern for ±0 and for NaN."""
    numpy = rows.__array_namespace__()
    values = numpy.where(rows == 0, 0, rows).astype(np.float32)
    return numpy.where(numpy.isnan(values), np.inf, values).view(np.uint32)


def fingerprint(rows: Array) -> Array:
    """Hash the values of each row of a `(..., width)` array to a uint32, of shape `(...)`."""
    column_hashes = _hash_word(jnp.arange(1, rows.shape[-1] + 1, dtype=jnp.uint32))
    return _hash_word(to_canonical_words(rows) ^ column_hashes).sum(-1, dtype=jnp.uint32)
