"""Validation scores, and the choice of the most informative one that is cheap for a model."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ebm_jax import network
from ebm_jax.base import DirectedModel, Model, Predictor, Reconstructor, UnnormalizedModel
from ebm_jax.data import Cases, Data, DataSummary, iter_chunks, take_rows
from ebm_jax.data.labels import UNLABELLED
from ebm_jax.errors import InputError
from ebm_jax.evaluation import exact
from ebm_jax.evaluation.posterior import count_enumerated_states
from ebm_jax.evaluation.pseudo_likelihood import has_pseudo_likelihood
from ebm_jax.inference.likelihood import log_likelihood
from ebm_jax.inference.predictions import compute_outputs
from ebm_jax.inference.rows import (
    Binarize,
    apply_to_rows,
    compute_reconstruction_score,
    pseudo_likelihood,
    validate_states,
)
from ebm_jax.models import capabilities
from ebm_jax.network import Network
from ebm_jax.runtime.devices import DeviceMesh
from ebm_jax.sampling import gibbs, mean_field, missing
from ebm_jax.training.batch import Batch
from ebm_jax.training.state import Loss, Trainer
from ebm_jax.units import DoubleRelu, Relu

_MAX_ENUMERATED_ELEMENTS = 2**25
_MAX_STATES_WITH_MISSING = 2**12  # each is compared with every incomplete row
_VAE_DRAWS = 16
_IMPUTATION_FOLDS = 5
_IMPUTATION_SWEEPS = 10

type Score = Callable[[Model, Data, Any], np.ndarray]


class Monitor(NamedTuple):
    """A validation score. Higher is better.

    Attributes:
        name: The history records it as `validation_<name>`.
        score: `(model, rows, labels) -> (rows,)`, where `labels` are class indices, targets or
            None. Masked entries of a masked array are ignored.
        judge: An optional slower and more reliable score. It decides between the best model and the
            last at the end of training.
    """

    name: str
    score: Score
    judge: Score | None = None


class Validator(NamedTuple):
    cases: Cases
    monitor: Monitor
    patience: int | None
    device_mesh: DeviceMesh

    def compute_mean(self, score: Score, model: Model) -> float:
        rows, weights, labels = self.cases
        scores = score(model, rows, labels)
        if np.shape(scores) != weights.shape:
            raise InputError(f"a monitor must return one score per row, got {np.shape(scores)}")
        weights = weights * ~np.ma.getmaskarray(scores)
        if not weights.any():
            raise InputError("no validation row has a label")
        mean = float(np.average(np.ma.filled(scores, 0), weights=weights))
        # All processes use the leader's value, or rounding could stop them at different steps.
        return self.device_mesh.all_gather(mean)[0]


def _score_accuracy(model: Model, rows: Data, labels: np.ndarray) -> np.ndarray:
    is_correct = compute_outputs(model, rows).argmax(-1) == labels
    return np.ma.masked_where(labels == UNLABELLED, is_correct)


def _score_regression(model: Model, rows: Data, targets: np.ndarray) -> np.ndarray:
    return -np.square(compute_outputs(model, rows) - targets).sum(-1)


def _score_hidden_folds(model: Network, x: jax.Array) -> jax.Array:
    """Return Σ log p(observed value | the rest) by mean field, hiding each fold in turn."""
    units = model.visible
    is_observed = missing.known_sites(units, x)
    prior_mean = units.mean(jnp.zeros(units.width))

    def score_fold(fold: jax.Array) -> jax.Array:
        is_hidden = is_observed & (jnp.arange(units.num_sites) % _IMPUTATION_FOLDS == fold)
        is_clamped = is_observed & ~is_hidden
        state = mean_field.infer(model, jnp.where(units.per_column(is_clamped), x, prior_mean))
        clamp = missing.clamp_for(model, is_clamped)
        unused_key = jax.random.key(0)
        state = gibbs.run(unused_key, model, state, _IMPUTATION_SWEEPS, rule="mean", clamp=clamp)
        scores = units.site_log_probabilities(network.field(model, state, 0), x)
        return jnp.where(is_hidden, scores, 0).sum(-1)

    return jax.lax.map(score_fold, jnp.arange(_IMPUTATION_FOLDS)).sum(0)


def _score_imputation(model: Network, rows: Data, _: None) -> np.ndarray:
    return apply_to_rows(_score_hidden_folds, model, rows)


def _score_likelihood(model: Model, rows: Data, _: None, **options: Any) -> np.ndarray:
    # The key is fixed, so that scores differ only because the models do.
    return log_likelihood(jax.random.key(0), model, rows, **options).per_row


def _score_short_annealing(model: Model, rows: Data, _: None, binarize: Binarize) -> np.ndarray:
    sizes: Any = {"max_temperatures": 200, "num_chains": 64, "num_reverse_rows": 32}
    key = jax.random.key(0)
    score = log_likelihood(key, model, rows, binarize=binarize, method="annealing", **sizes)
    # Short AIS and RAISE runs have similar biases of opposite sign.
    midpoint = np.mean([x.value for x in (score.forward, score.reverse) if x])
    return score.per_row + midpoint - score.log_likelihood


def has_default_monitor(model: Model) -> bool:
    is_network = isinstance(capabilities.get_energy_model(model), Network)
    return is_network or isinstance(model, (Predictor, DirectedModel, Reconstructor))


def default_monitor(
    model: Model,
    binarize: Binarize = "sample",
    has_labels: bool = False,
    *,
    has_missing: bool = False,
) -> Monitor:
    """Choose the most informative validation score that is cheap for a model.

    Args:
        model: The model to be validated.
        binarize: As in `log_likelihood`.
        has_labels: Whether the validation rows have labels or targets.
        has_missing: Whether they have missing values.

    Returns:
        The monitor.
    """
    if not has_default_monitor(model):
        raise InputError(f"a {type(model).__name__} has no default validation score; pass monitor=")
    if has_labels and capabilities.get_classes(model) is not None:
        return Monitor("accuracy", _score_accuracy)
    if isinstance(model, Predictor) and not isinstance(model, UnnormalizedModel):
        if not has_labels:
            raise InputError("validating this model needs validation labels")
        return Monitor("negative_squared_error", _score_regression)
    likelihood = partial(_score_likelihood, binarize=binarize)
    if isinstance(model, DirectedModel):
        return Monitor("log_likelihood_bound", partial(likelihood, num_draws=_VAE_DRAWS))
    energy_model = capabilities.get_energy_model(model)
    # With counts, every length has its own Z, which is too slow for each record.
    if not isinstance(energy_model, Network) or model.visible.has_counts:
        return Monitor("reconstruction_score", lambda x, y, _: compute_reconstruction_score(x, y))

    is_bound = capabilities.require_capability(model, UnnormalizedModel).is_bound
    name = "log_likelihood_bound" if is_bound else "log_likelihood"
    layers = exact.find_enumerable_layers(energy_model)
    num_states = math.inf if layers is None else exact.count_states(energy_model, layers)
    is_small = num_states * sum(x.width for x in energy_model.layers) <= _MAX_ENUMERATED_ELEMENTS
    if has_missing:
        is_small &= (count_enumerated_states(energy_model) or math.inf) <= _MAX_STATES_WITH_MISSING
    if is_small:
        return Monitor(name, likelihood)
    if has_missing:
        return Monitor("imputation_score", _score_imputation)
    judge = partial(likelihood, max_temperatures=2000, num_chains=128, num_reverse_rows=32)
    if model is not energy_model or not has_pseudo_likelihood(model):
        return Monitor(f"rough_{name}", partial(_score_short_annealing, binarize=binarize), judge)
    # The pseudo-likelihood marginalizes the hidden units once per alternative value of each site.
    is_rectified = any(isinstance(units, Relu | DoubleRelu) for units in model.layers)
    if len(model.layers) > 1 and (is_rectified or model.visible.site_sizes.max() > 2):
        return Monitor("imputation_score", _score_imputation, judge)
    score = partial(pseudo_likelihood, binarize=binarize)
    return Monitor("pseudo_likelihood", lambda model, rows, _: score(model, rows), judge)


@partial(jax.jit, static_argnums=0)
def _apply_loss(loss: Loss, index: int, model: Model, batch: Batch) -> jax.Array:
    batch = batch.replace(step=jnp.int32(2**31 - 1))  # a scheduled loss takes its final value
    return loss(jax.random.fold_in(jax.random.key(0), index), model, batch)


def score_loss(loss: Loss, binarize: Any, model: Model, rows: Data, labels: Any) -> Any:
    """Return the negative loss of each row, with fixed noise."""
    if binarize is not None:
        rows, _ = validate_states(model, rows, binarize)
    losses = []
    for chunk in iter_chunks(rows):
        values: Any = take_rows(rows, chunk)
        batch = (
            Batch.of(values).normalized().replace(labels=None if labels is None else labels[chunk])
        )
        losses.append(_apply_loss(loss, chunk.start, model, batch))
    return -np.concatenate(losses)


def choose_monitor(
    model: Model, trainer: Trainer, binarize: Binarize | None, cases: Cases, summary: DataSummary
) -> Monitor:
    if trainer.loss is not None and not has_default_monitor(model):
        return Monitor("negative_loss", partial(score_loss, trainer.loss, binarize))
    has_missing = bool(summary.is_incomplete.any())
    has_labels = cases.labels is not None
    return default_monitor(model, binarize or "sample", has_labels, has_missing=has_missing)
