"""Annealed importance sampling of any length, with weights accumulated on the host in float64."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy.special import logsumexp, softmax

from ebm_jax import noise
from ebm_jax.base import AnnealingPath, EnergyModel, Kernel, KernelState, State
from ebm_jax.data import Data, compute_moments
from ebm_jax.errors import require_count
from ebm_jax.evaluation.annealing import anneal, resample_systematic
from ebm_jax.inference.checks import validate_energy_model, validate_rows
from ebm_jax.runtime import cpu
from ebm_jax.runtime.devices import Devices, shard_inputs
from ebm_jax.sampling.kernels import validate_kernel
from ebm_jax.sampling.paths import Path, path_to

MAX_TEMPERATURES = 32_000
MAX_MISSED_MASS = 0.03
_INITIAL_TEMPERATURES = 500
_SEGMENT_STEPS = 50
# Base rates are smoothed as if from at most this many rows, so that every value stays reachable.
_BASE_RATE_ROWS = 50
_MAX_COMPARED_ROWS = 512


class Estimate(NamedTuple):
    """A Monte Carlo estimate.

    Attributes:
        value: The point estimate.
        standard_error: Its standard error.
    """

    value: float
    standard_error: float


class AnnealingResult(NamedTuple):
    """Chains at the end of a path. Each weight estimates Z, or 1 / Z after a reverse run."""

    state: State
    log_weights: np.ndarray
    increment_deviations: np.ndarray  # per segment, the standard deviation of the log increments

    @property
    def effective_size(self) -> float:
        return float(1 / np.square(softmax(self.log_weights)).sum())

    @property
    def log_partition(self) -> Estimate:
        count = len(self.log_weights)
        relative_variance = max(count / self.effective_size - 1, 0) / (count - 1)
        return Estimate(float(log_mean_exp(self.log_weights)), math.sqrt(relative_variance))


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    return logsumexp(values, axis=-1) - math.log(values.shape[-1])


def make_base_rate_path(
    model: EnergyModel, rows: Data | None, weights: np.ndarray | None = None
) -> Path:
    """Return the path from independent units fitted to `rows`, or from uniform ones."""
    if rows is None:
        return path_to(model)
    moments = compute_moments(rows, weights)
    smoothed = moments._replace(num_rows=min(moments.num_rows, _BASE_RATE_ROWS))
    return path_to(model, model.visible.matched_to(smoothed))


@jax.jit
def _init_chains(key: Array, kernel: Kernel, path: Any, beta: Any, position: State) -> KernelState:
    return kernel.init(jax.random.fold_in(key, 2**31), path.get_model(beta), position)


@cpu.jit
def _anneal_segment(key: Array, kernel: Kernel, path: Any, chains: Any, betas: Array) -> Any:
    return anneal(key, kernel, path.get_model, chains, betas)


_sample_base = jax.jit(lambda path, key, count: path.sample_base(key, count), static_argnums=2)
_compute_base_log_partition = jax.jit(lambda path: path.compute_base_log_partition())


def _run_segments(
    key: Array, kernel: Kernel, path: AnnealingPath, position: State, betas: Any, base_sign: int
) -> AnnealingResult:
    betas = betas.astype(jax.dtypes.canonicalize_dtype(float))
    chains = _init_chains(key, kernel, path, betas[0], position)
    segments = []
    for start in range(0, len(betas) - 1, _SEGMENT_STEPS):
        segment_betas = betas[start : start + _SEGMENT_STEPS + 1]
        segment_key = jax.random.fold_in(key, start)
        chains, increment = _anneal_segment(segment_key, kernel, path, chains, segment_betas)
        segments.append(np.asarray(increment, np.float64))
    increments = np.array(segments)
    log_weights = increments.sum(0) + base_sign * float(_compute_base_log_partition(path))
    return AnnealingResult(chains.position, log_weights, increments.std(1))


def run_forward(
    key: Array, kernel: Kernel, path: AnnealingPath, betas: np.ndarray, num_chains: int
) -> AnnealingResult:
    start_key, key = jax.random.split(key)
    return _run_segments(key, kernel, path, _sample_base(path, start_key, num_chains), betas, 1)


def run_reverse(
    key: Array, kernel: Kernel, path: AnnealingPath, betas: np.ndarray, position: State
) -> AnnealingResult:
    # The time reversal of a forward run begins with a step at β = 1 and needs none at β = 0.
    return _run_segments(key, kernel, path, position, np.append(1.0, betas[::-1]), -1)


def run_reference_ais(
    key: Array, kernel: Kernel, model: EnergyModel, length: int
) -> AnnealingResult:
    """Run AIS from the uniform base distribution, which can find modes far from the data."""
    num_chains = 256 if length <= 2000 else 64
    return run_forward(key, kernel, path_to(model), np.linspace(0, 1, length), num_chains)


def estimate_missed_mass(
    reference: AnnealingResult, model: EnergyModel, rows: Any, log_partition: float
) -> float:
    """Return the mass that `reference` found outside the range of `rows`, relative to their Z.

    A missed mode of moderate weight is within the error of log Z, but is visible along the leading
    principal components.
    """
    reference_rows: Any = reference.state[0]
    ours = np.asarray(model.visible.standardize(rows))
    theirs = np.asarray(model.visible.standardize(reference_rows[:_MAX_COMPARED_ROWS]))
    pooled = np.concatenate([ours[:_MAX_COMPARED_ROWS], theirs])
    components = np.linalg.svd(pooled - pooled.mean(0), full_matrices=False)[2][:3].T
    ours = ours @ components
    theirs = theirs @ components
    margin = ours.std(0) / 2 + 1e-3
    is_outside = ((theirs < ours.min(0) - margin) | (theirs > ours.max(0) + margin)).any(1)
    log_weights = np.where(is_outside, reference.log_weights[:_MAX_COMPARED_ROWS], -np.inf)
    return math.exp(min(log_mean_exp(log_weights) - log_partition, 0))


def resample(key: Array, result: AnnealingResult, count: int) -> np.ndarray:
    """Select `count` chain indices by weight, in random order."""
    generator = noise.host_generator(key)
    indices = resample_systematic(generator.random(), softmax(result.log_weights), count)
    return generator.permutation(indices)


@dataclass
class ScheduleSearch:
    """Rounds of ever longer annealing, each adapted to the results of the one before."""

    kernel: Kernel
    model: EnergyModel
    path: Any
    pilot: tuple[np.ndarray, AnnealingResult] | None = None
    references: list[AnnealingResult] = field(default_factory=list)

    def iter_rounds(self, key: Array, max_temperatures: int) -> Iterator[tuple[Array, np.ndarray]]:
        """Yield five keys and the values of β for each round."""
        require_count("max_temperatures", max_temperatures, minimum=2)
        for exponent in itertools.count():
            length = min(_INITIAL_TEMPERATURES * 4**exponent, max_temperatures)
            yield jax.random.split(jax.random.fold_in(key, length), 5), self._make_schedule(length)
            if length == max_temperatures:
                return

    def _make_schedule(self, length: int) -> np.ndarray:
        """Space β evenly, or more densely where the weights of the pilot run varied most."""
        grid = np.linspace(0, 1, length)
        if self.pilot is None:
            return grid
        betas, result = self.pilot
        knots = np.append(betas[:-1:_SEGMENT_STEPS], 1)
        deviations = result.increment_deviations
        distance = np.append(0, np.cumsum(deviations + deviations.mean() / 4 + 1e-12))
        return np.interp(grid * distance[-1], distance, knots)

    def add_reference(self, key: Array, length: int) -> AnnealingResult:
        self.references.append(run_reference_ais(key, self.kernel, self.model, length))
        return self.references[-1]

    def restart(self, path: Path) -> None:
        self.path = path
        self.pilot = None

    def update(self, key: Array, betas: np.ndarray, run: AnnealingResult) -> AnnealingResult | None:
        """Record a forward run. If a reference found more mass, restart there and return it.

        AIS overestimates log Z by d nats with probability below exp(−d). Earlier references need a
        wide margin, because their chance excess would persist through every later round.
        """
        self.pilot = betas, run
        log_z, error = run.log_partition
        error = math.hypot(error, self.references[-1].log_partition.standard_error)
        margins = [5.0] * (len(self.references) - 1) + [0.1 + min(4 * error, 2)]
        pairs = zip(self.references, margins, strict=True)
        higher = [x for x, margin in pairs if x.log_partition.value > log_z + margin]
        if highest := max(higher, key=lambda x: x.log_partition.value, default=None):
            rows = np.asarray(highest.state[0])[resample(key, highest, _BASE_RATE_ROWS)]
            self.restart(make_base_rate_path(self.model, rows))
        return highest


def ais(
    key: Array,
    model: EnergyModel,
    data: Data | None = None,
    *,
    num_temperatures: int = 10_000,
    num_chains: int = 256,
    kernel: Kernel | None = None,
    devices: Devices = None,
) -> Estimate:
    """Estimate log Z by annealed importance sampling (Neal 2001), with evenly spaced β.

    The estimate is biased low, sometimes by far more than its standard error. `log_likelihood`
    checks it against the reverse estimate.

    Args:
        key: PRNG key.
        model: A `Network`, or any other `EnergyModel` if `kernel` is given.
        data: `(rows, width)`, whose base rates define the initial distribution. The default is the
            uniform base distribution.
        num_temperatures: The number of values of β, including 0 and 1.
        num_chains: The number of independent chains.
        kernel: The transition at each temperature. The default is block Gibbs.
        devices: A count, "all" or a list of devices to shard the chains over.

    Returns:
        log Z and its standard error.

    Examples:
        >>> model = ebm.rbm.from_arrays(np.eye(3), np.zeros(3), np.zeros(3))
        >>> estimate = ebm.ais(jax.random.key(0), model, num_temperatures=101)
        >>> bool(abs(estimate.value - ebm.rbm.log_partition(model)) < 0.05)
        True
    """
    require_count("num_temperatures", num_temperatures, minimum=2)
    require_count("num_chains", num_chains, minimum=2)
    kernel = validate_kernel(kernel)
    validate_energy_model("ais", model)
    rows = None if data is None else validate_rows(model, data, allows_missing=True)[0]
    with shard_inputs(devices, key, make_base_rate_path(model, rows)) as (key, path):
        betas = np.linspace(0, 1, num_temperatures)
        return run_forward(key, kernel, path, betas, num_chains).log_partition
