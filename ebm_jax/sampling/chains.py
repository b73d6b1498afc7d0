"""Loops over any transition function `(key, model, state) -> (state, info)`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ebm_jax.errors import is_traced, require_count
from ebm_jax.sharding import mark_varying

type Transition = Callable[[Array, Any, Any], tuple[Any, Any]]
type Measure = Callable[[Any, Any], Any]


class Observer(NamedTuple):
    """What `run_chain` collects. Create one with `record` or `average`.

    Attributes:
        measure: Maps `(state, info)` to a pytree of arrays.
        is_averaged: Whether to keep the mean over time, or else every value.
    """

    measure: Measure
    is_averaged: bool


def record(measure: Measure = lambda state, info: state) -> Observer:
    """Return an observer that stacks `measure(state, info)` along a new leading time axis."""
    return Observer(measure, is_averaged=False)


def average(measure: Measure = lambda state, info: state) -> Observer:
    """Return an observer that keeps only the mean of `measure(state, info)` over time."""
    return Observer(measure, is_averaged=True)


def advance(key: Array, kernel: Transition, model: Any, state: Any, num_steps: int | Array) -> Any:
    """Apply a transition repeatedly.

    Args:
        key: PRNG key.
        kernel: A function `(key, model, state) -> (state, info)`, such as `gibbs.sweep`.
        model: Passed to `kernel`.
        state: The initial state.
        num_steps: The number of transitions. It may be traced.

    Returns:
        The final state.
    """
    if isinstance(num_steps, int):
        require_count("num_steps", num_steps, minimum=0)
        if num_steps == 0:
            return state
    return jax.lax.fori_loop(
        0, num_steps, lambda i, state: kernel(jax.random.fold_in(key, i), model, state)[0], state
    )


def run_chain(
    key: Array,
    kernel: Transition,
    model: Any,
    state: Any,
    *,
    num_samples: Any,
    burn_in: int = 0,
    thinning: int = 1,
    observer: Observer | None = None,
) -> tuple[Any, Any]:
    """Run a Markov chain and collect observations.

    Args:
        key: PRNG key.
        kernel: A function `(key, model, state) -> (state, info)`, such as `gibbs.sweep`.
        model: Passed to `kernel`.
        state: The initial state.
        num_samples: The number of observations. It may be traced if they are averaged.
        burn_in: The number of initial steps to discard.
        thinning: The number of steps per observation.
        observer: What to collect. The default records the states.

    Returns:
        The final state, and the observations: stacked as `(num_samples, ...)`, or their mean.
    """
    if not is_traced(num_samples):
        require_count("num_samples", num_samples)
    require_count("thinning", thinning)
    measure, is_averaged = observer or record()
    burn_in_key, key = jax.random.split(key)
    state = advance(burn_in_key, kernel, model, state, burn_in)

    def observe(state: Any, index: Array | int) -> tuple[Any, Any]:
        thinning_key, step_key = jax.random.split(jax.random.fold_in(key, index))
        state = advance(thinning_key, kernel, model, state, thinning - 1)
        state, info = kernel(step_key, model, state)
        return state, measure(state, info)

    if not is_averaged:
        return jax.lax.scan(observe, state, jnp.arange(num_samples))

    def accumulate(index: Array, carry: Any) -> Any:
        # Kahan summation, because a float32 sum stalls in a long chain.
        state, total, error = carry
        state, value = observe(state, index)
        term = jax.tree.map(jnp.subtract, value, error)
        new_total = jax.tree.map(jnp.add, total, term)
        error = jax.tree.map(lambda new, old, added: (new - old) - added, new_total, total, term)
        return state, new_total, error

    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape), jax.eval_shape(observe, state, 0)[1])
    zeros = mark_varying(zeros, jax.random.key_data(key))
    state, total, _ = jax.lax.fori_loop(0, num_samples, accumulate, (state, zeros, zeros))
    return state, jax.tree.map(lambda x: x / num_samples, total)
