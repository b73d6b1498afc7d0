"""Rectified linear units, whose conditional is a truncated Gaussian on one or both half lines."""

import math
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc, ndtri
from jax.typing import ArrayLike

from ebm_jax import noise
from ebm_jax.trees import Frozen
from ebm_jax.units.base import BiasedUnits, Moments

# Beyond this many standard deviations, a continued fraction is more accurate than erfc.
_TAIL_START = 4.0
_NUM_FRACTION_TERMS = 10
_HALF_STEP = 2.0**-25  # half the spacing of float32 uniform variates
_NUM_NEWTON_STEPS = 20


def _split_regimes(x: Array) -> tuple[Array, Array, Array]:
    """Return where x is in the lower tail, then x and −x with safe values outside their regimes."""
    is_tail = x < -_TAIL_START
    return is_tail, jnp.where(is_tail, 0, x), jnp.where(is_tail, -x, _TAIL_START)


def _compute_mean_excess(distance: Array) -> Array:
    """Return E[z − distance | z > distance] for normal z, by Laplace's continued fraction."""
    fraction = jnp.zeros_like(distance)
    for term in range(_NUM_FRACTION_TERMS, 0, -1):
        fraction = term / (distance + fraction)
    return fraction


def _compute_log_mass(x: Array) -> Array:
    """Return log ∫ exp(x u − u² / 2) du over u ≥ 0."""
    is_tail, center, distance = _split_regimes(x)
    bulk = center**2 / 2 + jnp.log(math.sqrt(math.pi / 2) * erfc(-center / math.sqrt(2)))
    return jnp.where(is_tail, -jnp.log(distance + _compute_mean_excess(distance)), bulk)


def _sample_truncated(key: Array, x: Array) -> Array:
    """Draw u ≥ 0 with density ∝ exp(x u − u² / 2), by inverting the survival function."""
    survival = jnp.minimum(noise.uniform(key, x.shape) + _HALF_STEP, 1 - 2 * _HALF_STEP)
    is_tail, center, distance = _split_regimes(x)
    bulk = center - ndtri(survival * erfc(-center / math.sqrt(2)) / 2)
    # In the tail, the hazard rate is linear in u to a relative error of 1e-3.
    mean = _compute_mean_excess(distance)
    rate = distance + mean
    cumulative_hazard = -jnp.log(survival)
    tail = 2 * cumulative_hazard / (rate + jnp.sqrt(rate**2 + 2 * rate * mean * cumulative_hazard))
    return jnp.maximum(jnp.where(is_tail, tail, bulk), 0)


class _Rectified(BiasedUnits):
    """The variance is fixed: rescaled weights could cancel a change in it and evade a penalty."""

    variance_scale: Frozen

    def tempered(self, beta: ArrayLike) -> Self:
        variance_scale = Frozen(self.variance_scale.value / beta)
        return self.replace(bias=self.bias * beta, variance_scale=variance_scale)

    def matched_to(self, moments: Moments) -> Self:
        zero = jnp.zeros_like(self.bias)
        prior = self.flat().mean(zero)  # one pseudo-observation keeps a zero column's bias finite
        target = prior + (moments.mean - prior) * (moments.num_rows / (moments.num_rows + 1))

        def apply_newton_step(_: Array, units: Self) -> Self:
            return units.shifted((target - units.mean(zero)) / units.variance(zero))

        return jax.lax.fori_loop(0, _NUM_NEWTON_STEPS, apply_newton_step, self.flat())


class Relu(_Rectified):
    """Non-negative units with energy x² / 2 − bias · x. The mode is relu(bias + field)."""

    support = "finite numbers from 0"

    @classmethod
    def create(cls, num_sites: int) -> Self:
        """Return `num_sites` units with zero bias."""
        return cls(jnp.zeros(num_sites), Frozen(jnp.ones(num_sites)))

    def energy(self, x: Array) -> Array:
        return x * (x / (2 * self.variance_scale.value) - self.bias)

    def log_partition(self, field: Array, x: Array | None = None) -> Array:
        deviation = jnp.sqrt(self.variance_scale.value)
        return jnp.log(deviation) + _compute_log_mass((self.bias + field) * deviation)

    def sample(self, key: Array, field: Array, x: Array | None = None) -> Array:
        deviation = jnp.sqrt(self.variance_scale.value)
        return deviation * _sample_truncated(key, (self.bias + field) * deviation)

    def mode(self, field: Array, x: Array | None = None) -> Array:
        return self.variance_scale.value * jnp.maximum(self.bias + field, 0)

    def in_support(self, x: Array) -> Array:
        return jnp.isfinite(x) & (x >= 0)

    def tail_variance(self) -> Array:
        return self.variance_scale.value


class DoubleRelu(_Rectified):
    """Real units with energy x² / 2σ² − bias · x − kink · |x|, where log σ² = skew · sign x.

    Attributes:
        kink: Negative for a sparse unit and positive for a bimodal one, `(width,)`.
        skew: Half the log ratio of the variances for x > 0 and x < 0, `(width,)`.
    """

    kink: Array
    skew: Array

    support = "finite numbers"

    @classmethod
    def create(cls, num_sites: int) -> Self:
        """Return `num_sites` units with zero bias, kink and skew, which are standard normal."""
        bias, kink, skew = (jnp.zeros(num_sites) for _ in range(3))
        return cls(bias, Frozen(jnp.ones(num_sites)), kink, skew)

    def _compute_scale(self, sign: ArrayLike) -> Array:
        return jnp.sqrt(self.variance_scale.value) * jnp.exp(sign * self.skew / 2)

    def _compute_center(self, field: Array, sign: ArrayLike) -> Array:
        """Return the center of the Gaussian for |x| on one half line, in standard deviations."""
        return (self.kink + sign * (self.bias + field)) * self._compute_scale(sign)

    def _compute_log_masses(self, field: Array) -> list[Array]:
        return [
            jnp.log(self._compute_scale(s)) + _compute_log_mass(self._compute_center(field, s))
            for s in (1, -1)
        ]

    def energy(self, x: Array) -> Array:
        quadratic_term = jnp.square(x / self._compute_scale(jnp.sign(x))) / 2
        return quadratic_term - self.bias * x - self.kink * jnp.abs(x)

    def log_partition(self, field: Array, x: Array | None = None) -> Array:
        return jnp.logaddexp(*self._compute_log_masses(field))

    def sample(self, key: Array, field: Array, x: Array | None = None) -> Array:
        sign_key, key = jax.random.split(key)
        p_positive = jax.nn.sigmoid(jnp.subtract(*self._compute_log_masses(field)))
        sign = jnp.where(noise.uniform(sign_key, p_positive.shape) < p_positive, 1, -1)
        magnitude = _sample_truncated(key, self._compute_center(field, sign))
        return sign * self._compute_scale(sign) * magnitude

    def mode(self, field: Array, x: Array | None = None) -> Array:
        sign = jnp.where(self._compute_center(field, 1) >= self._compute_center(field, -1), 1, -1)
        return sign * self._compute_scale(sign) * jnp.maximum(self._compute_center(field, sign), 0)

    def tempered(self, beta: ArrayLike) -> Self:
        return super().tempered(beta).replace(kink=self.kink * beta)

    def in_support(self, x: Array) -> Array:
        return jnp.isfinite(x)

    def tail_variance(self) -> Array:
        return self.variance_scale.value * jnp.exp(jnp.abs(self.skew))
