"""Fine-tuning of a belief network with untied weights: wake-sleep and up-down."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ebm_jax.base import Kernel, RbmStack
from ebm_jax.errors import InputError
from ebm_jax.evaluation.exact import log_partition
from ebm_jax.network import Network
from ebm_jax.sampling import ancestral
from ebm_jax.sampling.gibbs import Rule
from ebm_jax.sampling.kernels import validate_kernel
from ebm_jax.training import phases
from ebm_jax.training.batch import Batch
from ebm_jax.training.contrastive import check_reconstruction, compute_cd_gradient
from ebm_jax.training.gradient import compute_free_energy_gradient
from ebm_jax.training.phases import NumSweeps
from ebm_jax.training.state import Penalty, Trainer
from ebm_jax.training.trainer import make_trainer
from ebm_jax.units import Units

# (key, model, the top's input) -> (the top's gradient, the start of the sleep phase, info)
type _TopPhase = Callable[[Array, RbmStack, Batch], tuple[Network, Array, Any]]


def _compute_prediction_loss(
    stack: Network, layers: Sequence[Array], route: range, batch: Batch
) -> Array:
    """Return the mean negative log probability of each layer given the previous one."""
    return -(batch.weights * ancestral.compute_log_probability(stack, layers, route)).sum()


def _sample_with_soft_label(units: Units, key: Array, field: Array, current: Array | None) -> Array:
    """Sample the top's features, and keep its label as probabilities."""
    is_label = jnp.arange(units.width) >= units.width - units.site_widths[-1]
    return jnp.where(is_label, units.mean(field), units.sample(key, field))


def _make_wake_sleep_trainer(
    top_phase: _TopPhase, has_rbm: bool, optimizer: Any, reconstruction: str, **options: Any
) -> Trainer:
    check_reconstruction(reconstruction)
    visible_rule: Rule = "reconstruct" if reconstruction == "mean" else "sample"

    def init(key: Array, model: RbmStack, batch: Batch) -> Array:
        if not isinstance(model, RbmStack) or bool(model.top.couplings) != has_rbm:
            raise InputError(
                "up_down requires a belief network with an RBM on top, and wake_sleep one created "
                "with factorial_top=True"
            )
        return jnp.zeros((), jnp.int32)  # the update count, which checkpoints store

    def estimate(key: Array, model: RbmStack, batch: Batch, count: Array) -> tuple[Any, ...]:
        wake_key, label_key, top_key, sleep_key = jax.random.split(key, 4)
        up = range(len(model.recognition.layers))
        wake = ancestral.propagate(wake_key, model.recognition, batch.values, up)
        top_input = model.make_top_input(label_key, wake[-1], batch.labels)
        top_gradient, top_sample, info = top_phase(top_key, model, batch.replace(values=top_input))
        features = top_sample[..., : wake[-1].shape[-1]]
        sleep = ancestral.propagate(sleep_key, model.generative, features, up[::-1], visible_rule)
        compute_gradient = jax.grad(_compute_prediction_loss)
        grads = model.replace(
            generative=compute_gradient(model.generative, wake, up[::-1], batch),
            recognition=compute_gradient(model.recognition, sleep[::-1], up, batch),
            top=top_gradient,
        )
        return grads, count + 1, info

    def compute_wake_loss(key: Array, model: RbmStack, batch: Batch) -> Array:
        up = range(len(model.recognition.layers))
        wake = ancestral.propagate(key, model.recognition, batch.values, up)
        return _compute_prediction_loss(model.generative, wake, up[::-1], batch)

    return make_trainer(
        estimate, optimizer, init_estimator=init, proxy_loss=compute_wake_loss, **options
    )


def up_down(
    optimizer: optax.GradientTransformation | None = None,
    *,
    num_sweeps: NumSweeps = 3,
    reconstruction: str = "sample",
    mixed_precision: bool = False,
    penalties: Sequence[Penalty] = (),
    axis_name: Hashable = None,
    kernel: Kernel | None = None,
) -> Trainer:
    """Build a trainer for the up-down algorithm (Hinton, Osindero and Teh 2006).

    The up pass samples the recognition network and trains the generative weights. The top RBM is
    trained by CD-k from that state. The down pass samples the generative network from the end of
    that chain and trains the recognition weights.

    Args:
        optimizer: Any optax optimizer. The default is `default_optimizer()`.
        num_sweeps: k, or a schedule that maps the update's index to k.
        reconstruction: "sample", or "mean" to keep the generated data and the label in the top
            chain as probabilities, as the paper does.
        mixed_precision: Run the top chain with bfloat16 weights.
        penalties: As in `make_trainer`.
        axis_name: As in `make_trainer`.
        kernel: The transition of the top chain. The default is block Gibbs.

    Returns:
        A trainer of belief networks with an RBM on top.
    """
    phases.check_num_sweeps(num_sweeps)
    kernel = validate_kernel(kernel)
    check_reconstruction(reconstruction, kernel)

    def train_top(key: Array, model: RbmStack, batch: Batch) -> tuple[Any, Array, Any]:
        count = phases.get_num_sweeps(num_sweeps, batch)
        has_soft_label = reconstruction == "mean" and model.classes is not None
        rule: Rule = _sample_with_soft_label if has_soft_label else "sample"
        return compute_cd_gradient(key, model.top, batch, count, rule, mixed_precision, kernel)

    return _make_wake_sleep_trainer(
        train_top, True, optimizer, reconstruction, penalties=penalties, axis_name=axis_name
    )


def wake_sleep(
    optimizer: optax.GradientTransformation | None = None,
    *,
    reconstruction: str = "sample",
    penalties: Sequence[Penalty] = (),
    axis_name: Hashable = None,
) -> Trainer:
    """Build a wake-sleep trainer for a sigmoid belief network.

    Args:
        optimizer: Any optax optimizer. The default is `default_optimizer()`.
        reconstruction: "sample", or "mean" to keep the generated data as probabilities.
        penalties: As in `make_trainer`.
        axis_name: As in `make_trainer`.

    Returns:
        A trainer of belief networks created with `factorial_top=True`.
    """

    def train_prior(key: Array, model: RbmStack, batch: Batch) -> tuple[Any, Array, Any]:
        prior = model.top
        positive, _ = compute_free_energy_gradient(prior, prior.state(batch.values), batch.weights)
        gradient = optax.tree.add(positive, jax.grad(log_partition)(prior))
        return gradient, prior.visible.sample(key, jnp.zeros_like(batch.values)), {}

    return _make_wake_sleep_trainer(
        train_prior, False, optimizer, reconstruction, penalties=penalties, axis_name=axis_name
    )
