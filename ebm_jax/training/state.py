"""The trainer interface, its state, and the PRNG keys and sharding of that state."""

from collections.abc import Callable, Hashable
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import jax
import optax
from jax import Array
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike

from ebm_jax import sharding
from ebm_jax.base import Model, State
from ebm_jax.training.batch import Batch
from ebm_jax.trees import Node

Loss = Callable[[Array, Any, Batch], Array]
Penalty = Callable[[Any, Batch], Array]


class TrainState(Node):
    """Everything that the next update depends on.

    Attributes:
        model: The current parameters.
        optimizer_state: The optax state.
        estimator_state: The estimator's state, such as persistent chains.
        offsets: The centering offsets of each layer, or None.
        variances: The variances of each layer for the standardized gradient, or None.
        penalties: The terms added to the loss.
        key: A constant PRNG key. An update's noise is a function of it and of `step`.
        step: The number of updates so far.
        num_steps: The planned number of updates, for `decay_to_zero`, or infinity.
    """

    model: Model
    optimizer_state: optax.OptState
    estimator_state: Any
    offsets: State | None
    variances: State | None
    penalties: tuple[Penalty, ...]
    key: Array
    step: Array
    num_steps: Array

    def _get_repr_fields(self) -> dict[str, Any]:
        return {"step": self.step, "model": self.model}


class Init(Protocol):
    def __call__(
        self, key: Array, model: Model, batch: Batch | ArrayLike, num_steps: ArrayLike = ...
    ) -> TrainState: ...


class _TrainerFunctions(NamedTuple):
    init: Init
    step: Callable[[TrainState, Batch | ArrayLike], tuple[TrainState, Any]]


class Trainer(_TrainerFunctions):
    """A pair of pure functions.

    Attributes:
        init: `(key, model, batch, num_steps=inf) -> TrainState`.
        step: `(state, batch) -> (state, info)`. A batch is a `Batch` or a `(rows, columns)` array.
        loss: The per-row loss of a `descent` trainer, or None. `fit` validates with it if the model
            has no score of its own.
    """

    loss: Loss | None = None

    def with_loss(self, loss: Loss | None) -> "Trainer":
        trainer = Trainer(*self)
        trainer.loss = loss
        return trainer

    def __repr__(self) -> str:
        return "Trainer(init, step)"


class KeyStream(IntEnum):
    """The independent PRNG keys that wrappers around a trainer draw at each update."""

    LAYER_INPUT = 0
    LABEL = 1
    DRIFT_PROBE = 2
    RESERVOIR = 3


def _fold_in_device(key: Array, axis_name: Hashable) -> Array:
    if axis_name is None:
        return key
    sharding.require_axis(axis_name)
    return jax.random.fold_in(key, jax.lax.axis_index(axis_name))


def get_step_key(state: TrainState, axis_name: Hashable) -> Array:
    """Return the estimator's key for this update and device."""
    return _fold_in_device(jax.random.fold_in(state.key, state.step), axis_name)


def get_stream_keys(state: TrainState, axis_name: Hashable) -> Array:
    """Return the keys for this update and device, indexed by `KeyStream`."""
    key = _fold_in_device(jax.random.fold_in(state.key, ~state.step), axis_name)
    return jax.random.split(key, len(KeyStream))


def state_specs(state: TrainState, axis_name: Hashable) -> TrainState:
    """Build the partition specs of a state for `shard_map`.

    Chains, which are arrays of shape `(..., chains, width)`, are sharded and everything else is
    replicated. The estimator state counts as chains if it is an array or a plain tuple; otherwise
    only its fields named `chains` do.

    Args:
        state: A trainer's state.
        axis_name: The mesh axis to shard the chains over.

    Returns:
        A pytree like `state`, with a `PartitionSpec` for each array.
    """
    carried = state.estimator_state
    is_chains = type(carried) in (tuple, list) or hasattr(carried, "shape")
    specs = jax.tree.map(lambda _: PartitionSpec(), state)
    return specs.replace(estimator_state=sharding.make_chain_specs(carried, axis_name, is_chains))
