"""Validation of the rows, sample weights and other arrays that callers pass."""

import re
from typing import Any

import numpy as np
import scipy.sparse

from ebm_jax.data.arrays import Data, RowView
from ebm_jax.errors import InputError

_ID_NAME = re.compile(
    r"(?i:id|idx|index|uuid|row ?names?|unnamed: 0|__index_level_\d+__|.*[ _.-]id|id[ _.-].*)"
    r"|.*[a-z](Id|ID)"
)


def is_id_column(name: object) -> bool:
    """Return whether `name` is the conventional name of a row identifier."""
    return _ID_NAME.fullmatch(str(name).strip()) is not None


def _convert_frame(frame: Any) -> np.ndarray:
    ids = list(filter(is_id_column, frame.columns))
    if ids or (values := np.asarray(frame)).dtype.kind not in "biuf":
        problem = f"the id column {ids[0]!r}" if ids else "non-numeric columns"
        raise InputError(f"the data frame has {problem}; pass ebm.read(frame).rows")
    return values


def as_rows(data: Data) -> Data:
    """Validate `data` as a non-empty 2-D array of real numbers that `take_rows` can index."""
    if np.ma.is_masked(data):
        data = np.ma.filled(data.astype(float), np.nan)
    elif hasattr(data, "columns"):
        data = _convert_frame(data)
    elif scipy.sparse.issparse(data):
        data = data.tocsr()
    elif not isinstance(data, RowView):
        try:
            data = np.asarray(data)
        except ValueError as error:
            raise InputError("the rows of the data differ in length") from error
    if data.dtype.kind not in "biuf":
        raise InputError(f"the data must hold real numbers, got dtype {data.dtype}")
    if data.ndim != 2:
        raise InputError(f"the data must have shape (rows, columns), got {data.shape}")
    if 0 in data.shape:
        raise InputError(f"the data is empty: its shape is {data.shape}")
    return data


def as_finite_array(name: str, values: Any) -> np.ndarray:
    """Convert `values` to a float64 array, and reject NaN and infinity."""
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers ({error})") from error
    if not np.isfinite(array).all():
        raise InputError(f"{name} must not contain NaN or infinity")
    return array


def as_weights(weights: Any, num_rows: int) -> np.ndarray:
    """Validate sample weights and scale them to a mean of 1. None gives uniform weights."""
    if weights is None:
        return np.ones(num_rows)
    weights = as_finite_array("sample weights", weights)
    if weights.shape != (num_rows,):
        raise InputError(f"{num_rows} rows need {num_rows} weights, got shape {weights.shape}")
    if weights.min() < 0 or weights.max() == 0:
        raise InputError(
            "sample weights must be non-negative and not all zero, "
            f"got values from {weights.min():g} to {weights.max():g}"
        )
    return weights / weights.mean()


def check_length(labels: Any, num_rows: int, name: str = "labels") -> None:
    """Check that `labels` has one entry per row."""
    if np.ndim(labels) == 0 or len(labels) != num_rows:
        raise InputError(f"{num_rows} rows need {num_rows} {name}, got shape {np.shape(labels)}")
