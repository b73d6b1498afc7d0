"""Two-valued units: Bernoulli (0 or 1) and spin (−1 or +1)."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import noise
from ebm_jax.units.base import LinearUnits, Moments


@jax.custom_jvp
def _softplus(x: Array) -> Array:
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


# JAX's derivative rule uses the primal value, so a gradient would compute an unused logarithm.
_softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


class _Binary(LinearUnits):
    """Units that take the values `low` and 1."""

    low: ClassVar[int]

    @classmethod
    def create(cls, num_sites: int) -> Self:
        """Return `num_sites` units with zero bias."""
        return cls(jnp.zeros(num_sites))

    @property
    def site_sizes(self) -> np.ndarray:
        return np.full(self.width, 2)

    def from_indices(self, indices: Array) -> Array:
        return jnp.where(indices, 1, self.low).astype(self.bias.dtype)

    def _compute_log_odds(self, field: Array) -> Array:
        return (1 - self.low) * (self.bias + field)

    def log_partition(self, field: Array, x: Array | None = None) -> Array:
        log_ratio = _softplus(self._compute_log_odds(field))
        return log_ratio + self.low * (self.bias + field) if self.low else log_ratio

    def sample(self, key: Array, field: Array, x: Array | None = None) -> Array:
        probability = jax.nn.sigmoid(self._compute_log_odds(field))
        return self.from_indices(noise.uniform(key, probability.shape) < probability)

    def mode(self, field: Array, x: Array | None = None) -> Array:
        log_odds = self._compute_log_odds(field)
        state = self.from_indices(log_odds > 0)
        return state if x is None else jnp.where(log_odds == 0, x, state)

    def matched_to(self, moments: Moments) -> Self:
        spacing = 1 - self.low
        p_one = np.clip((moments.mean - self.low) / spacing, 0, 1)
        log_odds = np.log1p(moments.num_rows * p_one) - np.log1p(moments.num_rows * (1 - p_one))
        return self.replace(bias=jnp.asarray(log_odds / spacing, self.bias.dtype))

    def in_support(self, x: Array) -> Array:
        return (x == self.low) | (x == 1)


class Bernoulli(_Binary):
    """Units that are 0 or 1, with p(1 | field) = σ(bias + field).

    Examples:
        >>> ebm.units.Bernoulli.create(2).mean(jnp.zeros(2)).tolist()
        [0.5, 0.5]
    """

    low = 0
    support = "values from 0 to 1"

    def binarize(self, x: Array, uniform: ArrayLike) -> Array:
        return jnp.where((x >= 0) & (x <= 1), uniform < x, x)


class Spin(_Binary):
    """Units that are −1 or +1, with mean tanh(bias + field)."""

    low = -1
    support = "-1 or +1"
