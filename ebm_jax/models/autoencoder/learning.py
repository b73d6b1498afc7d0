"""The reconstruction loss of an autoencoder, and its trainer."""

from typing import Any, Unpack

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import noise
from ebm_jax.errors import InputError, is_static_zero, require_fraction, require_positive
from ebm_jax.models.autoencoder.coding import Autoencoder, decoded_field, run_encoder
from ebm_jax.training.batch import Batch
from ebm_jax.training.descent import DescentOptions, descent
from ebm_jax.training.state import Trainer


def loss(model: Autoencoder, visible: ArrayLike) -> Array:
    """Return −log p(x | code of x) in nats, of shape `(...)`, for `visible` of `(..., width)`."""
    rows = jnp.asarray(visible, float)
    return -model.visible.log_probability(model.compute_reconstruction_field(rows), rows)


def trainer(
    optimizer: optax.GradientTransformation | None = None,
    *,
    input_dropout: float = 0.0,
    input_noise: float = 0.0,
    mixed_precision: bool = False,
    **options: Unpack[DescentOptions],
) -> Trainer:
    """Return a trainer that minimizes `loss`. Input corruption makes it a denoising autoencoder.

    Args:
        optimizer: Any optax optimizer; by default that of `descent`.
        input_dropout: The probability that a standardized input is set to zero.
        input_noise: The standard deviation of Gaussian noise added to the standardized inputs.
        mixed_precision: Whether to round the operands of matrix products to bfloat16 in training.
        **options: Passed to `descent`.
    """
    require_fraction("input_dropout", input_dropout)
    require_positive("input_noise", input_noise, allow_zero=True)

    def check_model(model: Any, batch: Batch) -> None:
        if type(model) is not Autoencoder:
            raise InputError(f"this trainer requires an Autoencoder, got {type(model).__name__}")

    def compute_loss(key: Array, model: Autoencoder, batch: Batch) -> Array:
        units = model.visible
        rows = batch.values
        dropout_key, noise_key = jax.random.split(key)
        if not (is_static_zero(input_dropout) and is_static_zero(input_noise)):
            values = noise.dropout(dropout_key, units.standardize(rows), input_dropout)
            if not is_static_zero(input_noise):
                values += input_noise * noise.normal(noise_key, values.shape)
            rows = units.unstandardize(values)
        codes = run_encoder(model, rows, mixed_precision)[-1]
        return -units.log_probability(decoded_field(model, codes, mixed_precision), batch.values)

    return descent(compute_loss, optimizer, check=check_model, **options)
