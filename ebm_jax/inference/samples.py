"""Samples from the model's distribution, with checks on the weight of each mode."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import softmax

from ebm_jax import noise
from ebm_jax.base import DirectedModel, EnergyModel, Kernel, Model, State, UnnormalizedModel
from ebm_jax.data import Data
from ebm_jax.data.labels import encode_labels
from ebm_jax.errors import (
    InputError,
    SamplingError,
    require_choice,
    require_count,
    require_positive,
)
from ebm_jax.evaluation import exact, labelled
from ebm_jax.inference import annealing, tempering
from ebm_jax.inference.annealing import MAX_TEMPERATURES, AnnealingResult
from ebm_jax.inference.checks import check_model
from ebm_jax.inference.likelihood import (
    Method,
    compute_chunk_log_masses,
    get_base_rate_rows,
    uses_enumeration,
)
from ebm_jax.inference.rows import validate_states
from ebm_jax.models import capabilities
from ebm_jax.network import Network
from ebm_jax.network.couplings import Dense
from ebm_jax.runtime import cpu
from ebm_jax.runtime.devices import Devices, shard_inputs
from ebm_jax.sampling import gibbs
from ebm_jax.sampling.kernels import DEFAULT_KERNEL, validate_kernel
from ebm_jax.sampling.paths import Path, path_to, temper_model, trajectory_to
from ebm_jax.trees import Frozen
from ebm_jax.units.categorical import Categorical, Restricted

Sampler = Literal[Method, "pt", "ptt"]

_CHAINS_PER_RUN = 256
_MIN_EFFECTIVE_FRACTION = 0.2
_MIN_EFFECTIVE_SIZE = 100
_FINAL_STEPS = 200
_MAX_DRIFT_ERRORS = 4
_DRIFT_TOLERANCE = 0.1  # nats

enumerate_chunk = jax.jit(exact.enumerate_chunk)
_sample_visible = jax.jit(partial(gibbs.update_layer, layer=0))
_compute_free_energy = jax.jit(lambda model, state: model.compute_free_energy(state))
_sample_directed = jax.jit(lambda key, model, count: model.sample(key, count), static_argnums=2)
_sample_data = jax.jit(lambda key, model, values: model.sample_data(key, values))


class AnnealedSamples(NamedTuple):
    result: AnnealingResult
    values: np.ndarray  # resampled from it
    num_temperatures: int


def sample(
    key: Array,
    model: Model,
    num_samples: int = 64,
    *,
    label: int | str | None = None,
    allowed: Any = None,
    temperature: float = 1.0,
    data: Data | None = None,
    ladder: Sequence[Network] | None = None,
    num_sweeps: int | None = None,
    method: Sampler = "auto",
    max_temperatures: int = MAX_TEMPERATURES,
    kernel: Kernel | None = None,
    devices: Devices = None,
    on_done: Callable[[str], Any] = lambda description: None,
) -> np.ndarray:
    """Sample visible rows from a model.

    Samples are exact if a layer has at most 2²⁵ states. Otherwise AIS chains are resampled by
    weight, and the schedule is lengthened until its checks pass. In a belief network this applies
    to the top RBM, and the layers below are sampled ancestrally. A VAE is always sampled exactly.

    Args:
        key: PRNG key.
        model: Any generative model. An `EnergyModel` other than a `Network` needs `kernel`.
        num_samples: The number of rows.
        label: Condition on this class.
        allowed: Condition on a mask `(sites, categories)` of the categories that each site may
            take, such as `Schema.allowed` builds from a template.
        temperature: T in p ∝ exp(−E / T).
        data: Rows whose base rates define the initial distribution of annealing. It is optional.
        ladder: Training checkpoints to anneal through, such as `run.ladder`. Clustered data needs
            it.
        num_sweeps: Instead run this many kernel steps from the base distribution, with no checks.
            Modes then get the weight of their basins of attraction, not their probability.
        method: "auto", "exact", "annealing", "pt" for `parallel_tempering`, or "ptt" for tempering
            along `ladder`.
        max_temperatures: The length of the longest schedule, or the limit on tempering sweeps.
        kernel: The transition, wherever one is needed. The default is block Gibbs.
        devices: A count, "all" or a list of devices to shard the chains over.
        on_done: Called with a description of the method that was used.

    Returns:
        An array `(num_samples, width)`.

    Raises:
        SamplingError: If a check still fails at `max_temperatures`. The message names it.

    Examples:
        >>> model = ebm.rbm.from_arrays(np.zeros((3, 2)), [-20, 20, 20], np.zeros(2))
        >>> ebm.sample(jax.random.key(0), model, 2).tolist()
        [[0.0, 1.0, 1.0], [0.0, 1.0, 1.0]]
    """
    require_count("num_samples", num_samples)
    require_positive("temperature", temperature)
    require_choice("method", method, get_args(Sampler))
    kernel = validate_kernel(kernel)
    if method == "ptt" and ladder is None:
        raise InputError('method="ptt" requires a ladder of checkpoints, such as run.ladder')
    if num_sweeps is not None and method != "auto":
        raise InputError(f"num_sweeps cannot be combined with method={method!r}")
    check_model(model)
    if allowed is not None:
        model = _restrict_categories(model, allowed)
        ladder = ladder and [_restrict_categories(x, allowed) for x in ladder]
    with shard_inputs(devices, key, model, ladder) as (key, model, ladder):
        if isinstance(model, DirectedModel):
            if (label, temperature, num_sweeps, method) != (None, 1, None, "auto"):
                raise InputError(
                    "a VAE is sampled exactly: it takes no label, temperature or method"
                )
            on_done("ancestral sampling from the prior")
            return np.asarray(_sample_directed(key, model, num_samples))
        base_key, data_key, key = jax.random.split(key, 3)
        unnormalized = capabilities.require_capability(model, UnnormalizedModel)
        rows = None
        if data is not None:
            states, _ = validate_states(model, data, "sample", allows_missing=True)
            rows, _ = get_base_rate_rows(base_key, unnormalized, states, None)
        checkpoints = [*(ladder or ()), unnormalized.energy_model]
        if label is not None:
            checkpoints = _condition_on_label(unnormalized, checkpoints, label)
            rows = None if rows is None else rows[:, : checkpoints[-1].visible.width]
        target = (
            checkpoints[-1] if temperature == 1 else temper_model(checkpoints[-1], 1 / temperature)
        )
        path = None if ladder is None or method == "pt" else trajectory_to(target, checkpoints)
        values, description = _sample_energy_model(
            key, kernel, target, num_samples, rows, path, num_sweeps, method, max_temperatures
        )
        on_done(description)
        if isinstance(unnormalized, capabilities.EnergyAdapter):
            return values
        return np.asarray(_sample_data(data_key, unnormalized, values))


def _restrict_categories(model: Model, allowed: Any) -> Network:
    if not isinstance(model, Network) or type(units := model.visible) is not Categorical:
        raise InputError("a template requires an undirected model of categorical sites")
    mask = np.asarray(allowed, bool)
    if mask.shape != (shape := (units.num_sites, units.num_categories)):
        raise InputError(f"allowed must have shape {shape}, got {mask.shape}")
    if not mask.any(1).all():
        raise InputError(f"nothing is allowed at site {mask.any(1).argmin() + 1}, counted from 1")
    visible = Restricted(units.bias, units.num_categories, Frozen(jnp.asarray(mask.ravel(), float)))
    return model.replace(layers=(visible, *model.layers[1:]))


def _condition_on_label(model: Model, checkpoints: list, label: int | str) -> list[Network]:
    if (classes := capabilities.get_classes(model)) is None:
        raise InputError("this model has no label to condition on")
    index = int(encode_labels([label], classes)[0])
    return [labelled.condition_on_label(checkpoint, index) for checkpoint in checkpoints]


def _sample_energy_model(
    key: Array,
    kernel: Kernel,
    model: Any,
    count: int,
    rows: Data | None,
    path: Path | None,
    num_sweeps: int | None,
    method: Sampler,
    max_temperatures: int,
) -> tuple[np.ndarray, str]:
    """Return the samples and a description of the method."""
    route = "" if path is None else " along the run's ladder"
    if num_sweeps is not None:
        require_count("num_sweeps", num_sweeps)
        run_chains = partial(
            _run_from_base, kernel, annealing.make_base_rate_path(model, rows), num_sweeps
        )
        couplings = model.couplings if isinstance(model, Network) else ()
        matrices = (x for x in couplings if isinstance(x, Dense))
        matrix_side = max((min(x.shape) for x in matrices), default=0)
        steps = "Gibbs sweeps" if kernel is DEFAULT_KERNEL else "kernel steps"
        values = cpu.run_chain_blocks(run_chains, key, count, matrix_side)
        return values, f"{num_sweeps} {steps}, with no check that they mixed"
    if method in ("pt", "ptt"):
        run = tempering.run_tempering(key, kernel, path or path_to(model), count, max_temperatures)
        return run.values, (
            f"parallel tempering with {len(run.betas)} replicas{route}, "
            f"swap rate {run.swap_rates.mean():.2f}, R-hat {run.r_hat:.3f}"
        )
    if uses_enumeration(model, method):
        return _sample_exactly(key, model, count), "exact enumeration"
    result, values, length = run_checked_annealing(
        key, kernel, model, count, rows, path, max_temperatures
    )
    size = f"{result.effective_size:.0f} effective chains"
    return values, f"annealing over {length} temperatures{route}, {size}"


@jax.jit
def _run_kernel(key: Array, kernel: Kernel, model: Any, position: State, num_steps: int) -> State:
    chains = kernel.init(jax.random.fold_in(key, 2**31), model, position)
    return kernel.step(key, model, chains, num_steps)[0].position


@partial(cpu.jit, static_argnums=4)
def _run_from_base(kernel: Kernel, path: Path, num_steps: int, key: Array, count: int) -> Array:
    start_key, key = jax.random.split(key)
    return _run_kernel(key, kernel, path.model, path.sample_base(start_key, count), num_steps)[0]


def _take_chains(state: State, indices: np.ndarray) -> State:
    return jax.tree.map(lambda x: np.asarray(x)[indices], state)


def _concatenate_chains(states: list[State]) -> State:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *states)


def _sample_exactly(key: Array, model: Network, num_samples: int) -> np.ndarray:
    """Sample chunks by their mass, then states within them, then the visible layer given those."""
    if isinstance(model, Network) and not model.couplings:
        return np.asarray(model.visible.sample(key, jnp.zeros((num_samples, model.visible.width))))
    host_key, visible_key = jax.random.split(key)
    generator = noise.host_generator(host_key)
    masses = softmax(np.asarray(compute_chunk_log_masses(model), np.float64))
    counts = generator.multinomial(num_samples, masses)
    parts = []
    for chunk in np.flatnonzero(counts):
        state, log_scores = enumerate_chunk(model, int(chunk))
        probabilities = softmax(np.asarray(log_scores, np.float64))
        indices = generator.choice(len(probabilities), counts[chunk], p=probabilities)
        parts.append(_take_chains(state, indices))
    state = _take_chains(_concatenate_chains(parts), generator.permutation(num_samples))
    return np.asarray(_sample_visible(visible_key, model, state) if state[0] is None else state[0])


def run_checked_annealing(
    key: Array,
    kernel: Kernel,
    model: EnergyModel,
    num_samples: int,
    rows: Data | None,
    path: Path | None,
    max_temperatures: int,
) -> AnnealedSamples:
    """Anneal along `path`, or from the base rates of `rows`, until the checks pass."""
    count = max(num_samples, _MIN_EFFECTIVE_SIZE)
    search = annealing.ScheduleSearch(kernel, model, path)
    rejected: list[AnnealingResult] = []
    for keys, betas in search.iter_rounds(key, max_temperatures):
        reference_key, forward_key, resample_key, final_key, path_key = keys
        reference = search.add_reference(reference_key, len(betas))
        if search.path is None:
            base_rows = np.asarray(reference.state[0]) if rows is None else rows
            search.path = annealing.make_base_rate_path(model, base_rows)
        result = _run_to_effective_size(forward_key, kernel, search.path, betas, count)
        indices = annealing.resample(resample_key, result, count)
        start = _take_chains(result.state, indices)
        end = _run_kernel(final_key, kernel, model, start, _FINAL_STEPS)
        drift = _compute_free_energy(model, end) - _compute_free_energy(model, start)
        higher = search.update(path_key, betas, result)
        if failure := _find_failed_check(result, higher, indices, np.asarray(drift, np.float64)):
            continue
        missed = max(
            annealing.estimate_missed_mass(x, model, result.state[0], result.log_partition.value)
            for x in (reference, *rejected)
        )
        if not missed > annealing.MAX_MISSED_MASS:
            return AnnealedSamples(result, np.asarray(end[0])[:num_samples], len(betas))
        failure = f"missed mode check: chains from another start found {missed:.0%} more mass"
        search.restart(path_to(model))
        rejected.append(result)
    raise SamplingError(
        f"annealing over {max_temperatures} temperatures failed its {failure}. Raise "
        "max_temperatures=, or pass num_sweeps= for Gibbs sampling without checks"
    )


def _get_effective_fraction(result: AnnealingResult) -> float:
    return result.effective_size / len(result.log_weights)


def _run_to_effective_size(
    key: Array, kernel: Kernel, path: Path, betas: np.ndarray, size: int
) -> AnnealingResult:
    """Add chains until their effective sample size reaches `size`, or their weights degenerate."""
    runs: list[AnnealingResult] = []
    while True:
        run_key = jax.random.fold_in(key, len(runs))
        runs.append(annealing.run_forward(run_key, kernel, path, betas, _CHAINS_PER_RUN))
        pooled = runs[0]._replace(log_weights=np.concatenate([x.log_weights for x in runs]))
        is_degenerate = not _get_effective_fraction(pooled) >= _MIN_EFFECTIVE_FRACTION
        if pooled.effective_size >= size or is_degenerate:
            return pooled._replace(state=_concatenate_chains([x.state for x in runs]))


def _find_failed_check(
    result: AnnealingResult, higher: AnnealingResult | None, indices: np.ndarray, drift: np.ndarray
) -> str | None:
    if not (fraction := _get_effective_fraction(result)) >= _MIN_EFFECTIVE_FRACTION:
        return (
            f"effective sample size check: it is {fraction:.1%} of the chains, "
            f"and must be {_MIN_EFFECTIVE_FRACTION:.0%}"
        )
    if higher:
        return (
            "missed mode check: chains from another start found log Z = "
            f"{higher.log_partition.value:.2f}, against {result.log_partition.value:.2f}"
        )
    # Copies of one chain share their start, so they count once in the standard error.
    error = np.linalg.norm(np.bincount(indices, drift - drift.mean())) / len(drift)
    if abs(drift.mean()) > _DRIFT_TOLERANCE + _MAX_DRIFT_ERRORS * error:
        return f"equilibrium check: further steps changed the free energy by {drift.mean():.2f}"
    return None
