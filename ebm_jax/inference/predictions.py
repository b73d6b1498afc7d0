"""Predicted classes and targets, and the validation of labels."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ebm_jax.base import Model, Predictor, Reconstructor
from ebm_jax.data import Data, as_weights, check_length
from ebm_jax.data.labels import UNLABELLED, as_targets, encode_labels
from ebm_jax.errors import InputError
from ebm_jax.inference.checks import validate_rows
from ebm_jax.inference.rows import apply_to_rows
from ebm_jax.models import capabilities


def _compute_outputs(model: Model, x: jax.Array) -> jax.Array:
    return capabilities.require_capability(model, Predictor).compute_outputs(x)


def validate_labels(model: Model, labels: Any, num_rows: int) -> np.ndarray:
    """Return class indices or targets, as the model's trainers take them."""
    units = capabilities.get_visible_units(model)
    if (classes := capabilities.get_classes(model)) is not None:
        encoded = encode_labels(labels, classes)
    elif capabilities.is_regressor(model):
        encoded = as_targets(labels)
        if units is not None:
            width = jax.eval_shape(_compute_outputs, model, jnp.zeros(units.width)).shape[-1]
            if encoded.shape[1] != width:
                raise InputError(f"the model predicts {width} targets, got {encoded.shape[1]}")
    elif capabilities.find_capability(model, Reconstructor) is not None:
        raise InputError("this model takes no labels; create it with labels= to give it classes")
    else:  # the user's loss interprets them
        encoded = np.asarray(labels)
        if encoded.dtype.kind not in "biuf" or not np.isfinite(encoded).all():
            raise InputError(f"a model without `classes` needs finite numeric labels, got {labels}")
    check_length(encoded, num_rows)
    return encoded


def compute_outputs(model: Model, data: Data) -> np.ndarray:
    return apply_to_rows(_compute_outputs, model, validate_rows(model, data)[0])


def class_probabilities(model: Model, data: Data) -> np.ndarray:
    """Compute p(class | row).

    Args:
        model: A classifier.
        data: `(rows, width)`.

    Returns:
        An array `(rows, classes)`, with columns in the order of `model.classes`.
    """
    if capabilities.get_classes(model) is None:
        raise InputError("this model was not trained with class labels")
    return compute_outputs(model, data)


def predict(model: Model, data: Data) -> np.ndarray:
    """Predict the label or the targets of each row.

    Args:
        model: A classifier or a regressor.
        data: `(rows, width)`.

    Returns:
        The most probable labels `(rows,)`, or a regressor's predictions `(rows, targets)`.
    """
    outputs = compute_outputs(model, data)
    classes = capabilities.get_classes(model)
    return outputs if classes is None else np.array(classes)[outputs.argmax(-1)]


def error_rate(model: Model, data: Data, labels: Any, *, weights: Any = None) -> float:
    """Compute the fraction of labelled rows that are misclassified.

    Args:
        model: A classifier.
        data: `(rows, width)`.
        labels: `(rows,)`, with None for an unlabelled row.
        weights: Sample weights, `(rows,)`.
    """
    predicted = class_probabilities(model, data).argmax(-1)
    expected = validate_labels(model, labels, len(predicted))
    weights = as_weights(weights, len(expected)) * (expected != UNLABELLED)
    if not weights.any():
        raise InputError("no row has a label")
    return float(np.average(predicted != expected, weights=weights))
