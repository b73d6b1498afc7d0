"""One-of-K units, also known as softmax or Potts units."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import noise
from ebm_jax.errors import require_count
from ebm_jax.trees import Frozen
from ebm_jax.units.base import LinearUnits, Moments

_MAX_MATMUL_CATEGORIES = 128  # up to this size, a triangular matmul is faster than cumsum
_FORBIDDEN_ENERGY = 1e30


class SoftmaxUnits(LinearUnits):
    """Sites of `num_categories` columns each, drawn from softmax(bias + field)."""

    num_categories: int = struct.field(pytree_node=False)

    @property
    def site_widths(self) -> np.ndarray:
        return np.full(self.width // self.num_categories, self.num_categories)

    def _split_sites(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-1], self.num_sites, self.num_categories)

    def _compute_logits(self, field: Array) -> Array:
        return self._split_sites(self.bias + field)

    def energy(self, x: Array) -> Array:
        return self._split_sites(-self.bias * x).sum(-1)

    def log_partition(self, field: Array, x: Array | None = None) -> Array:
        return jax.nn.logsumexp(self._compute_logits(field), axis=-1)

    def matched_to(self, moments: Moments) -> Self:
        log_counts = np.log1p(moments.num_rows * moments.mean).reshape(-1, self.num_categories)
        bias = log_counts - log_counts.mean(-1, keepdims=True)
        return self.replace(bias=jnp.asarray(bias.ravel(), self.bias.dtype))


class Categorical(SoftmaxUnits):
    """Sites that each hold one category, one-hot encoded.

    Examples:
        >>> ebm.units.Categorical.create(2, 3).from_indices(jnp.array([2, 0])).tolist()
        [0.0, 0.0, 1.0, 1.0, 0.0, 0.0]
    """

    @classmethod
    def create(cls, num_sites: int, num_categories: int) -> Self:
        """Return `num_sites` sites, each uniform over `num_categories` categories."""
        require_count("num_categories", num_categories)
        return cls(jnp.zeros(num_sites * num_categories), int(num_categories))

    @property
    def support(self) -> str:
        return f"one-hot groups of {self.num_categories} columns"

    @property
    def site_sizes(self) -> np.ndarray:
        return self.site_widths

    def from_indices(self, indices: Array) -> Array:
        one_hot = jax.nn.one_hot(indices, self.num_categories, dtype=self.bias.dtype)
        return one_hot.reshape(*indices.shape[:-1], self.width)

    def to_indices(self, x: ArrayLike) -> Array:
        """Return the category of each site, `(..., num_sites)`, for `x` of `(..., width)`."""
        return self._split_sites(jnp.asarray(x)).argmax(-1)

    def sample(self, key: Array, field: Array, x: Array | None = None) -> Array:
        logits = self._compute_logits(field)
        count = self.num_categories
        columns = logits.reshape(-1, count).T  # sites last, so that each operation vectorizes
        masses = jnp.exp(columns - columns.max(0))
        if count <= _MAX_MATMUL_CATEGORIES:
            cumulative = jnp.matmul(jnp.tri(count, dtype=masses.dtype), masses, precision="highest")
        else:
            cumulative = masses.cumsum(0)
        threshold = noise.uniform(key, cumulative.shape[1:]) * cumulative[-1]
        return self.from_indices((cumulative[:-1] <= threshold).sum(0).reshape(logits.shape[:-1]))

    def mode(self, field: Array, x: Array | None = None) -> Array:
        logits = self._compute_logits(field)
        is_maximum = logits == logits.max(-1, keepdims=True)
        preference = is_maximum if x is None else is_maximum * (1 + self._split_sites(x))
        return self.from_indices(preference.argmax(-1))

    def variance(self, field: Array, x: Array | None = None) -> Array:
        probability = self.mean(field, x)
        return probability * (1 - probability)

    def in_support(self, x: Array) -> Array:
        sites = self._split_sites(x)
        return ((sites == 0) | (sites == 1)).all(-1) & (sites.sum(-1) == 1)


class Restricted(Categorical):
    """Categorical sites in which some categories have zero probability at every temperature."""

    allowed: Frozen  # 1 or 0 for each column

    def _compute_logits(self, field: Array) -> Array:
        logits = jnp.where(self.allowed.value, self.bias + field, -_FORBIDDEN_ENERGY)
        return self._split_sites(logits)

    def energy(self, x: Array) -> Array:
        is_forbidden = self._split_sites((1 - self.allowed.value) * x).sum(-1)
        return super().energy(x) + _FORBIDDEN_ENERGY * is_forbidden

    def sample(self, key: Array, field: Array, x: Array | None = None) -> Array:
        state = super().sample(key, field)
        # Rounding selects a forbidden category about once in millions of draws.
        is_forbidden = self.per_site(state * self.allowed.value) == 0
        return jnp.where(self.per_column(is_forbidden), self.mode(field), state)
