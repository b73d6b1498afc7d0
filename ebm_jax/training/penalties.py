"""Regularizers for `penalties=`. Each is a pytree, called as `penalty(model, batch) -> scalar`.

They are stored in the trainer's state, so a new strength causes no recompilation. Biases are never
penalized.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network
from ebm_jax.base import Model
from ebm_jax.network import Network
from ebm_jax.sampling import mean_field
from ebm_jax.training.batch import Batch
from ebm_jax.trees import TypedNode, get_learned_weights


def _sum_over_weights(function: Callable[[Array], Array], model: Model) -> Array:
    return sum(map(function, get_learned_weights(model)), jnp.zeros(()))


def _compute_magnitude(weights: Array) -> Array:
    return weights * jnp.sign(weights)  # `abs` has gradient 1 at zero, which would move zeros


class L1(TypedNode):
    """The penalty `strength` · Σ |W|."""

    strength: ArrayLike

    def __call__(self, model: Model, batch: Batch) -> Array:
        return _sum_over_weights(lambda w: _compute_magnitude(w).sum(), model) * self.strength


class L2(TypedNode):
    """The penalty `strength` · Σ W² / 2, or weight decay."""

    strength: ArrayLike

    def __call__(self, model: Model, batch: Batch) -> Array:
        return _sum_over_weights(lambda w: jnp.square(w).sum(), model) * self.strength / 2


class L2L1(TypedNode):
    """The penalty `strength` · Σⱼ (Σᵢ |Wᵢⱼ|)² / 2N for N inputs (Tubiana et al. 2019).

    It is an L1 penalty on each hidden unit in proportion to that unit's norm, so none is pruned.
    """

    strength: ArrayLike

    def __call__(self, model: Model, batch: Batch) -> Array:
        def compute_term(weights: Array) -> Array:
            return jnp.square(_compute_magnitude(weights).sum(0)).sum() / len(weights)

        return _sum_over_weights(compute_term, model) * self.strength / 2


class Sparsity(TypedNode):
    """Drives the batch mean of each hidden unit of a `Network` towards `target`.

    The unit's input gets the gradient `strength` · (batch mean − `target`). Unlike the gradient of
    a squared error, this does not vanish for a saturated unit.
    """

    strength: ArrayLike
    target: ArrayLike

    def __call__(self, model: Network, batch: Batch) -> Array:
        network.require_network("the sparsity penalty", model)
        state = jax.lax.stop_gradient(mean_field.infer(model, batch.values))
        total = jnp.zeros(())
        for index, hidden in enumerate(model.layers[1:], start=1):
            mean = batch.pooled(batch.average(jnp.asarray(state[index])))
            target = jnp.full_like(mean, self.target)
            excess = hidden.standardize(mean) - hidden.standardize(target)
            total += (hidden.energy(target) - hidden.energy(mean)).sum()
            total += (excess * batch.average(network.field(model, state, index))).sum()
        return total * self.strength
