"""Maximum pseudo-likelihood estimation."""

from typing import Unpack

import optax
from jax import Array

from ebm_jax.errors import InputError
from ebm_jax.evaluation.pseudo_likelihood import pseudo_likelihood
from ebm_jax.network import Network
from ebm_jax.training.batch import Batch
from ebm_jax.training.descent import make_loss_trainer
from ebm_jax.training.state import Trainer
from ebm_jax.training.trainer import TrainerOptions


def _compute_loss(key: Array, model: Network, batch: Batch) -> Array:
    return -batch.average(pseudo_likelihood(model, batch.values))


def _check_model(model: Network, batch: Batch) -> None:
    if not isinstance(model, Network) or len(model.layers) != 1:
        raise InputError("mple requires a Boltzmann machine without hidden units")


def mple(
    optimizer: optax.GradientTransformation | None = None, **options: Unpack[TrainerOptions]
) -> Trainer:
    """Build a trainer that maximizes Σᵢ log p(xᵢ | all other sites) (Besag 1975).

    It needs a fully visible model and no sampling. The estimator is consistent, but insensitive to
    the relative weights of well-separated modes.

    Args:
        optimizer: Any optax optimizer, including `optax.lbfgs()`.
        **options: Those of `make_trainer`, except `mixed_precision`.

    Returns:
        The trainer. Its info has the batch's `pseudo_likelihood`.
    """
    return make_loss_trainer(
        _compute_loss, optimizer, lambda loss: {"pseudo_likelihood": -loss}, _check_model, **options
    )
