"""Trainers that minimize a differentiable loss."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypedDict, Unpack

import jax
import optax
from jax import Array

from ebm_jax.base import Model
from ebm_jax.errors import InputError, check_shape
from ebm_jax.training.batch import Batch
from ebm_jax.training.optimizers import DESCENT_LEARNING_RATE, default_optimizer
from ebm_jax.training.state import Loss, Penalty, Trainer
from ebm_jax.training.trainer import TrainerOptions, make_trainer
from ebm_jax.trees import project_parameters


class DescentOptions(TypedDict, total=False):
    penalties: Sequence[Penalty]
    axis_name: Hashable


def make_loss_trainer(
    loss: Loss,
    optimizer: optax.GradientTransformation | None,
    make_info: Callable[[Array], dict[str, Array]],
    check: Callable[[Any, Batch], None],
    **options: Unpack[TrainerOptions],
) -> Trainer:
    """Build the trainer of a scalar loss."""
    if options.get("mixed_precision"):
        raise InputError("mixed_precision=True is not supported: the loss requires float32")

    def estimate(key: Array, model: Model, batch: Batch, _: None) -> tuple[Model, None, Any]:
        value, grads = jax.value_and_grad(loss, argnums=1, allow_int=True)(key, model, batch)
        return grads, None, make_info(value)

    def init(key: Array, model: Model, batch: Batch) -> None:
        check(model, batch)

    return make_trainer(estimate, optimizer, init_estimator=init, loss=loss, **options)


def descent(
    loss: Loss,
    optimizer: optax.GradientTransformation | None = None,
    *,
    name: str = "loss",
    check: Callable[[Any, Batch], None] = lambda model, batch: None,
    **options: Unpack[DescentOptions],
) -> Trainer:
    """Build a trainer that minimizes the weighted mean of a loss, for any pytree of parameters.

    Args:
        loss: `(key, model, batch) -> (rows,)`.
        optimizer: Any optax optimizer. The default is `default_optimizer(0.001)`.
        name: The key of the mean loss in the info and the history.
        check: `(model, batch) -> None`, called at initialization to reject invalid inputs.
        **options: `penalties` and `axis_name`, as in `make_trainer`.

    Returns:
        The trainer.

    Examples:
        >>> def loss(key, parameters, batch):
        ...     return jnp.square(batch.values - parameters["mean"]).sum(-1)
        >>> trainer = ebm.descent(loss, optax.sgd(0.25))
        >>> run = ebm.fit(jax.random.key(0), trainer, {"mean": 0.0}, [[1], [3]], num_epochs=20)
        >>> round(float(run.model["mean"]), 3)
        2.0
    """

    def compute_mean_loss(key: Array, model: Model, batch: Batch) -> Array:
        # Differentiating through the projection gives a constrained parameter no gradient.
        losses = loss(key, project_parameters(model), batch)
        check_shape("the result of loss", losses, batch.weights.shape)
        return batch.average(losses)

    optimizer = optimizer or default_optimizer(DESCENT_LEARNING_RATE)
    return make_loss_trainer(
        compute_mean_loss, optimizer, lambda value: {name: value}, check, centered=False, **options
    ).with_loss(loss)
