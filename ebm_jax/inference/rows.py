"""Per-row results for data of any size, validated and computed in chunks."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from operator import itemgetter
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ebm_jax import network, noise, sharding
from ebm_jax.base import Model, Reconstructor, State
from ebm_jax.data import (
    Data,
    RowView,
    as_rows,
    as_weights,
    concatenate_chunks,
    iter_chunks,
    map_chunks,
    take_rows,
)
from ebm_jax.errors import InputError, require_choice
from ebm_jax.evaluation.pseudo_likelihood import pseudo_likelihood as compute_pseudo_likelihood
from ebm_jax.inference import imputation
from ebm_jax.inference.checks import check_model, validate_rows
from ebm_jax.models import capabilities
from ebm_jax.network import Network
from ebm_jax.runtime import cpu
from ebm_jax.units import Units

Binarize = Literal["sample", "threshold"]


def make_row_keys(key: Array, x: Array) -> Array:
    """Derive a key for each row from its values, independently of the other rows."""
    return jax.vmap(partial(jax.random.fold_in, key))(noise.fingerprint(x))


@partial(jax.jit, static_argnums=0)
def _binarize_rows(binarize: Binarize, units: Units, x: Array, copy_indices: Array) -> Array:
    if binarize == "threshold":
        return units.binarize(x, 0.5)

    def draw_uniform(key: Array, copy_index: Array) -> Array:
        return noise.uniform(jax.random.fold_in(key, copy_index), x.shape[-1:])

    keys = make_row_keys(jax.random.key(0, impl="threefry2x32"), x)
    return units.binarize(x, jax.vmap(draw_uniform)(keys, copy_indices))


def validate_states(
    model: Model, data: Data, binarize: Binarize, *, allows_missing: bool = False
) -> tuple[Data, Binarize | None]:
    """Return rows in the model's support, and how values in (0, 1) were binarized, if any.

    A row's noise is a fixed function of its values, so other rows do not affect its bits. Duplicate
    rows get independent noise, so that their errors average out.
    """
    require_choice("binarize", binarize, ("sample", "threshold"))
    rows, summary = validate_rows(model, data, allows_missing=allows_missing)
    if not summary.has_probabilities:
        return rows, None
    order = np.argsort(summary.fingerprints, kind="stable")
    sorted_hashes = summary.fingerprints[order]
    copy_indices = np.empty(len(order), np.int32)
    copy_indices[order] = np.arange(len(order)) - np.searchsorted(sorted_hashes, sorted_hashes)

    def decode(x: Data, indices: np.ndarray) -> np.ndarray:
        values = take_rows(x, slice(None))
        return np.asarray(_binarize_rows(binarize, model.visible, values, indices))

    if next(iter_chunks(rows)).stop >= len(order):  # one chunk is decoded once, not on every read
        return decode(rows, copy_indices), binarize
    return RowView(rows, decode=decode, columns=(copy_indices,)), binarize


@partial(cpu.jit, static_argnums=0)
def _apply(function: Callable, model: Model, x: Array, *extra: Any) -> Any:
    return function(model, sharding.split_rows(x), *extra)


def apply_to_chunks(function: Callable, model: Model, rows: Data, *extra: Any) -> Iterator[Any]:
    """Yield `function(model, chunk, *extra)` for each chunk of validated rows."""
    row_cost = sum(leaf.size for leaf in jax.tree.leaves(model) if jnp.ndim(leaf) == 1)
    return map_chunks(lambda x: _apply(function, model, x, *extra), rows, row_cost)


def apply_to_rows(function: Callable, model: Model, rows: Data, *extra: Any) -> Any:
    return concatenate_chunks(apply_to_chunks(function, model, rows, *extra), rows.shape[0])


def _apply_with_missing(
    function: Callable, from_means: Callable[[State], Any], model: Model, data: Data
) -> Iterator[np.ndarray]:
    """Like `apply_to_chunks`, but incomplete rows get `from_means` of their posterior means."""
    rows, summary = validate_rows(model, data, allows_missing=True)

    def iter_results() -> Iterator[np.ndarray]:
        start = 0
        for chunk in apply_to_chunks(function, model, rows):
            if (indices := np.flatnonzero(summary.is_incomplete[start : start + len(chunk)])).size:
                key = jax.random.key(0)
                (means,) = imputation.query_posterior(("means",), key, model, rows, indices + start)
                chunk = chunk.copy()
                chunk[indices] = from_means(means)
            start += len(chunk)
            yield chunk

    return iter_results()


def average_rows(values: np.ndarray, weights: np.ndarray | None) -> float:
    return float(np.average(values, weights=as_weights(weights, len(values))))


@cache
def _make_layer_features(index: int) -> Callable[[Model, Array], Array]:
    return lambda model, x: capabilities.compute_features(model, x)[index]


def count_hidden_layers(model: Model, width: int | None = None) -> int:
    example = jnp.zeros((1, width or model.visible.width))
    return len(jax.eval_shape(capabilities.compute_features, model, example))


def transform_chunks(model: Model, data: Data, *, layer: int | None = None) -> Iterator[np.ndarray]:
    """Like `transform`, with the same arguments, but yield consecutive chunks of the result."""
    check_model(model)
    rows = as_rows(data)
    units = capabilities.get_visible_units(model)
    if not (depth := count_hidden_layers(model, units.width if units else rows.shape[1])):
        raise InputError("this model has no hidden units")
    if layer is not None:
        require_choice("layer", layer, range(1, depth + 1))
    index = layer or depth
    return _apply_with_missing(_make_layer_features(index - 1), itemgetter(index), model, rows)


def transform(model: Model, data: Data, *, layer: int | None = None) -> np.ndarray:
    """Compute the features of each row: the means of a hidden layer, or an autoencoder's code.

    Args:
        model: Any model with hidden layers.
        data: `(rows, width)`. Values in (0, 1) are used as they are. For a `Network`, NaN marks
            missing values, which are marginalized.
        layer: The hidden layer, counted from 1. The default is the highest.

    Returns:
        An array `(rows, width of the layer)`.

    Examples:
        >>> model = ebm.rbm.from_arrays(np.zeros((3, 2)), np.zeros(3), np.zeros(2))
        >>> ebm.transform(model, [[0, 1, 1]]).tolist()
        [[0.5, 0.5]]
    """
    rows = as_rows(data)
    return concatenate_chunks(transform_chunks(model, rows, layer=layer), rows.shape[0])


def _compute_reconstruction_field(model: Model, x: Array) -> Array:
    return capabilities.require_capability(model, Reconstructor).compute_reconstruction_field(x)


def _reconstruct(model: Model, x: Array) -> Array:
    return model.visible.mean(_compute_reconstruction_field(model, x), x)


def _score_reconstruction(model: Model, x: Array) -> Array:
    return model.visible.log_probability(_compute_reconstruction_field(model, x), x)


@jax.jit
def _compute_visible_means(model: Network, means: State) -> Array:
    return model.visible.mean(network.field(model, means, 0))


def reconstruct_chunks(model: Model, data: Data) -> Iterator[np.ndarray]:
    """Like `reconstruct`, with the same arguments, but yield consecutive chunks of the result."""
    capabilities.require_capability(model, Reconstructor)
    return _apply_with_missing(_reconstruct, partial(_compute_visible_means, model), model, data)


def reconstruct(model: Model, data: Data) -> np.ndarray:
    """Propagate means up to the highest layer and back down.

    Args:
        model: A network, a belief network or an autoencoder.
        data: `(rows, width)`, as in `transform`.

    Returns:
        The visible means, `(rows, width)`.
    """
    rows = as_rows(data)
    return concatenate_chunks(reconstruct_chunks(model, rows), rows.shape[0])


def pseudo_likelihood(
    model: Network, data: Data, *, binarize: Binarize | None = "sample"
) -> np.ndarray:
    """Compute each row's exact Σᵢ log p(vᵢ | all other sites).

    Args:
        model: A fully visible network, or an RBM with discrete visible units.
        data: `(rows, width)`.
        binarize: "sample" or "threshold", for values in (0, 1). With None, x is compared with
            1 − x, as in scikit-learn.

    Returns:
        The pseudo-log-likelihood in nats, `(rows,)`.
    """
    rows, _ = validate_states(model, data, binarize) if binarize else validate_rows(model, data)
    return apply_to_rows(compute_pseudo_likelihood, model, rows).astype(np.float64)


def compute_reconstruction_score(model: Model, data: Data) -> np.ndarray:
    """Return each row's log probability under its own reconstruction."""
    rows, _ = validate_rows(model, data)
    return apply_to_rows(_score_reconstruction, model, rows).astype(np.float64)


def reconstruction_error(model: Model, data: Data) -> np.ndarray:
    """Compute the squared error of `reconstruct`, summed over each row's observed columns.

    Args:
        model: As in `reconstruct`.
        data: `(rows, width)`.

    Returns:
        An array `(rows,)`.
    """
    rows = as_rows(data)
    errors = []
    start = 0
    for chunk in reconstruct_chunks(model, rows):
        residuals = chunk - take_rows(rows, slice(start, start + len(chunk)))
        errors.append(np.square(residuals).sum(-1, np.float64, where=~np.isnan(residuals)))
        start += len(chunk)
    return np.concatenate(errors)
