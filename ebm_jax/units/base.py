"""The interface that every unit type implements."""

import math
from itertools import groupby
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ebm_jax.errors import check_shape
from ebm_jax.trees import TypedNode, map_learned


class Moments(NamedTuple):
    """The first two moments of a data set.

    Attributes:
        mean: The mean of each column, `(width,)`.
        variance: The variance of each column, `(width,)`.
        num_rows: The effective sample size under the sample weights.
        first_column: The index in the data of the first of these columns, for error messages.
    """

    mean: np.ndarray
    variance: np.ndarray
    num_rows: float
    first_column: int = 0


class Units(TypedNode):
    """A layer of independent sites with p(x | field) ∝ exp(field · standardize(x) − energy(x)).

    A site is one random variable: one column, or several for a one-hot category. A state `x` and a
    `field` have shape `(..., width)`. Where `x` is optional, it is the units' current value.

    A subclass must implement the members from `width` to `in_support`. The others have defaults.
    """

    @property
    def width(self) -> int:
        """The number of columns of a state."""
        raise NotImplementedError

    def energy(self, x: Array) -> Array:
        """Return the unary energy of each site, `(..., num_sites)`, which excludes couplings."""
        raise NotImplementedError

    def log_partition(self, field: Array, x: Array | None = None) -> Array:
        """Return the log normalizer of p(x | field) at each site, `(..., num_sites)`."""
        raise NotImplementedError

    def sample(self, key: Array, field: Array, x: Array | None = None) -> Array:
        """Draw a state, `(..., width)`, from p(x | field)."""
        raise NotImplementedError

    def mode(self, field: Array, x: Array | None = None) -> Array:
        """Return the most probable state, `(..., width)`. A tie keeps the value in `x`."""
        raise NotImplementedError

    def shifted(self, field: Array) -> Self:
        """Return these units with a constant `field` absorbed into their parameters."""
        raise NotImplementedError

    def tempered(self, beta: ArrayLike) -> Self:
        """Return these units with their energy multiplied by the scalar `beta`."""
        raise NotImplementedError

    def matched_to(self, moments: Moments) -> Self:
        """Return the units that fit `moments` at zero field, smoothed to finite parameters."""
        raise NotImplementedError

    def in_support(self, x: Array) -> Array:
        """Return whether each site of `x` holds a valid value, `(..., num_sites)`."""
        raise NotImplementedError

    @property
    def support(self) -> str:
        """A description of the valid data values, for error messages."""
        return "values in their support"

    @property
    def site_widths(self) -> np.ndarray:
        """The number of columns of each site, `(num_sites,)`."""
        return np.ones(self.width, int)

    @property
    def site_sizes(self) -> np.ndarray:
        """The number of values of each site, `(num_sites,)`; 0 if they cannot be enumerated."""
        return np.zeros(self.num_sites, int)

    def from_indices(self, indices: Array) -> Array:
        """Map value indices, `(..., num_sites)`, to a state. Finite unit types implement it."""
        raise NotImplementedError

    def standardize(self, x: Array) -> Array:
        """Return the affine transform of `x` that the couplings multiply."""
        return x

    def unstandardize(self, z: Array) -> Array:
        """Invert `standardize`."""
        return z

    def standardized_to(self, moments: Moments) -> Self:
        """Return these units with their constants, such as a scale, set from `moments`."""
        return self

    def mean(self, field: Array, x: Array | None = None) -> Array:
        """Return E[x | field], `(..., width)`."""
        return self.unstandardize(jax.grad(lambda f: self.log_partition(f, x).sum())(field))

    def variance(self, field: Array, x: Array | None = None) -> Array:
        """Return Var[x | field], `(..., width)`. Types with multi-column sites must override it."""
        _, derivative = jax.jvp(lambda f: self.mean(f, x), (field,), (jnp.ones_like(field),))
        return jax.jvp(self.unstandardize, (field,), (derivative,))[1]

    def log_probability(self, field: Array, x: Array) -> Array:
        """Return log p(x | field) summed over the sites, of shape `(...)`."""
        unary_terms = (self.energy(x) + self.log_partition(field, x)).sum(-1)
        return (field * self.standardize(x)).sum(-1) - unary_terms

    def site_log_probabilities(self, field: Array, x: Array) -> Array:
        """Return log p(x | field) of each site, `(..., num_sites)`."""
        unary_terms = self.energy(x) + self.log_partition(field, x)
        return self.per_site(field * self.standardize(x)) - unary_terms

    def reconstruct(self, key: Array, field: Array, x: Array | None = None) -> Array:
        """Return the mean if it can replace a state in the energy, and otherwise a sample.

        Training on means would shrink a learned variance to zero.
        """
        return self.sample(key, field, x)

    def binarize(self, x: Array, uniform: ArrayLike) -> Array:
        """Turn probabilities in `x` into states by comparing with `uniform`. Keep other values."""
        return x

    def flat(self) -> Self:
        """Return these units with zero parameters: the default base distribution of AIS."""
        return map_learned(jnp.zeros_like, self)

    def projected(self) -> Self:
        """Return these units with their parameters projected onto the valid range."""
        return self

    def tail_variance(self) -> Array:
        """Return the variance of each column's Gaussian tails, `(width,)`; 0 if it is bounded."""
        return jnp.zeros(self.width)

    @property
    def has_counts(self) -> bool:
        """Whether each row determines a site's number of draws, as a document's length does."""
        return False

    def counts(self, x: Array) -> Array:
        """Return the number of draws at each site of `x`, `(..., num_sites)`."""
        return jnp.ones((*x.shape[:-1], self.num_sites))

    def with_counts(self, counts: ArrayLike) -> Self:
        """Return units that make `counts` draws, `(..., num_sites)`, when `x` is None."""
        return self

    def parts(self) -> list[tuple[int, "Units"]]:
        """Return `(first column, units)` for each contiguous group of sites of one type."""
        return [(0, self)]

    def subset(self, columns: ArrayLike) -> Self:
        """Return the sites at these column indices. Override it unless arrays are per column."""
        return jax.tree.map(lambda x: jnp.asarray(x)[..., columns] if jnp.ndim(x) else x, self)

    @property
    def num_sites(self) -> int:
        """The number of random variables."""
        return len(self.site_widths)

    @property
    def num_states(self) -> float:
        """The number of joint states: an integer, or infinity."""
        sizes = self.site_sizes
        return math.prod(sizes.tolist()) if sizes.all() else math.inf

    def per_column(self, per_site: ArrayLike) -> Array:
        """Repeat `(..., num_sites)` values over each site's columns, giving `(..., width)`."""
        per_site = jnp.asarray(per_site)
        check_shape("an array with one entry per site", per_site, (..., self.num_sites))
        if self.num_sites == self.width:
            return per_site
        return per_site[..., np.repeat(np.arange(self.num_sites), self.site_widths)]

    def per_site(self, per_column: ArrayLike) -> Array:
        """Sum `(..., width)` values over each site's columns, giving `(..., num_sites)`."""
        x = jnp.asarray(per_column)
        sums = []
        for width, sites in groupby(self.site_widths.tolist()):
            count = len(list(sites))
            sums.append(x[..., : count * width].reshape(*x.shape[:-1], count, width).sum(-1))
            x = x[..., count * width :]
        return jnp.concatenate(sums, axis=-1)


class BiasedUnits(Units):
    """Units whose energy includes the term −bias · standardize(x)."""

    bias: Array

    @property
    def width(self) -> int:
        return self.bias.shape[-1]

    def shifted(self, field: Array) -> Self:
        return self.replace(bias=self.bias + field)


class LinearUnits(BiasedUnits):
    """Units whose energy is −bias · x.

    Attributes:
        bias: The bias of each column, `(width,)`.
    """

    def energy(self, x: Array) -> Array:
        return -self.bias * x

    def tempered(self, beta: ArrayLike) -> Self:
        return self.replace(bias=self.bias * beta)

    def reconstruct(self, key: Array, field: Array, x: Array | None = None) -> Array:
        return self.mean(field, x)
