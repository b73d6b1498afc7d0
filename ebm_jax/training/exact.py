"""Maximum likelihood with the exact gradient."""

from typing import Unpack

import jax
import optax
from jax import Array

from ebm_jax.errors import InputError
from ebm_jax.evaluation import score
from ebm_jax.evaluation.exact import log_partition
from ebm_jax.network import Network
from ebm_jax.training.batch import Batch
from ebm_jax.training.descent import make_loss_trainer
from ebm_jax.training.state import Trainer
from ebm_jax.training.trainer import TrainerOptions


def _compute_loss(key: Array, model: Network, batch: Batch) -> Array:
    mean_score = batch.average(score.compute_log_score(model, batch.values))
    if not model.visible.has_counts:
        return log_partition(model) - mean_score
    log_z = jax.vmap(lambda row: log_partition(model.with_counts_of(row)))(batch.values)
    return batch.average(log_z) - mean_score


def _check_model(model: Network, batch: Batch) -> None:
    if not isinstance(model, Network) or not score.is_exact(model):
        raise InputError("the exact gradient requires an RBM or a small Boltzmann machine")
    jax.eval_shape(log_partition, model)  # rejects a large model before training starts


def exact(
    optimizer: optax.GradientTransformation | None = None, **options: Unpack[TrainerOptions]
) -> Trainer:
    """Build a maximum-likelihood trainer that enumerates the smaller layer at every update.

    Args:
        optimizer: Any optax optimizer, including `optax.lbfgs()`.
        **options: Those of `make_trainer`, except `mixed_precision`.

    Returns:
        The trainer. Its info has the batch's `log_likelihood`.
    """
    return make_loss_trainer(
        _compute_loss, optimizer, lambda loss: {"log_likelihood": -loss}, _check_model, **options
    )
