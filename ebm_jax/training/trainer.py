"""`make_trainer`: a gradient estimator and an optax optimizer as an `(init, step)` pair."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network, sharding
from ebm_jax.base import Model
from ebm_jax.errors import InputError, require_positive
from ebm_jax.network import Network, gauge
from ebm_jax.sampling import mean_field
from ebm_jax.training import centering, optimizers
from ebm_jax.training.batch import Batch
from ebm_jax.training.optimizers import IterateState, validate_optimizer
from ebm_jax.training.state import Loss, Penalty, Trainer, TrainState, get_step_key
from ebm_jax.trees import filter_learned, map_learned, merge_learned, project_parameters

Estimator = Callable[[Array, Any, Batch, Any], tuple[Any, Any, Any]]
InitEstimator = Callable[[Array, Any, Batch], Any]


class TrainerOptions(TypedDict, total=False):
    """The options of `make_trainer` that the built-in trainers forward."""

    centered: bool | None
    standardized: bool
    zero_sum: bool
    mixed_precision: bool
    penalties: Sequence[Penalty]
    axis_name: Hashable


def make_trainer(
    estimator: Estimator,
    optimizer: optax.GradientTransformation | None = None,
    *,
    init_estimator: InitEstimator | None = None,
    centered: bool | None = None,
    standardized: bool = False,
    zero_sum: bool = False,
    mixed_precision: bool = False,
    penalties: Sequence[Penalty] = (),
    axis_name: Hashable = None,
    loss: Loss | None = None,
    proxy_loss: Loss | None = None,
) -> Trainer:
    """Build a trainer of any pytree of parameters from a gradient estimator.

    After each update, every node of the model that defines `projected()` is replaced by its result.
    With a lookahead or schedule-free optimizer, `state.model` holds the evaluation parameters.

    Args:
        estimator: `(key, model, batch, state) -> (grads, state, info)`. The batch's weights sum to
            1, `grads` is the gradient of a loss to minimize, and `info` is a dict of small arrays.
        optimizer: Any optax optimizer. The default is `default_optimizer()`.
        init_estimator: `(key, model, batch) -> state`, for a stateful estimator.
        centered: Whether to use the centered gradient. By default it is used for a `Network`,
            unless the optimizer has a line search.
        standardized: Also scale each weight by the standard deviations of the units that it joins.
        zero_sum: Put categorical sites in the zero-sum gauge after every update.
        mixed_precision: Pass the estimator a network with bfloat16 weights. Parameters, updates
            and sums stay in float32.
        penalties: Terms added to the loss: those of `ebm.penalties`, or any callable pytrees.
        axis_name: The axis of an enclosing `pmap` or `shard_map` to average over. Each device then
            draws its own noise.
        loss: `(key, model, batch) -> scalar`, the function whose gradient `estimator` returns. It
            enables optimizers with a line search, such as `optax.lbfgs`, on one device.
        proxy_loss: Without `loss`, the value for optimizers that monitor one, such as
            `reduce_on_plateau`. The default is the reconstruction cross-entropy of a `Network`,
            and the norm of the gradient for another model.

    Returns:
        The trainer.

    Examples:
        >>> def estimate(key, mean, batch, state):
        ...     return mean - batch.average(batch.values), state, {}
        >>> trainer = ebm.make_trainer(estimate, optax.sgd(0.5))
        >>> rows = jnp.array([[2.0], [6.0]])
        >>> state = trainer.init(jax.random.key(0), jnp.zeros(1), rows)
        >>> trainer.step(state, rows)[0].model.tolist()
        [2.0]
    """
    if any(map(callable, jax.tree.leaves(penalties))):
        raise InputError("a penalty must be a pytree; wrap a function in jax.tree_util.Partial")
    for strength in (getattr(penalty, "strength", None) for penalty in penalties):
        if isinstance(strength, float | int):
            require_positive("a penalty's strength", strength, allow_zero=True)
    if standardized and centered is not None and not centered:
        raise InputError("standardized=True requires the centered gradient")
    transform = validate_optimizer(optimizer)
    network_options = {
        "centered": centered,
        "standardized": standardized,
        "zero_sum": zero_sum,
        "mixed_precision": mixed_precision,
    }

    def init(
        key: Array, model: Model, batch: Batch | ArrayLike, num_steps: ArrayLike = jnp.inf
    ) -> TrainState:
        for name in filter(network_options.get, network_options):
            network.require_network(f"{name}=True", model)
        model = map_learned(_as_parameter, model)
        optimizer_state = transform.init(filter_learned(model))
        is_centered = isinstance(model, Network) if centered is None else centered
        if optimizers.uses_line_search(optimizer_state):
            if loss is None or axis_name is not None or centered or standardized:
                raise InputError(
                    "an optimizer with a line search, such as optax.lbfgs, requires a trainer with "
                    "a loss (exact, mple or descent), without axis_name, centered or standardized"
                )
            is_centered = False
        estimator_key, key = jax.random.split(key)
        batch = Batch.of(batch).normalized()
        return TrainState(
            model=model,
            optimizer_state=optimizer_state,
            estimator_state=init_estimator and init_estimator(estimator_key, model, batch),
            offsets=centering.init_offsets(model) if is_centered else None,
            variances=centering.init_variances(model) if standardized else None,
            penalties=jax.tree.map(lambda x: jnp.zeros(()) + x, tuple(penalties)),
            key=key,
            step=jnp.zeros((), jnp.int32),
            num_steps=jnp.asarray(num_steps, jnp.float32),
        )

    def step(state: TrainState, batch: Batch | ArrayLike) -> tuple[TrainState, Any]:
        batch = Batch.of(batch).on_axis(axis_name).normalized().replace(step=state.step)
        key = get_step_key(state, axis_name)
        center, uncenter = centering.make_change_of_variables(
            state.model, state.offsets, state.variances
        )

        def add_update(update: Any) -> Model:
            model = map_learned(optax.apply_updates, state.model, uncenter(update))
            return project_parameters(model)

        model = state.model
        for node in optimizers.find_states(state.optimizer_state, IterateState):
            model = add_update(node.iterate_offset)
        if axis_name is not None:
            model = sharding.mark_varying(model, jax.lax.axis_index(axis_name))
        grads, estimator_state, info = estimator(
            key, model.rounded() if mixed_precision else model, batch, state.estimator_state
        )
        importance = 1 if batch.importance is None else batch.importance
        importance = (batch.weights.sum() > 0) * importance
        grads = map_learned(lambda x, grad: importance * grad.astype(x.dtype), model, grads)
        for penalty in state.penalties:
            grads = map_learned(jnp.add, grads, jax.grad(penalty, allow_int=True)(model, batch))
        grads = center(jax.tree.map(batch.pooled, filter_learned(grads)))
        # Under `optax.MultiSteps`, the progress is that of the first accumulated batch.
        first_step = state.step - getattr(state.optimizer_state, "mini_step", 0)
        update = partial(
            transform.update,
            grads,
            state.optimizer_state,
            filter_learned(state.model),
            progress=jnp.minimum(first_step / state.num_steps, 1),
        )

        def compute_objective(learned: Any, progress: Any = None) -> Array:
            candidate = merge_learned(model, learned)
            penalty = sum(penalty(candidate, batch) for penalty in state.penalties)
            return batch.pooled(importance * loss(key, candidate, batch) + penalty)  # type: ignore[misc]

        if loss is not None:
            extra: Any = {"value": compute_objective(filter_learned(model)), "grad": grads}
            if not optimizers.uses_line_search(state.optimizer_state):
                # Second-order methods differentiate it, in the optimizer's centered variables.
                extra["obj_fn"] = lambda x: compute_objective(
                    filter_learned(add_update(optax.tree.sub(x, filter_learned(state.model))))
                )
            updates, optimizer_state = update(value_fn=compute_objective, **extra)
        else:
            try:
                updates, optimizer_state = update()
            except (TypeError, ValueError):  # optax has no way to ask whether `value` is required
                value = _compute_proxy_loss(proxy_loss, key, model, batch, grads)
                updates, optimizer_state = update(value=value)
        model = add_update(updates)
        state = state.replace(model=gauge.zero_sum(model) if zero_sum else model)
        state = _update_centering(state, batch).replace(
            optimizer_state=optimizer_state, estimator_state=estimator_state, step=state.step + 1
        )
        return state, jax.tree.map(lambda x: batch.pooled(jnp.asarray(x)), info)

    return Trainer(init, step)


def _as_parameter(leaf: Any) -> Array:
    if not jnp.issubdtype(dtype := jnp.result_type(leaf), jnp.floating):
        raise InputError(
            f"learned parameters must be floating point, got {dtype}; wrap constants in Frozen"
        )
    return jnp.asarray(leaf, dtype)  # a weak type would change after one update


def _compute_proxy_loss(
    proxy_loss: Loss | None, key: Array, model: Model, batch: Batch, grads: Any
) -> Array:
    if proxy_loss is not None:
        return batch.pooled(proxy_loss(key, model, batch))
    if not isinstance(model, Network):
        return optax.tree.norm(grads)
    field = network.field(model, mean_field.infer(model, batch.values), 0)
    return -batch.pooled(batch.average(model.visible.log_probability(field, batch.values)))


def _update_centering(state: TrainState, batch: Batch) -> TrainState:
    if state.offsets is None:
        return state
    offsets, variances = jax.lax.cond(
        state.step % centering.UPDATE_PERIOD == 0,
        partial(centering.update_offsets, state.model, batch),
        lambda *unchanged: unchanged,
        state.offsets,
        state.variances,
    )
    return state.replace(offsets=offsets, variances=variances)
