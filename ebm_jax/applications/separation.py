"""Source separation: a mixture is fitted as a weighted sum of one output from each decoder."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from ebm_jax.base import DirectedModel
from ebm_jax.data import Data, as_rows, summarize_rows
from ebm_jax.errors import InputError, require_count, require_positive
from ebm_jax.inference.checks import check_model
from ebm_jax.inference.rows import apply_to_rows
from ebm_jax.models import autoencoder
from ebm_jax.models.autoencoder import Autoencoder
from ebm_jax.units import Gaussian


class Separation(NamedTuple):
    """The result of `separate`.

    Attributes:
        sources: The decoded sources times their weights, of shape `(rows, sources, width)`.
        weights: The positive weights, of shape `(rows, sources)`.
        codes: One `(rows, code_size)` array per source.
    """

    sources: np.ndarray
    weights: np.ndarray
    codes: tuple[np.ndarray, ...]


def _fit_sources(
    models: tuple[Autoencoder, ...],
    mixtures: Array,
    noise: Array,
    learning_rate: Array,
    num_steps: Array,
) -> tuple[Array, Array, tuple[Array, ...]]:
    def decode_sources(codes: tuple[Array, ...], log_weights: Array) -> Array:
        decoded = jnp.stack(list(map(autoencoder.decode, models, codes)), axis=1)
        return jnp.exp(log_weights)[..., None] * decoded

    def compute_loss(parameters: tuple[tuple[Array, ...], Array]) -> Array:
        error = jnp.square((decode_sources(*parameters).sum(1) - mixtures) / noise).sum()
        pairs = zip(models, parameters[0], strict=True)
        return error + sum(jnp.square(z).sum() for x, z in pairs if isinstance(x, DirectedModel))

    def apply_update(_: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        parameters, state = carry
        updates, state = optimizer.update(jax.grad(compute_loss)(parameters), state)
        return optax.apply_updates(parameters, updates), state

    optimizer = optax.adam(lambda step: learning_rate * (1 - step / num_steps))
    log_weights = jnp.full((len(mixtures), len(models)), -np.log(len(models)), float)
    initial = tuple(autoencoder.encode(model, mixtures) for model in models), log_weights
    carry = initial, optimizer.init(initial)
    (codes, log_weights), _ = jax.lax.fori_loop(0, num_steps, apply_update, carry)
    return decode_sources(codes, log_weights), jnp.exp(log_weights), codes


def separate(
    models: Sequence[Autoencoder],
    mixtures: Data,
    *,
    noise: float = 0.1,
    learning_rate: float = 0.1,
    num_steps: int = 500,
) -> Separation:
    """Fit a code and a positive weight per model, so that the decoded sources sum to each mixture.

    Adam minimizes the squared error, starting from each model's encoding of the mixture. The
    optimum is local.

    Args:
        models: One autoencoder or VAE per source. A VAE's prior is added to the loss.
        mixtures: The observed sums, of shape `(rows, width)`.
        noise: The standard deviation of the error, which weighs it against the priors.
        learning_rate: The initial learning rate, which decays linearly to zero.
        num_steps: The number of updates.

    Returns:
        `Separation(sources, weights, codes)`, with `sources` of shape `(rows, sources, width)`.
    """
    if not (isinstance(models, Sequence) and models):
        raise InputError("models must be a non-empty list, with one model per source")
    require_positive("noise", noise)
    require_positive("learning_rate", learning_rate)
    require_count("num_steps", num_steps)
    rows = as_rows(mixtures)
    for model in models:
        if not isinstance(model, Autoencoder):
            raise InputError(f"models must be autoencoders or VAEs, got a {type(model).__name__}")
        check_model(model)
        # Validated as real values, because a sum can lie outside the support of its sources.
        summarize_rows(Gaussian.create(model.visible.width), rows)
    return Separation(
        *apply_to_rows(_fit_sources, tuple(models), rows, noise, learning_rate, num_steps)
    )
