"""Internal energy, entropy, free energy and heat capacity, with Boltzmann's constant set to 1."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp, softmax

from ebm_jax.base import State
from ebm_jax.errors import require_count, require_positive
from ebm_jax.evaluation import exact
from ebm_jax.inference import samples
from ebm_jax.inference.annealing import MAX_TEMPERATURES, Estimate
from ebm_jax.inference.checks import validate_network
from ebm_jax.inference.likelihood import Method, uses_enumeration
from ebm_jax.network import Network
from ebm_jax.runtime import cpu
from ebm_jax.sampling.kernels import DEFAULT_KERNEL


class Thermodynamics(NamedTuple):
    log_partition: Estimate
    internal_energy: Estimate
    entropy: Estimate
    free_energy: Estimate
    heat_capacity: Estimate


@cpu.jit
def _compute_energy_moments(model: Network, beta: Array, state: State) -> tuple[Array, Array]:
    """Return the mean and variance of E over the marginalized layers, as derivatives in β."""

    def differentiate(function: Callable, beta: Array) -> tuple[Array, Array]:
        return jax.jvp(function, (beta,), (jnp.ones_like(beta),))

    def compute_mean(beta: Array) -> Array:
        return differentiate(lambda x: model.tempered(x).compute_free_energy(state), beta)[1]

    mean, derivative = differentiate(compute_mean, beta)
    return mean, -derivative


def _pool_moments(log_weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the log of the total weight, and the mean and variance of the mixture."""
    weights = softmax(log_weights)
    mean = weights @ means
    return np.array([logsumexp(log_weights), mean, weights @ (variances + (means - mean) ** 2)])


def thermodynamics(
    key: Array,
    model: Network,
    temperature: float = 1.0,
    *,
    method: Method = "auto",
    num_samples: int = 256,
    max_temperatures: int = MAX_TEMPERATURES,
) -> Thermodynamics:
    """Compute the thermodynamic quantities of p ∝ exp(−E / T), as totals over all units.

    They are exact for up to 2²⁵ states, and otherwise come from AIS with the checks of `sample`.

    Args:
        key: PRNG key.
        model: The network.
        temperature: T.
        method: "auto", "exact" or "annealing".
        num_samples: The effective sample size of annealing.
        max_temperatures: The length of the longest annealing schedule.

    Returns:
        A named tuple of `Estimate`s: `log_partition`, `internal_energy` U = ⟨E⟩, `entropy`
        log Z + U / T, `free_energy` −T log Z and `heat_capacity` Var E / T².
    """
    validate_network("thermodynamics", model)
    require_positive("temperature", temperature)
    require_count("num_samples", num_samples)
    beta = jnp.asarray(1 / temperature, float)
    tempered = model.tempered(beta)

    def tabulate(state: State, log_weights: np.ndarray) -> np.ndarray:
        return np.array([log_weights, *_compute_energy_moments(model, beta, state)], np.float64)

    if uses_enumeration(model, method):
        chunks = (samples.enumerate_chunk(tempered, i) for i in range(exact.count_chunks(model)))
        chunk_moments = np.array([_pool_moments(*tabulate(*chunk)) for chunk in chunks])
        log_z, energy, variance = _pool_moments(*chunk_moments.T)
        influences = np.zeros((3, 1))
    else:
        result = samples.run_checked_annealing(
            key, DEFAULT_KERNEL, tempered, num_samples, None, None, max_temperatures
        ).result
        _, means, variances = table = tabulate(result.state, result.log_weights)
        log_total, energy, variance = _pool_moments(*table)
        weights = softmax(result.log_weights)
        log_z = log_total - math.log(len(weights))
        squares = variances + (means - energy) ** 2
        # Each chain's first-order contribution to the error of each estimate.
        influences = weights * np.array([np.ones(len(weights)), means - energy, squares - variance])
        influences[0] -= 1 / len(weights)

    scale = 1 / temperature
    linear_map = np.array(
        [[1, 0, 0], [0, 1, 0], [1, scale, 0], [-temperature, 0, 0], [0, 0, scale**2]]
    )
    values = linear_map @ [log_z, energy, variance]
    errors = np.linalg.norm(linear_map @ influences, axis=1)
    return Thermodynamics(*map(Estimate, values.tolist(), errors.tolist()))
