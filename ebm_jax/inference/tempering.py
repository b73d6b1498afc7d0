"""Parallel tempering that adapts its temperatures and runs until its checks pass."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ebm_jax.base import EnergyModel, Kernel, State
from ebm_jax.diagnostics import mixing
from ebm_jax.errors import SamplingError, require_count
from ebm_jax.inference import annealing
from ebm_jax.inference.checks import validate_energy_model
from ebm_jax.network import Network
from ebm_jax.runtime import cpu
from ebm_jax.sampling import chains, gibbs, tempering
from ebm_jax.sampling.kernels import validate_kernel
from ebm_jax.sampling.paths import Path, Trajectory, path_to, trajectory_to
from ebm_jax.sampling.tempering import Replicas

_SEGMENT_STEPS = 100
_MIN_REPLICAS = 8
_MAX_REPLICAS = 128
_MIN_ROUND_TRIP_FRACTION = 0.9
_MAX_R_HAT = 1.05
_MIN_CHECKED_ROWS = 128
_REFERENCE_TEMPERATURES = 2000

_init_replicas = jax.jit(tempering.init, static_argnums=(2, 3))


class TemperingResult(NamedTuple):
    """Samples, and the diagnostics of the final round."""

    values: np.ndarray
    betas: np.ndarray
    swap_rates: np.ndarray
    round_trips: float
    autocorrelation_time: float
    r_hat: float
    log_partition: float
    num_sweeps: int


def _find_principal_component(model: EnergyModel, state: State) -> np.ndarray:
    """It separates modes even if their free energies are equal."""
    rows = np.asarray(model.visible.standardize(jnp.asarray(state[0])))
    return np.linalg.svd(rows - rows.mean(0), full_matrices=False)[2][0]


def _compute_statistics(model: EnergyModel, state: State, component: Array) -> Array:
    projection = jnp.matmul(model.visible.standardize(jnp.asarray(state[0])), component)
    return jnp.stack([model.compute_free_energy(state), projection], -1)


@cpu.jit
def _run_segment(key: Array, kernel: Kernel, path: Path, replicas: Any, component: Array) -> Any:
    def measure(replicas: Replicas, info: Any) -> tuple[Array, ...]:
        statistics = _compute_statistics(path.model, replicas.top, component)
        return statistics, info["swap_rates"], info["log_ratios"]

    sweep = partial(tempering.sweep, kernel=kernel)
    observer = chains.record(measure)
    return chains.run_chain(
        key, sweep, path, replicas, num_samples=_SEGMENT_STEPS, observer=observer
    )


@cpu.jit
def _advance(key: Array, kernel: Kernel, path: Path, replicas: Any, num_steps: int) -> Replicas:
    return chains.advance(key, partial(tempering.sweep, kernel=kernel), path, replicas, num_steps)


@partial(cpu.jit, static_argnums=4)
def _record_trace(key: Array, model: Network, state: State, component: Array, count: int) -> Array:
    observer = chains.record(lambda state, info: _compute_statistics(model, state, component))
    return chains.run_chain(key, gibbs.sweep, model, state, num_samples=count, observer=observer)[1]


def record_gibbs_trace(key: Array, model: Network, state: State, num_sweeps: int) -> np.ndarray:
    """Return `(sweeps, chains, 2)`: Gibbs chains' free energy and first principal component."""
    component = _find_principal_component(model, state)
    return np.asarray(_record_trace(key, model, state, component, num_sweeps))


def _adapt_temperatures(replicas: Replicas, swap_rates: np.ndarray) -> Replicas:
    """Aim at a swap rate of one half. The replica count only grows, to limit recompilation."""
    required = _MIN_REPLICAS * math.ceil((2 * (1 - swap_rates).sum() + 1) / _MIN_REPLICAS)
    count = min(max(required, len(replicas.betas)), _MAX_REPLICAS)
    betas = tempering.respaced(replicas.betas, swap_rates, count)
    nearest = np.abs(betas[:, None] - replicas.betas).argmin(1)
    states, crossings, parameters = jax.tree.map(
        lambda x: x[nearest], (replicas.states, replicas.crossings, replicas.kernel_parameters)
    )
    return Replicas(states, betas, replicas.parity, 0 * crossings, parameters)


