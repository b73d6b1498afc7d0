"""The bias and variance of a gradient estimator at a fixed model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from ebm_jax.data import Data, as_weights, take_rows
from ebm_jax.errors import InputError, require_count
from ebm_jax.inference.checks import validate_network
from ebm_jax.inference.rows import validate_states
from ebm_jax.network import Network
from ebm_jax.sampling import chains
from ebm_jax.training.batch import Batch
from ebm_jax.training.exact import exact
from ebm_jax.training.optimizers import find_states
from ebm_jax.training.state import Trainer, TrainState
from ebm_jax.trees import filter_learned


class GradientError(NamedTuple):
    squared_bias: float
    variance: float
    squared_bias_error: float
    squared_norm: float
    bias: Network


class _RecorderState(NamedTuple):
    gradient: Any


# An optimizer that changes nothing, and stores its last gradient.
_RECORDER = optax.GradientTransformation(
    lambda model: _RecorderState(optax.tree.zeros_like(model)),
    lambda grads, *_: (optax.tree.zeros_like(grads), _RecorderState(grads)),
)


def _get_recorded_gradient(state: TrainState) -> Array:
    return ravel_pytree(find_states(state.optimizer_state, _RecorderState)[0])[0]


def gradient_error(
    key: Array,
    make_trainer: Callable[..., Trainer],
    model: Network,
    data: Data,
    *,
    weights: Any = None,
    num_repeats: int = 64,
    num_steps: int = 100,
    burn_in: int = 100,
) -> GradientError:
    """Compare an estimator with the exact gradient, at a fixed model and with full batches.

    Args:
        key: PRNG key.
        make_trainer: Takes an optimizer and `centered=`, as `ebm.pcd` and
            `partial(ebm.make_trainer, estimator)` do.
        model: A network that is small enough for `exact`.
        data: `(rows, width)`.
        weights: Sample weights, `(rows,)`.
        num_repeats: The number of independent runs.
        num_steps: The updates measured in each run.
        burn_in: The updates discarded before those.

    Returns:
        A named tuple of sums over all parameters: `squared_bias` (an unbiased estimate, so it can
        be negative), `variance`, the standard error `squared_bias_error`, and the exact gradient's
        `squared_norm`. `bias` is a pytree like the model.
    """
    if not callable(make_trainer):
        raise InputError("make_trainer must be a function, such as ebm.cd, not a built trainer")
    require_count("num_repeats", num_repeats, minimum=3)
    validate_network("gradient_error", model)
    rows: Any = take_rows(validate_states(model, data, "sample")[0], slice(None))
    batch = Batch.of(Batch(rows, jnp.asarray(as_weights(weights, len(rows)))))
    trainer, reference = (make(_RECORDER, centered=False) for make in (make_trainer, exact))

    @jax.jit
    def measure(keys: Array, model: Network, batch: Batch) -> tuple[Array, Any]:
        truth = _get_recorded_gradient(
            reference.step(reference.init(keys[0], model, batch), batch)[0]
        )

        def compute_errors(state: TrainState, _: Any) -> tuple[Array, Array]:
            error = _get_recorded_gradient(state) - truth
            return error, jnp.square(error).sum()

        def average_errors(key: Array) -> Any:
            return chains.run_chain(
                key,
                lambda _, batch, state: trainer.step(state, batch),
                batch,
                trainer.init(key, model, batch),
                num_samples=num_steps,
                burn_in=burn_in,
                observer=chains.average(compute_errors),
            )[1]

        return truth, jax.lax.map(average_errors, keys)

    results = measure(jax.random.split(key, num_repeats), model, batch)
    truth, (means, squares) = jax.tree.map(lambda x: np.asarray(x, np.float64), results)
    # Products of independent runs are unbiased for the squared bias. The error is a jackknife.
    products = means @ means.T * (1 - np.eye(num_repeats))
    squared_bias = products.sum() / (num_repeats * (num_repeats - 1))
    left_out = (products.sum() - 2 * products.sum(0)) / ((num_repeats - 1) * (num_repeats - 2))
    return GradientError(
        squared_bias=float(squared_bias),
        variance=float(squares.mean() - squared_bias),
        squared_bias_error=float(np.sqrt((num_repeats - 1) * left_out.var())),
        squared_norm=float(truth @ truth),
        bias=ravel_pytree(filter_learned(model))[1](jnp.asarray(means.mean(0), float)),
    )
