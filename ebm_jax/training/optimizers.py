"""The default optimizer, and the adapter that gives every optax optimizer one interface."""

import inspect
import logging
from typing import Any, ClassVar

import jax
import optax
from flax import struct
from jax.typing import ArrayLike

from ebm_jax.errors import InputError
from ebm_jax.trees import weight_mask

DEFAULT_LEARNING_RATE = 3e-3
DESCENT_LEARNING_RATE = 1e-3  # lower, so that fine-tuning does not undo pretraining
DEFAULT_WEIGHT_DECAY = 1e-4

_LINE_SEARCH_STATES = (
    optax.ScaleByLBFGSState,
    optax.ScaleByZoomLinesearchState,
    optax.ScaleByBacktrackingLinesearchState,
)


def decay_to_zero() -> optax.GradientTransformationExtraArgs:
    """Scale updates linearly from 1 to 0 over the run. Chain it after any optimizer.

    `fit` supplies the length of the run. In a custom loop, pass `num_steps` to `trainer.init`.

    Returns:
        An optax transformation.
    """

    def update(
        updates: Any, state: Any, params: Any = None, *, progress: Any = None, **_: Any
    ) -> tuple[Any, Any]:
        if progress is None:
            raise InputError(
                "decay_to_zero, which default_optimizer includes, did not receive `progress`. "
                "Chain it after wrappers that drop extra arguments, such as optax.lookahead"
            )
        return jax.tree.map(lambda update: (1 - progress) * update, updates), state

    return optax.GradientTransformationExtraArgs(lambda _: optax.EmptyState(), update)


def default_optimizer(
    learning_rate: ArrayLike = DEFAULT_LEARNING_RATE, weight_decay: ArrayLike = DEFAULT_WEIGHT_DECAY
) -> optax.GradientTransformation:
    """Build Adam with a linearly decaying learning rate and an L2 penalty on the weights.

    Without the penalty, Adam's normalized steps let the weights of rarely active units drift. They
    create spurious modes that no chain visits, and that can hold nearly all of the probability.

    Args:
        learning_rate: The initial learning rate.
        weight_decay: The strength of the L2 penalty. Biases are exempt.

    Returns:
        An optax optimizer.
    """
    decay = optax.add_decayed_weights(weight_decay, weight_mask)
    return optax.chain(decay, optax.adam(learning_rate), decay_to_zero())


class IterateState(struct.PyTreeNode):
    """The state of an optimizer that takes gradients away from its evaluation parameters.

    Lookahead and schedule-free optimizers relate their state to the parameters that they are given.
    Centering changes the variables of each update, so they get a private copy of the parameters,
    and the model follows the changes of their evaluation parameters.
    """

    inner_state: optax.OptState
    private_parameters: Any
    iterate_offset: Any  # the point of the next gradient minus the evaluation parameters

    stored_names: ClassVar = {"inner_state": ""}


def find_states(state: optax.OptState, state_type: Any) -> list[Any]:
    """Return the nodes of `state_type` in an optimizer state, outside any `IterateState`."""
    nodes = jax.tree.leaves(state, is_leaf=lambda x: isinstance(x, (state_type, IterateState)))
    return [node for node in nodes if isinstance(node, state_type)]


def uses_line_search(state: optax.OptState) -> bool:
    return bool(find_states(state, _LINE_SEARCH_STATES))


def _split_parameters(state: optax.OptState, parameters: Any) -> tuple[Any, Any]:
    """Return the iterate and the evaluation parameters."""
    is_lookahead = isinstance(parameters, optax.LookaheadParams)
    iterate, evaluation = parameters if is_lookahead else (parameters, parameters)
    for node in [] if is_lookahead else find_states(state, optax.contrib.ScheduleFreeState):
        # Under `optax.partition`, z covers only some of the parameters.
        evaluation = jax.tree.map(
            lambda y, z, b1=node.b1: y if isinstance(z, optax.MaskedNode) else z + (y - z) / b1,
            evaluation,
            node.z,
        )
    return iterate, evaluation


def _ignore_lookahead_warning(record: logging.LogRecord) -> bool:
    return record.module != "lookahead"


def validate_optimizer(optimizer: Any) -> optax.GradientTransformationExtraArgs:
    """Return `optimizer`, or the default for None, as one whose updates apply to the model."""
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError(f"expected an optax optimizer, such as optax.sgd(0.1), got {optimizer!r}")
    inner = optimizer or default_optimizer()
    if not isinstance(getattr(inner.update, "__self__", None), optax.MultiSteps):
        inner = optax.with_extra_args_support(inner)  # MultiSteps forwards them undeclared

    signature = inspect.signature(inner.update).parameters
    takes_any_keyword = any(x.kind is x.VAR_KEYWORD for x in signature.values())

    def init(parameters: Any) -> optax.OptState:
        # Lookahead warns about plain parameters, but only its state shows that it is present.
        logging.getLogger("absl").addFilter(_ignore_lookahead_warning)
        state = inner.init(parameters)
        logging.getLogger("absl").removeFilter(_ignore_lookahead_warning)
        zeros = optax.tree.zeros_like(parameters)
        if find_states(state, optax.LookaheadState):
            return IterateState(state, optax.LookaheadParams.init_synced(parameters), zeros)
        if find_states(state, optax.contrib.ScheduleFreeState):
            return IterateState(state, parameters, zeros)
        return state

    def update(grads: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        extra = {name: x for name, x in extra.items() if takes_any_keyword or name in signature}
        if not isinstance(state, IterateState):
            return inner.update(grads, state, params, **extra)
        parameters = state.private_parameters
        _, old_evaluation = _split_parameters(state.inner_state, parameters)
        updates, new_state = inner.update(grads, state.inner_state, parameters, **extra)
        parameters = optax.apply_updates(parameters, updates)
        iterate, evaluation = _split_parameters(new_state, parameters)
        state = IterateState(new_state, parameters, optax.tree.sub(iterate, evaluation))
        return optax.tree.sub(evaluation, old_evaluation), state

    return optax.GradientTransformationExtraArgs(init, update)
