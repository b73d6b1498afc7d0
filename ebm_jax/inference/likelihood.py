"""The log-likelihood of data: exact where possible, and otherwise bracketed by AIS and RAISE."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp

from ebm_jax import noise
from ebm_jax.base import DirectedModel, EnergyModel, Kernel, Model, State, UnnormalizedModel
from ebm_jax.data import Data, RowView, as_weights, compute_moments, take_rows
from ebm_jax.errors import InputError, require_choice, require_count
from ebm_jax.evaluation import exact
from ebm_jax.inference import annealing, importance, imputation
from ebm_jax.inference.annealing import MAX_TEMPERATURES, Estimate
from ebm_jax.inference.results import Likelihood, compute_mean_error, pool_likelihoods
from ebm_jax.inference.rows import (
    Binarize,
    apply_to_rows,
    average_rows,
    make_row_keys,
    validate_states,
)
from ebm_jax.models import capabilities
from ebm_jax.network import Network
from ebm_jax.runtime import cpu
from ebm_jax.runtime.devices import Devices, shard_inputs
from ebm_jax.sampling import missing
from ebm_jax.sampling.kernels import validate_kernel
from ebm_jax.sampling.paths import Path, trajectory_to
from ebm_jax.units import Units

Method = Literal["auto", "exact", "annealing"]

_MAX_GAP = 0.5  # nats between AIS and RAISE
_CHAINS_PER_ROW = 4
_DRAWS_PER_ROW = 16
_BASE_RATE_ROWS = 1000
# Noise must not pass for agreement. With fewer effective chains the standard error is unreliable,
# and a larger standard error comes from a few rows that annealing cannot reach.
_MIN_EFFECTIVE_FRACTION = 0.1
_MAX_STANDARD_ERROR = 1 / 3

compute_chunk_log_masses = cpu.jit(exact.compute_chunk_log_masses)
_fill_missing = jax.jit(missing.fill)
_sample_energy_state = jax.jit(capabilities.sample_energy_state)


def uses_enumeration(model: EnergyModel, method: Method) -> bool:
    require_choice("method", method, ("auto", "exact", "annealing"))
    is_enumerable = exact.find_enumerable_layers(model) is not None
    return method == "exact" or (method == "auto" and is_enumerable)


def log_likelihood(
    key: Array,
    model: Model,
    data: Data,
    *,
    weights: Any = None,
    binarize: Binarize = "sample",
    method: Method = "auto",
    ladder: Sequence[Network] | None = None,
    log_partition: float | None = None,
    max_temperatures: int = MAX_TEMPERATURES,
    num_chains: int = 256,
    num_reverse_rows: int = 100,
    num_draws: int = importance.DEFAULT_DRAWS,
    kernel: Kernel | None = None,
    devices: Devices = None,
    on_round: Callable[[Likelihood], Any] = lambda _: None,
) -> Likelihood:
    """Compute the mean log-likelihood of data, exactly if a layer has at most 2²⁵ states.

    Otherwise the annealing schedule is lengthened until AIS and reverse AIS (RAISE) agree within
    0.5 nat or three standard errors. If it reaches `max_temperatures` first, the result is the
    lower of the two and `converged` is False.

    For a belief network or a DBM the value is a variational lower bound. A VAE is scored by
    importance sampling. Multinomial units are scored given each row's counts, so each distinct
    document length needs its own log Z.

    Args:
        key: PRNG key.
        model: Any generative model. An `EnergyModel` other than a `Network` needs `kernel`.
        data: `(rows, width)`. For a `Network`, NaN marks missing values, which are marginalized by
            enumeration or clamped block Gibbs sampling.
        weights: Sample weights, `(rows,)`.
        binarize: "sample" or "threshold", for values in (0, 1) under Bernoulli units.
        method: "auto", "exact" or "annealing".
        ladder: Training checkpoints to anneal through, such as `run.ladder`.
        log_partition: A known log Z. It skips annealing, and puts several calls on one scale.
        max_temperatures: The length of the longest annealing schedule.
        num_chains: The number of AIS chains.
        num_reverse_rows: The number of rows at which RAISE starts.
        num_draws: The importance samples per row, for a VAE.
        kernel: The transition at each temperature. The default is block Gibbs.
        devices: A count, "all" or a list of devices to shard the chains and rows over.
        on_round: Called with the result at each schedule length.

    Returns:
        The value in nats per example, with its standard error, method and per-row values.

    Examples:
        >>> model = ebm.rbm.from_arrays(np.zeros((3, 2)), np.zeros(3), np.zeros(2))
        >>> print(ebm.log_likelihood(jax.random.key(0), model, [[0, 1, 1]]))
        -2.08 nats per example (exact)
    """
    kernel = validate_kernel(kernel)
    with shard_inputs(devices, key, model, ladder) as (key, model, ladder):
        rows, binarized = validate_states(model, data, binarize, allows_missing=True)
        weights = as_weights(weights, rows.shape[0])
        if isinstance(model, DirectedModel):
            if method != "auto":
                raise InputError(f"a VAE is scored by importance sampling, got method={method!r}")
            return importance.estimate_log_likelihood(
                key, model, rows, weights, binarized, num_draws
            )
        model = capabilities.require_capability(model, UnnormalizedModel)
        score = partial(
            _score_rows,
            kernel=kernel,
            binarized=binarized,
            method=method,
            ladder=ladder,
            log_partition=log_partition,
            max_temperatures=max_temperatures,
            num_chains=num_chains,
            num_reverse_rows=num_reverse_rows,
            on_round=on_round,
        )
        if not model.energy_model.visible.has_counts:
            return score(key, model, rows, weights)
        if log_partition is not None:
            raise InputError("log_partition must be None for counts: each length has its own log Z")
        return _score_by_counts(key, model, rows, weights, score)


def _get_counts(model: UnnormalizedModel, x: Array) -> Array:
    return model.visible.counts(x)


def _score_by_counts(
    key: Array, model: UnnormalizedModel, rows: Data, weights: np.ndarray, score: Callable
) -> Likelihood:
    """Score each group of rows with equal counts under the model with those counts."""
    counts = apply_to_rows(_get_counts, model, rows)
    groups = np.unique(counts, axis=0, return_inverse=True)[1].ravel()
    parts = []
    scores = np.empty(len(groups))
    for group in range(groups.max() + 1):
        indices = np.flatnonzero(groups == group)
        example = _sample_energy_state(key, model, take_rows(rows, indices[:1]))[0][0]
        group_model = model.with_energy_model(model.energy_model.with_counts_of(example))
        group_weights = as_weights(
            weights[indices] if weights[indices].any() else None, len(indices)
        )
        group_key = jax.random.fold_in(key, group)
        parts.append(score(group_key, group_model, RowView(rows, indices), group_weights))
        scores[indices] = parts[-1].per_row
    return pool_likelihoods(parts, np.bincount(groups, weights) / len(weights), scores)


def _score_rows(
    key: Array,
    model: UnnormalizedModel,
    rows: Data,
    weights: np.ndarray,
    *,
    kernel: Kernel,
    binarized: Binarize | None,
    method: Method,
    ladder: Sequence[Network] | None,
    log_partition: float | None,
    max_temperatures: int,
    num_chains: int,
    num_reverse_rows: int,
    on_round: Callable[[Likelihood], Any],
) -> Likelihood:
    """Return the likelihood of rows that share one Z."""
    energy_model = model.energy_model
    score_key, base_key, key = jax.random.split(key, 3)
    log_scores, errors, fingerprints, is_incomplete = apply_to_rows(
        _compute_log_scores, model, rows, score_key
    )
    if (incomplete := np.flatnonzero(is_incomplete)).size:
        log_scores[incomplete], errors[incomplete] = imputation.compute_log_scores(
            score_key, energy_model, rows, incomplete
        )
    log_scores = log_scores.astype(np.float64)
    mean_score = average_rows(log_scores, weights)
    score_error = compute_mean_error(errors, fingerprints, weights)

    def normalize(log_z: Estimate) -> Estimate:
        return Estimate(mean_score - log_z.value, math.hypot(log_z.standard_error, score_error))

    def make_result(log_z: Estimate, converged: bool = True, **details: Any) -> Likelihood:
        return Likelihood(
            *normalize(log_z),
            converged=converged and imputation.are_errors_acceptable(errors[incomplete]),
            num_incomplete=len(incomplete),
            log_partition=log_z.value,
            is_bound=model.is_bound,
            binarized=binarized,
            per_row=log_scores - log_z.value,
            **details,
        )

    if log_partition is not None:
        return make_result(Estimate(log_partition, 0.0), method="given")
    if uses_enumeration(energy_model, method):
        log_z = float(logsumexp(np.asarray(compute_chunk_log_masses(energy_model), np.float64)))
        return make_result(
            Estimate(log_z, 0.0), method="ais" if errors[incomplete].any() else "exact"
        )

    require_count("num_chains", num_chains, minimum=2)
    require_count("num_reverse_rows", num_reverse_rows, minimum=2)
    if ladder is None:
        base_rows = get_base_rate_rows(base_key, model, rows, weights)
        data_path = annealing.make_base_rate_path(energy_model, *base_rows)
    else:
        data_path = trajectory_to(energy_model, ladder)
    search = annealing.ScheduleSearch(kernel, energy_model, data_path)
    for keys, betas in search.iter_rounds(key, max_temperatures):
        forward_key, row_key, reverse_key, reference_key, path_key = keys
        forward = annealing.run_forward(forward_key, kernel, search.path, betas, num_chains)
        starts = _sample_row_states(row_key, model, rows, weights, num_reverse_rows)
        low = forward.log_partition
        high = _run_raise(reverse_key, kernel, data_path, betas, starts)
        error = math.hypot(low.standard_error, high.standard_error)
        converged = (
            forward.effective_size >= _MIN_EFFECTIVE_FRACTION * num_chains
            and error <= _MAX_STANDARD_ERROR
            and abs(high.value - low.value) <= max(_MAX_GAP, 3 * error)
        )
        # AIS and RAISE can miss the same mode, so a third run starts from the uniform base.
        search.add_reference(reference_key, len(betas))
        if higher := search.update(path_key, betas, forward):
            low = higher.log_partition
            converged = False
        uses_forward = converged or low.value >= high.value
        result = make_result(
            low if uses_forward else high,
            converged,
            method="ais" if uses_forward else "raise",
            forward=normalize(low),
            reverse=normalize(high),
            num_temperatures=len(betas),
        )
        on_round(result)
        if converged:
            break
    return result


def _compute_log_scores(model: UnnormalizedModel, x: Array, key: Array) -> tuple[Array, ...]:
    """Return each row's log score, its standard error, its fingerprint, and whether it has NaN."""
    row_info = noise.fingerprint(x), jnp.isnan(x).any(-1)
    if not model.is_stochastic:
        return model.compute_log_score(key, x), jnp.zeros(len(x)), *row_info

    def draw_scores(key: Array) -> Array:
        return jax.vmap(model.compute_log_score)(make_row_keys(key, x), x)

    draws = jax.lax.map(draw_scores, jax.random.split(key, _DRAWS_PER_ROW))
    return draws.mean(0), draws.std(0, ddof=1) / math.sqrt(_DRAWS_PER_ROW), *row_info


