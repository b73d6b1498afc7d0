"""The variational autoencoder (Kingma and Welling 2014), with a standard normal prior.

Every function is pure, except `init` when it reads a data set. `visible` has shape
`(..., width)`, and `mixed_precision` rounds the operands of matrix products to bfloat16.
"""

import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import noise
from ebm_jax.data import Data
from ebm_jax.errors import InputError, require_count
from ebm_jax.models import autoencoder, perceptron
from ebm_jax.models.autoencoder.coding import (
    Autoencoder,
    decode,
    decoded_field,
    encode,
    interpolate,
    reconstruct,
    run_encoder,
)
from ebm_jax.models.initialization import units_for
from ebm_jax.models.perceptron import Params
from ebm_jax.training.batch import Batch
from ebm_jax.training.descent import DescentOptions, descent
from ebm_jax.training.state import Trainer
from ebm_jax.units import Units

__all__ = [
    "Vae",
    "decode",
    "elbo",
    "encode",
    "from_autoencoder",
    "importance_bound",
    "init",
    "interpolate",
    "log_weights",
    "posterior",
    "reconstruct",
    "sample",
    "trainer",
]

# A narrow initial posterior lets the decoder learn to use each latent unit (no early collapse).
_INITIAL_LOG_VARIANCE = -6.0
_MAX_LOG_VARIANCE = 10.0  # far wider than the prior; it prevents overflow on outliers


class Vae(Autoencoder):
    """An autoencoder whose code is the mean of a diagonal Gaussian q(z | x).

    Attributes:
        spread: The linear layer, parallel to the code layer, that outputs the log variance of q.
    """

    spread: Params

    def sample(self, key: Array, num_samples: int) -> Array:
        return sample(key, self, num_samples)

    def compute_log_weights(self, key: Array, x: Array, num_draws: int) -> Array:
        return log_weights(key, self, x, num_draws)


def from_autoencoder(model: Autoencoder, log_variance: ArrayLike = _INITIAL_LOG_VARIANCE) -> Vae:
    """Return the VAE with the encoder and decoder of `model`.

    `log_variance`, a scalar or `(code_size,)`, is the initial log variance of every q(z | x).
    """
    kernel = jnp.zeros_like(perceptron.get_arrays(model.encoder, "kernel")[-1])
    spread = perceptron.make_params([kernel], [jnp.zeros(model.code_size) + log_variance])
    return Vae(**{x.name: getattr(model, x.name) for x in fields(Autoencoder)}, spread=spread)


def init(
    key: Array,
    data: Data,
    hidden: Sequence[int],
    *,
    visible: str | Units | None = None,
    **options: Any,
) -> Vae:
    """Initialize a VAE with random weights.

    The arguments are those of `autoencoder.init`, but Gaussian columns learn their variances.

    Examples:
        >>> ebm.vae.init(jax.random.key(0), 6, [2]).code_size
        2
    """
    units = units_for(data, visible)
    return from_autoencoder(autoencoder.init(key, data, hidden, visible=units, **options))


def posterior(model: Vae, visible: ArrayLike, mixed_precision: bool = False) -> tuple[Array, Array]:
    """Return the mean and the log variance of q(z | x), each `(..., code_size)`."""
    *_, last_hidden, mean = run_encoder(model, visible, mixed_precision)
    log_variance = perceptron.apply(model.spread, ["linear"], last_hidden, mixed_precision)[-1]
    return mean, jnp.minimum(log_variance, _MAX_LOG_VARIANCE)


def _sample_log_terms(
    key: Array, model: Vae, rows: Array, q: tuple[Array, Array], count: int, mixed_precision: bool
) -> tuple[Array, Array]:
    """Return log p(x | z) and log p(z) − log q(z | x), each `(count, ...)`, for draws from q."""
    mean, log_variance = q
    epsilon = noise.normal(key, (count, *mean.shape))
    codes = mean + jnp.exp(log_variance / 2) * epsilon
    log_p = model.visible.log_probability(decoded_field(model, codes, mixed_precision), rows)
    return log_p, (epsilon**2 + log_variance - codes**2).sum(-1) / 2


def log_weights(
    key: Array, model: Vae, visible: ArrayLike, num_draws: int, mixed_precision: bool = False
) -> Array:
    """Return log p(x, z) − log q(z | x), `(num_draws, ...)`, for draws of z from q."""
    require_count("num_draws", num_draws)
    rows = jnp.asarray(visible, float)
    q = posterior(model, rows, mixed_precision)
    return jnp.add(*_sample_log_terms(key, model, rows, q, num_draws, mixed_precision))


def elbo(key: Array, model: Vae, visible: ArrayLike, mixed_precision: bool = False) -> Array:
    """Return a one-draw estimate of the ELBO, of shape `(...)`. Its KL term is exact."""
    rows = jnp.asarray(visible, float)
    mean, log_variance = q = posterior(model, rows, mixed_precision)
    divergence = (mean**2 + jnp.expm1(log_variance) - log_variance).sum(-1) / 2
    return _sample_log_terms(key, model, rows, q, 1, mixed_precision)[0][0] - divergence


def importance_bound(
    key: Array, model: Vae, visible: ArrayLike, num_draws: int, mixed_precision: bool = False
) -> Array:
    """Estimate the importance-weighted bound (Burda, Grosse and Salakhutdinov 2016).

    The result has shape `(...)`. Its expectation increases to log p(x) with `num_draws`.
    """
    weights = log_weights(key, model, visible, num_draws, mixed_precision)
    return jax.nn.logsumexp(weights, axis=0) - math.log(num_draws)


def sample(key: Array, model: Vae, num_samples: int) -> Array:
    """Draw exact samples, `(num_samples, width)`, by ancestral sampling."""
    require_count("num_samples", num_samples)
    code_key, key = jax.random.split(key)
    codes = noise.normal(code_key, (num_samples, model.code_size))
    return model.visible.sample(key, decoded_field(model, codes))


def trainer(
    optimizer: optax.GradientTransformation | None = None,
    *,
    num_draws: int = 1,
    mixed_precision: bool = False,
    **options: Unpack[DescentOptions],
) -> Trainer:
    """Return a trainer that maximizes `elbo` or `importance_bound`.

    Args:
        optimizer: Any optax optimizer; by default that of `descent`.
        num_draws: The draws of z per row. Above 1, the objective is `importance_bound`.
        mixed_precision: Whether to round the operands of matrix products to bfloat16.
        **options: Passed to `descent`.
    """
    require_count("num_draws", num_draws)

    def check_model(model: Any, batch: Batch) -> None:
        if not isinstance(model, Vae):
            raise InputError(f"vae.trainer requires a Vae, got {type(model).__name__}")

    def compute_loss(key: Array, model: Vae, batch: Batch) -> Array:
        if num_draws == 1:
            return -elbo(key, model, batch.values, mixed_precision)
        return -importance_bound(key, model, batch.values, num_draws, mixed_precision)

    return descent(compute_loss, optimizer, check=check_model, **options)
