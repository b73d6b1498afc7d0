"""Every metric that applies to a model, under the names used in tables and JSON."""

from typing import Any

import numpy as np
from jax import Array

from ebm_jax.base import AssociativeMemory, Model, Reconstructor
from ebm_jax.data import Data, as_rows, take_rows
from ebm_jax.diagnostics import statistics
from ebm_jax.errors import InputError
from ebm_jax.inference import predictions
from ebm_jax.inference.likelihood import independent_log_likelihood, log_likelihood
from ebm_jax.inference.results import Likelihood
from ebm_jax.inference.rows import (
    Binarize,
    average_rows,
    compute_reconstruction_score,
    reconstruction_error,
    validate_states,
)
from ebm_jax.models import capabilities
from ebm_jax.runtime.devices import select_devices


class Scores(dict[str, Any]):
    likelihood: Likelihood | None = None


def _flatten_likelihood(score: Likelihood) -> dict[str, Any]:
    name = "log_likelihood_bound" if score.is_bound else "log_likelihood"
    details = ("standard_error", "log_partition", "method", "converged", "binarized")
    metrics = {name: score.log_likelihood} | {x: getattr(score, x) for x in details}
    if score.num_incomplete:
        metrics["incomplete_rows"] = score.num_incomplete
    if score.num_draws:
        metrics |= {"num_draws": score.num_draws, "elbo": score.elbo}
    for direction, estimate in {"forward": score.forward, "reverse": score.reverse}.items():
        if estimate is not None:
            metrics[f"{direction}_{name}"], metrics[f"{direction}_standard_error"] = estimate
            metrics["num_temperatures"] = score.num_temperatures
    return metrics


def evaluate(
    key: Array,
    model: Model,
    data: Data,
    *,
    labels: Any = None,
    weights: Any = None,
    trained_on: Data | None = None,
    binarize: Binarize = "sample",
    **options: Any,
) -> Scores:
    """Compute every metric that applies to the model, as `ebm-jax evaluate` does.

    Args:
        key: PRNG key.
        model: Any model.
        data: `(rows, width)`.
        labels: Labels or targets, to add the prediction error.
        weights: Sample weights, `(rows,)`.
        trained_on: The training rows, to count the rows of `data` that duplicate one of them.
        binarize: As in `log_likelihood`.
        **options: Passed to `log_likelihood`.

    Returns:
        A dict of JSON values. Its `likelihood` attribute holds the `Likelihood`, if there is one.
    """
    select_devices(options.get("devices"), is_local=True)  # validated even if unused
    rows = as_rows(data)
    scores = Scores(rows=rows.shape[0])
    if labels is not None and capabilities.get_classes(model) is not None:
        scores["error_rate"] = predictions.error_rate(model, rows, labels, weights=weights)
    elif labels is not None:
        targets = predictions.validate_labels(model, labels, rows.shape[0])
        errors = np.square(targets - predictions.compute_outputs(model, rows)).sum(-1)
        scores["target_squared_error"] = average_rows(errors, weights)
    if isinstance(model, AssociativeMemory):
        states = take_rows(validate_states(model, rows, binarize)[0], slice(None))
        scores["stable_fraction"] = average_rows(model.is_stable(states), weights)
    if capabilities.has_likelihood(model):
        shared: dict[str, Any] = {"weights": weights, "binarize": binarize}
        scores.likelihood = log_likelihood(key, model, rows, **shared, **options)
        scores.update(_flatten_likelihood(scores.likelihood))
        scores["independent_log_likelihood"] = independent_log_likelihood(model, rows, **shared)
    if capabilities.find_capability(model, Reconstructor) is not None:
        has_energy = capabilities.get_energy_model(model) is not None
        name = "reconstruction_error" if has_energy else "squared_error"
        scores[name] = average_rows(reconstruction_error(model, rows), weights)
    if capabilities.is_autoencoder(model):
        scores["loss"] = -average_rows(compute_reconstruction_score(model, rows), weights)
    if len(scores) == 1:
        raise InputError(
            f"this {type(model).__name__} model defines no likelihood or reconstruction; "
            "evaluating a predictor needs labels"
        )
    if trained_on is not None:
        scores["copies_in_training"] = int(statistics.copies(rows, trained_on).sum())
    return scores
