"""Real-valued units, with a learned variance or a fixed one."""

import math
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import noise
from ebm_jax.errors import InputError
from ebm_jax.trees import Frozen
from ebm_jax.units.base import BiasedUnits, Moments

# A constant column has no maximum-likelihood variance, so σ is bounded below by 1% of the scale.
_MIN_LOG_VARIANCE = math.log(1e-4)
# A density is meaningful only if one standard deviation spans this many floating-point values.
_MIN_ULPS = 16


class Gaussian(BiasedUnits):
    """Units with energy z² / 2σ² − bias · z, where z = (x − location) / scale.

    States are on the scale of the data. Parameters and couplings act on z, so one learning rate
    suits columns of any scale. `log_partition` includes the log Jacobian of this transform.

    Attributes:
        bias: The bias of each column, `(width,)`.
        log_variance: The learned log σ², `(width,)`.
        location: The constant offset of each column, `(width,)`.
        scale: The constant scale of each column, `(width,)`.
    """

    log_variance: Array
    location: Frozen
    scale: Frozen

    support = "finite numbers"

    @classmethod
    def create(cls, num_sites: int) -> Self:
        """Return `num_sites` standard normal units."""
        # Separate buffers, because one buffer cannot be donated twice.
        bias, log_variance, location = (jnp.zeros(num_sites) for _ in range(3))
        return cls(bias, log_variance, Frozen(location), Frozen(jnp.ones(num_sites)))

    def standardize(self, x: Array) -> Array:
        return (x - self.location.value) / self.scale.value

    def unstandardize(self, z: Array) -> Array:
        return self.location.value + self.scale.value * z

    def standardized_to(self, moments: Moments) -> Self:
        dtype = self.bias.dtype
        deviation = np.sqrt(moments.variance)
        resolution = _MIN_ULPS * np.finfo(dtype).eps * np.abs(moments.mean)
        if (is_unresolved := (deviation > 0) & (deviation < resolution)).any():
            index = is_unresolved.argmax()
            raise InputError(
                f"column {moments.first_column + index} has mean {moments.mean[index]:.9g} and "
                f"standard deviation {deviation[index]:.3g}, below {dtype} resolution; "
                "subtract its mean"
            )
        scale = np.where(deviation > 0, deviation, np.maximum(np.abs(moments.mean), 1))
        return self.replace(
            location=Frozen(jnp.asarray(moments.mean, dtype)),
            scale=Frozen(jnp.asarray(scale, dtype)),
        )

    def energy(self, x: Array) -> Array:
        z = self.standardize(x)
        return z * (z * jnp.exp(-self.log_variance) / 2 - self.bias)

    def _compute_log_constant(self) -> Array:
        return (math.log(2 * math.pi) + self.log_variance) / 2 + jnp.log(self.scale.value)

    def log_partition(self, field: Array, x: Array | None = None) -> Array:
        quadratic_term = jnp.exp(self.log_variance) * (self.bias + field) ** 2 / 2
        return quadratic_term + self._compute_log_constant()

    def log_probability(self, field: Array, x: Array) -> Array:
        # The base class's formula cancels catastrophically when the variance is small.
        error = self.standardize(x) - jnp.exp(self.log_variance) * (self.bias + field)
        return -(error**2 * jnp.exp(-self.log_variance) / 2 + self._compute_log_constant()).sum(-1)

    def mode(self, field: Array, x: Array | None = None) -> Array:
        return self.mean(field)

    def sample(self, key: Array, field: Array, x: Array | None = None) -> Array:
        mean = self.mean(field)
        deviation = self.scale.value * jnp.exp(self.log_variance / 2)
        return mean + deviation * noise.normal(key, mean.shape)

    def tempered(self, beta: ArrayLike) -> Self:
        return self.replace(bias=self.bias * beta, log_variance=self.log_variance - jnp.log(beta))

    def matched_to(self, moments: Moments) -> Self:
        z_variance = moments.variance / np.square(np.asarray(self.scale.value, np.float64))
        # One pseudo-observation of unit variance keeps the parameters of constant columns finite.
        smoothed = (moments.num_rows * z_variance + 1) / (moments.num_rows + 1)
        variance = jnp.asarray(smoothed, self.bias.dtype)
        mean = self.standardize(jnp.asarray(moments.mean, self.bias.dtype))
        return self.replace(bias=mean / variance, log_variance=jnp.log(variance))

    def in_support(self, x: Array) -> Array:
        return jnp.isfinite(x)

    def projected(self) -> Self:
        return self.replace(log_variance=jnp.maximum(self.log_variance, _MIN_LOG_VARIANCE))

    def tail_variance(self) -> Array:
        return jnp.exp(self.log_variance)


class Isotropic(Gaussian):
    """Gaussian units with one scale for all columns and a standard deviation fixed at that scale.

    Their negative log-likelihood is an affine function of the squared error in x.
    """

    def standardized_to(self, moments: Moments) -> Self:
        scale = jnp.full_like(self.bias, math.sqrt(moments.variance.mean()) or 1.0)
        return super().standardized_to(moments).replace(scale=Frozen(scale))

    def matched_to(self, moments: Moments) -> Self:
        mean = self.standardize(jnp.asarray(moments.mean, self.bias.dtype))
        return self.replace(bias=mean).projected()

    def projected(self) -> Self:
        return self.replace(log_variance=jnp.zeros_like(self.log_variance))

    def reconstruct(self, key: Array, field: Array, x: Array | None = None) -> Array:
        return self.mean(field)