def run_tempering(
    key: Array, kernel: Kernel, path: Path, num_samples: int, max_sweeps: int
) -> TemperingResult:
    init_key, sample_key, reference_key, key = jax.random.split(key, 4)
    num_sets = min(max(1 << (num_samples // 32).bit_length(), 16), 256)
    replicas = _init_replicas(init_key, path, _MIN_REPLICAS, num_sets, kernel)
    rates: Any = np.ones(_MIN_REPLICAS - 1)
    num_segments = 1
    num_sweeps = 0
    while True:
        component = _find_principal_component(path.model, replicas.top)
        replicas = _adapt_temperatures(replicas, rates)
        logs = []
        for segment_key in jax.random.split(jax.random.fold_in(key, num_sweeps), num_segments):
            replicas, log = _run_segment(segment_key, kernel, path, replicas, component)
            logs.append(jax.device_get(log))
        trace, rates, log_ratios = (np.concatenate(parts) for parts in zip(*logs, strict=True))
        rates = rates.mean(0)
        num_sweeps += len(trace)
        round_trips = np.maximum(np.asarray(replicas.crossings) - 1, 0) // 2
        fraction = (round_trips > 0).mean()
        r_hat = float(np.nanmax([1, *mixing.r_hat(trace)]))
        if fraction >= _MIN_ROUND_TRIP_FRACTION and r_hat <= _MAX_R_HAT:
            break
        if num_sweeps >= max_sweeps:
            raise SamplingError(
                f"tempering with {len(rates) + 1} replicas failed its mixing check at {num_sweeps} "
                f"sweeps: {fraction:.0%} of the states made a round trip (at least "
                f"{_MIN_ROUND_TRIP_FRACTION:.0%} must), and R-hat is {r_hat:.2f} (at most "
                f"{_MAX_R_HAT}). Raise the limit on sweeps, or train with ptt and use its ladder"
            )
        num_segments = min(2 * num_segments, math.ceil((max_sweeps - num_sweeps) / _SEGMENT_STEPS))

    log_z = float(path.compute_base_log_partition())
    log_z += float(annealing.log_mean_exp(log_ratios.T.astype(float)).sum())
    time = float(np.nanmax([1, *mixing.autocorrelation_time(trace)]))
    num_draws = math.ceil(max(num_samples, _MIN_CHECKED_ROWS) / num_sets)
    draws = []
    for draw_key in jax.random.split(sample_key, num_draws):
        replicas = _advance(draw_key, kernel, path, replicas, math.ceil(2 * time))
        draws.append(np.asarray(replicas.top[0]))
    values = np.concatenate(draws)
    if isinstance(path, Trajectory):
        reference = annealing.run_reference_ais(
            reference_key, kernel, path.model, _REFERENCE_TEMPERATURES
        )
        missed = annealing.estimate_missed_mass(reference, path.model, values, log_z)
        if missed > annealing.MAX_MISSED_MASS:
            raise SamplingError(
                "tempering failed its missed mode check: AIS from the uniform base distribution "
                f"found {missed:.0%} more mass, in a region that the ladder does not reach"
            )
    betas = np.asarray(replicas.betas)
    return TemperingResult(
        values[:num_samples],
        betas,
        rates,
        float(round_trips.mean()),
        time,
        r_hat,
        log_z,
        num_sweeps,
    )


def parallel_tempering(
    key: Array,
    model: Network,
    num_samples: int = 64,
    *,
    ladder: Sequence[Network] | None = None,
    max_sweeps: int = annealing.MAX_TEMPERATURES,
    kernel: Kernel | None = None,
) -> TemperingResult:
    """Sample by parallel tempering, and return its diagnostics too.

    Each round respaces the replicas and doubles its length, until 90% of the states make a round
    trip between the base and the model, and R-hat is at most 1.05.

    Args:
        key: PRNG key.
        model: A `Network`, or any other `EnergyModel` if `kernel` is given.
        num_samples: The number of rows.
        ladder: Training checkpoints to place the replicas along, instead of temperatures.
        max_sweeps: The limit on sweeps.
        kernel: The transition of each replica. The default is block Gibbs.

    Returns:
        A named tuple of `values` `(num_samples, width)`, `betas`, `swap_rates` per adjacent pair,
        the mean `round_trips` per state, `autocorrelation_time` in sweeps, `r_hat`,
        `log_partition` and `num_sweeps`.

    Raises:
        SamplingError: If the checks still fail at `max_sweeps`.
    """
    require_count("num_samples", num_samples)
    require_count("max_sweeps", max_sweeps)
    validate_energy_model("parallel_tempering", model)
    path = path_to(model) if ladder is None else trajectory_to(model, ladder)
    return run_tempering(key, validate_kernel(kernel), path, num_samples, max_sweeps)
