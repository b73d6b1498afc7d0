"""The centered and standardized gradients, as a change of variables around any optimizer.

The optimizer sees the parameters of E = … − ((v − μ) / s)ᵀ W ((h − λ) / t), where the offsets μ and
λ track the layers' means on the data, and s and t their standard deviations. Centering alone has
s = t = 1. The model is always stored uncentered.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ebm_jax import network
from ebm_jax.base import State
from ebm_jax.network import Network
from ebm_jax.network.couplings import require_matrix
from ebm_jax.sampling import mean_field
from ebm_jax.training.batch import Batch
from ebm_jax.trees import filter_learned, merge_learned
from ebm_jax.units import Units

# Updating the offsets costs a matrix product, so they move by 10% every tenth step.
UPDATE_PERIOD = 10
_UPDATE_RATE = 0.1
_MEAN_FIELD_SWEEPS = 3
_VARIANCE_FLOOR = 0.01  # bounds the steps of the weights of a constant column


def init_offsets(model: Network) -> State:
    return tuple(layer.mean(jnp.zeros(layer.width)) for layer in model.layers)


def init_variances(model: Network) -> State:
    return tuple(layer.variance(jnp.zeros(layer.width)) for layer in model.layers)


def update_offsets(
    model: Network, batch: Batch, offsets: State, variances: State | None
) -> tuple[State, State | None]:
    """Update the moving averages of the means and variances, over all devices."""

    def update_average(average: Array, per_row: Array) -> Array:
        return average + _UPDATE_RATE * batch.pooled(batch.average(per_row - average))

    means = mean_field.infer(model, batch.values, _MEAN_FIELD_SWEEPS)
    offsets = jax.tree.map(update_average, offsets, means)
    if variances is None:
        return offsets, None
    squares = list(jax.tree.map(lambda mean, offset: jnp.square(mean - offset), means, offsets))
    for index, units in enumerate(model.layers[1:], start=1):
        squares[index] += units.variance(network.field(model, means, index))
    return offsets, jax.tree.map(update_average, variances, tuple(squares))


def _compute_scale(units: Units, variance: Any) -> Array:
    """Return the standard deviation of the standardized units."""
    _, derivative = jax.jvp(units.standardize, (variance,), (jnp.ones_like(variance),))
    return jnp.sqrt(variance * derivative**2 + _VARIANCE_FLOOR)


def make_change_of_variables(
    model: Any, offsets: State | None, variances: State | None
) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """Return two linear maps: one centers a gradient, and the other uncenters an update."""
    if offsets is None:
        return lambda gradient: gradient, lambda update: update

    def uncenter(learned: Network) -> Network:
        centered = merge_learned(model, learned)
        if variances is not None:
            scales = list(map(_compute_scale, model.layers, variances))
            couplings = (
                require_matrix("standardized=True", x).divide_weights(*(scales[i] for i in x.ends))
                for x in centered.couplings
            )
            centered = centered.replace(couplings=tuple(couplings))
        layers = (
            layer.shifted(-network.field(centered, offsets, index))
            for index, layer in enumerate(centered.layers)
        )
        return filter_learned(centered.replace(layers=tuple(layers)))

    _, push_forward = jax.linearize(uncenter, filter_learned(model))
    pull_back = jax.linear_transpose(push_forward, filter_learned(model))
    return lambda gradient: pull_back(gradient)[0], push_forward
