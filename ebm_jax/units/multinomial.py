"""Multinomial units, such as the word counts of the replicated softmax model."""

from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from ebm_jax import noise
from ebm_jax.errors import require_count
from ebm_jax.trees import Frozen
from ebm_jax.units.base import Moments
from ebm_jax.units.categorical import SoftmaxUnits

_MAX_COUNT = 2**24  # float32 represents every integer up to here
_BLOCK_SIZE = 32  # draws per site in one iteration of the sampling loop


class Multinomial(SoftmaxUnits):
    """Sites that hold the category counts of several draws from softmax(bias + field).

    The number of draws is not modelled: it is the total of the current value `x`.

    Attributes:
        count: The number of draws at each site when `x` is None, `(..., num_sites)`.
    """

    count: Frozen

    support = "counts: integers from 0, with a total of at most 2**24"
    has_counts = True

    @classmethod
    def create(cls, num_categories: int, *, num_sites: int = 1, count: int = 1) -> Self:
        """Return `num_sites` sites that each make `count` uniform draws from `num_categories`."""
        require_count("num_categories", num_categories)
        require_count("count", count, minimum=0)
        counts = Frozen(jnp.full(num_sites, count, float))
        return cls(jnp.zeros(num_sites * num_categories), int(num_categories), counts)

    def counts(self, x: Array | None) -> Array:
        return self.count.value if x is None else self._split_sites(x).sum(-1)

    def with_counts(self, counts: ArrayLike) -> Self:
        return self.replace(count=Frozen(jnp.asarray(counts, float)))

    def standardized_to(self, moments: Moments) -> Self:
        return self.with_counts(np.round(moments.mean.reshape(self.num_sites, -1).sum(-1)))

    def energy(self, x: Array) -> Array:
        # The multinomial coefficient is part of the base measure, so it is not tempered.
        log_coefficient = gammaln(self.counts(x) + 1) - gammaln(self._split_sites(x) + 1).sum(-1)
        return super().energy(x) - log_coefficient

    def log_partition(self, field: Array, x: Array | None = None) -> Array:
        return self.counts(x) * super().log_partition(field)

    def _compute_parameters(self, field: Array, x: Array | None) -> tuple[Array, Array]:
        """Return each site's category probabilities and number of draws."""
        logits = self._compute_logits(field)
        return jax.nn.softmax(logits), jnp.broadcast_to(self.counts(x), logits.shape[:-1])

    def variance(self, field: Array, x: Array | None = None) -> Array:
        probabilities, counts = self._compute_parameters(field, x)
        variance = counts[..., None] * probabilities * (1 - probabilities)
        return variance.reshape(*counts.shape[:-1], -1)

    def sample(self, key: Array, field: Array, x: Array | None = None) -> Array:
        probabilities, counts = self._compute_parameters(field, x)
        cumulative = probabilities.reshape(-1, self.num_categories).cumsum(-1)
        sites = jnp.arange(len(cumulative))[:, None]
        totals = jnp.round(counts).reshape(-1, 1)
        search_rows = jax.vmap(partial(jnp.searchsorted, side="right"))

        def add_draws(block: Array, state: Array) -> Array:
            uniform = noise.uniform(jax.random.fold_in(key, block), (len(sites), _BLOCK_SIZE))
            is_needed = block * _BLOCK_SIZE + jnp.arange(_BLOCK_SIZE) < totals
            categories = search_rows(cumulative[:, :-1], uniform * cumulative[:, -1:])
            return state.at[sites, categories].add(is_needed.astype(state.dtype))

        num_blocks = jnp.ceil(totals.max() / _BLOCK_SIZE).astype(int)
        state = jax.lax.fori_loop(0, num_blocks, add_draws, jnp.zeros_like(cumulative))
        return state.reshape(*counts.shape[:-1], self.width)

    def mode(self, field: Array, x: Array | None = None) -> Array:
        probabilities, counts = self._compute_parameters(field, x)

        def needs_draw(state: Array) -> Array:
            return state.sum(-1) < jnp.round(counts)

        def add_draw(state: Array) -> Array:
            draw = jax.nn.one_hot((probabilities / (state + 1)).argmax(-1), self.num_categories)
            return state + needs_draw(state)[..., None] * draw

        lower_bound = jnp.floor(counts[..., None] * probabilities)
        state = jax.lax.while_loop(lambda x: needs_draw(x).any(), add_draw, lower_bound)
        return state.reshape(*counts.shape[:-1], self.width)

    def in_support(self, x: Array) -> Array:
        are_counts = self._split_sites((x >= 0) & (x == jnp.floor(x))).all(-1)
        return are_counts & (self.counts(x) <= _MAX_COUNT)

    def subset(self, columns: ArrayLike) -> Self:
        sites = jnp.asarray(columns)[:: self.num_categories] // self.num_categories
        return self.replace(bias=self.bias[columns]).with_counts(self.count.value[..., sites])
