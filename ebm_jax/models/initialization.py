"""The layers and random weights from which every `init` function builds a model."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import jax
import numpy as np
from jax import Array

from ebm_jax.data import Data, as_rows, compute_moments, summarize_rows
from ebm_jax.data.arrays import compute_value_range, iter_chunks, take_rows
from ebm_jax.errors import InputError, require_choice, require_count
from ebm_jax.units import Bernoulli, DoubleRelu, Gaussian, Isotropic, Multinomial, Relu, Spin, Units

WEIGHT_SCALE = 0.01
_UNIT_TYPES: dict[str, Callable[[int], Units]] = {
    "bernoulli": Bernoulli.create,
    "spin": Spin.create,
    "gaussian": Gaussian.create,
    "isotropic": Isotropic.create,
    "multinomial": Multinomial.create,
    "relu": Relu.create,
    "double-relu": DoubleRelu.create,
}


def make_layer(name: str, kind: str | Units, size: Any) -> Units:
    """Return `kind` if it is a layer, or else `size` units of that type. Errors cite `name`."""
    if isinstance(kind, Units):
        return kind
    require_choice(name, kind, _UNIT_TYPES)
    require_count(f"the number of {name} units", size)
    return _UNIT_TYPES[kind](size)


def make_hidden_layer(hidden: str | Units, num_hidden: int | None) -> Units:
    units = make_layer("hidden", hidden, num_hidden)
    if num_hidden not in (None, units.num_sites):
        raise InputError(f"num_hidden is {num_hidden}, but `hidden` has {units.num_sites} sites")
    return units


def has_rows(data: Data) -> bool:
    """Return whether the `data` argument of an `init` is a data set, not a size or a layer."""
    return not isinstance(data, Integral | Units)


def units_for(data: Data, kind: str | Units | None = None) -> Units:
    """Return a visible layer for `data`, with default parameters.

    Args:
        data: An array of shape `(num_rows, width)`, a number of visible sites, or a layer, which
            is returned as it is.
        kind: A unit type that `layer` accepts, or a layer. For rows from `ebm.read`, the default
            is the table's layer. For other rows it is Bernoulli if all values are in [0, 1], spin
            if all are ±1, and otherwise Gaussian. For a number it is Bernoulli.
    """
    if isinstance(data, Units):
        if kind is not None and kind is not data:
            raise InputError("`data` is already a layer, so `visible` must be None")
        return data
    if not has_rows(data):
        units = make_layer("visible", "bernoulli" if kind is None else kind, data)
        if data not in (units.num_sites, units.width):
            raise InputError(f"`data` is {data}, but `visible` has {units.num_sites} sites")
        return units
    rows = as_rows(data)
    kind = getattr(rows, "units", None) if kind is None else kind
    return make_layer("visible", _infer_unit_type(rows) if kind is None else kind, rows.shape[1])


def _infer_unit_type(rows: Data) -> str:
    low, high = compute_value_range(rows)
    if low >= 0 and high <= 1:
        return "bernoulli"
    magnitudes = (np.abs(take_rows(rows, index)) for index in iter_chunks(rows))
    return "spin" if all(((x == 1) | np.isnan(x)).all() for x in magnitudes) else "gaussian"


def fit_units(data: Data, kind: str | Units | None = None, weights: Any = None) -> Units:
    """Return `units_for(data, kind)`, fitted to the column moments if `data` is a data set."""
    if not has_rows(data):
        if weights is not None:
            raise InputError("`weights` are sample weights, so `data` must be a data set")
        return units_for(data, kind)
    rows = as_rows(data)
    units = units_for(rows, kind)
    if (is_empty := summarize_rows(units, rows, allows_missing=True).empty_columns).any():
        raise InputError(f"column {is_empty.argmax()} has no value in any row; remove it")
    moments = compute_moments(rows, weights)
    return units.standardized_to(moments).matched_to(moments)


def init_weights(key: Array, *shape: int, scale: float = WEIGHT_SCALE) -> Array:
    return scale * jax.random.normal(key, shape)
