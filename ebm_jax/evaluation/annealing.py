"""The annealing loop behind AIS, RAISE, annealed sampling and trajectory tempering."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ebm_jax import network
from ebm_jax.base import EnergyModel, Kernel, KernelState
from ebm_jax.sharding import mark_varying


def anneal(
    key: Array,
    kernel: Kernel,
    get_model: Callable[[Array], EnergyModel],
    state: KernelState,
    betas: Array,
) -> tuple[KernelState, Array]:
    """Move chains along `betas`, in either direction, and return them with their log weights.

    If the chains start in equilibrium at `betas[0]`, the mean weight is an unbiased estimate of
    Z(betas[-1]) / Z(betas[0]).
    """

    def step(carry: tuple[KernelState, Array], inputs: tuple[Array, ...]) -> tuple[tuple, None]:
        state, log_weights = carry
        key, old_beta, new_beta = inputs
        model = get_model(new_beta)
        old_energy = get_model(old_beta).compute_free_energy(state.position)
        increment = old_energy - model.compute_free_energy(state.position)
        return (kernel.step(key, model, state, 1)[0], log_weights + increment), None

    inputs = jax.random.split(key, len(betas) - 1), betas[:-1], betas[1:]
    zeros = jnp.zeros(network.get_batch_shape(state.position))
    zeros = mark_varying(zeros, jax.tree.leaves(state.position)[0])
    return jax.lax.scan(step, (state, zeros), inputs)[0]


def resample_systematic(offset: Any, probabilities: Any, count: int) -> Any:
    """Select `count` indices by probability, given one uniform `offset`, in JAX or NumPy."""
    numpy = probabilities.__array_namespace__()
    return numpy.searchsorted(probabilities.cumsum()[:-1], (offset + numpy.arange(count)) / count)