def _sample_row_states(
    key: Array, model: UnnormalizedModel, rows: Data, weights: np.ndarray, count: int
) -> State:
    """Select rows by weight, and draw a state of the energy model for each."""
    row_key, key = jax.random.split(key)
    indices = noise.host_generator(row_key).choice(len(weights), count, p=weights / weights.sum())
    values: Any = take_rows(rows, indices)
    if np.isnan(values).any():
        fill_key = jax.random.fold_in(row_key, 1)
        values = _fill_missing(fill_key, model.energy_model, values, imputation.DEFAULT_SWEEPS)
    return _sample_energy_state(key, model, values)


def get_base_rate_rows(
    key: Array, model: UnnormalizedModel, rows: Data, weights: np.ndarray | None
) -> tuple[Data, Any]:
    """Return rows and weights in the visible space of the energy model."""
    if isinstance(model, capabilities.EnergyAdapter):
        return rows, weights
    weights = as_weights(weights, rows.shape[0])
    count = min(len(weights), _BASE_RATE_ROWS)
    return np.asarray(_sample_row_states(key, model, rows, weights, count)[0]), None


def _run_raise(
    key: Array, kernel: Kernel, path: Path, betas: np.ndarray, starts: State
) -> Estimate:
    """Run RAISE (Burda, Grosse and Salakhutdinov 2015), and return the log Z that it implies.

    Weights are pooled only within a row. Averaging log Z rather than log p over the rows makes the
    free energy a control variate, which extends the estimate to all the data.
    """
    position = jax.tree.map(lambda x: jnp.repeat(x, _CHAINS_PER_ROW, axis=0), starts)
    log_weights = annealing.run_reverse(key, kernel, path, betas, position).log_weights
    log_z = -annealing.log_mean_exp(log_weights.reshape(-1, _CHAINS_PER_ROW))
    return Estimate(float(log_z.mean()), float(log_z.std(ddof=1) / math.sqrt(len(log_z))))


def _score_independently(units: Units, x: Array) -> Array:
    by_site = units.site_log_probabilities(jnp.zeros(units.width), x)
    return jnp.where(missing.known_sites(units, x), by_site, 0).sum(-1)


def independent_log_likelihood(
    model: Model,
    data: Data,
    *,
    fitted_to: Data | None = None,
    weights: Any = None,
    binarize: Binarize = "sample",
) -> float:
    """Compute the baseline log-likelihood under independent units of the model's visible type.

    Args:
        model: Supplies the unit type.
        data: The rows to score, `(rows, width)`.
        fitted_to: The rows to fit the units to. The default is `data`, which favors the baseline.
        weights: Sample weights of `data`, `(rows,)`.
        binarize: As in `log_likelihood`.

    Returns:
        The mean in nats per example.
    """
    validate = partial(validate_states, model, binarize=binarize, allows_missing=True)
    rows = validate(data)[0]
    if fitted_to is None:
        moments = compute_moments(rows, weights)
    else:
        moments = compute_moments(validate(fitted_to)[0])
    baseline = model.visible.matched_to(moments)
    return average_rows(apply_to_rows(_score_independently, baseline, rows), weights)
