"""Single-pass statistics of a data set, and the check that a unit type can represent it."""

import zlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ebm_jax import noise
from ebm_jax.data.arrays import Data, compute_value_range, iter_chunks, map_rows, take_rows
from ebm_jax.data.validation import as_weights
from ebm_jax.errors import InputError
from ebm_jax.units import Moments, Units


class DataSummary(NamedTuple):
    """Properties of a valid data set."""

    has_probabilities: bool  # some values are probabilities rather than states
    fits_int8: bool  # every value is an integer in the range of int8
    is_incomplete: np.ndarray  # (num_rows,): whether the row has missing values
    empty_columns: np.ndarray  # (width,): whether the column is missing in every row
    fingerprints: np.ndarray  # one hash per row

    def checksum(self, *columns: np.ndarray | None) -> int:
        """Return a CRC of the rows and of per-row `columns`, independent of the storage format."""
        crc = zlib.crc32(self.fingerprints.data)
        for x in (x for x in columns if x is not None):
            crc = zlib.crc32(x.astype(np.float32, order="C").data, crc)
        return crc


def compute_moments(rows: Data, weights: np.ndarray | None = None) -> Moments:
    """Return the weighted column moments, ignoring NaN. A column of only NaN gets zeros."""
    weights = as_weights(weights, rows.shape[0])
    # Shifting by a data row keeps the moments of constant columns exact.
    (origin,) = take_rows(rows, np.array([weights.argmax()]), np.float64)
    first, second, total_weight = np.zeros((3, rows.shape[1]))
    for index in iter_chunks(rows):
        values = take_rows(rows, index, np.float64)
        if np.isnan(origin).any():
            origin = np.where(np.isnan(origin), np.fmax.reduce(values), origin)
        deviation = values - origin
        total_weight += weights[index].sum()
        if (is_missing := np.isnan(deviation)).any():
            total_weight -= weights[index] @ is_missing
            deviation[is_missing] = 0
        first += weights[index] @ deviation
        second += weights[index] @ deviation**2
    first, second = (x / np.maximum(total_weight, 1e-9) for x in (first, second))
    effective_count = float(weights.sum() ** 2 / np.square(weights).sum())
    return Moments(np.nan_to_num(origin) + first, np.maximum(second - first**2, 0), effective_count)


@jax.jit
def _inspect_chunk(units: Units, x: jax.Array, empty_columns: Any) -> tuple[Any, Any]:
    states = units.binarize(x, 0.5)
    is_missing = jnp.isnan(x)
    is_valid = (units.in_support(states) | (units.per_site(~is_missing) == 0)).all(-1)
    has_probabilities = ((states != x) & ~is_missing).any(-1)
    fits_int8 = ((x == jnp.round(x)) & (jnp.abs(x) < 128)).all(-1)
    per_row = is_valid, has_probabilities, fits_int8, is_missing.any(-1), noise.fingerprint(x)
    return per_row, empty_columns & is_missing.all(0)


def summarize_rows(units: Units, rows: Data, *, allows_missing: bool = False) -> DataSummary:
    """Summarize `rows`, or raise `InputError` if any is outside the support of `units`."""
    if rows.shape[1] != units.width:
        raise InputError(
            f"the data has {rows.shape[1]} columns, but the model's visible layer has {units.width}"
        )
    is_empty = np.ones(units.width, bool)

    def inspect_rows(x: np.ndarray) -> Any:
        nonlocal is_empty
        per_row, is_empty = _inspect_chunk(units, x, is_empty)
        return per_row

    is_valid, has_probabilities, fits_int8, is_incomplete, hashes = map_rows(inspect_rows, rows)
    if is_incomplete.any() and (units.has_counts or not allows_missing):
        raise InputError(
            f"row {is_incomplete.argmax()} of the data has missing values (NaN). Only an RBM, DBM "
            "or Boltzmann machine without multinomial units can be trained, scored or transformed "
            "with missing values; for other uses, impute them with `complete`"
        )
    if is_valid.all():
        flags = bool(has_probabilities.any()), bool(fits_int8.all())
        return DataSummary(*flags, is_incomplete, np.array(is_empty), hashes)
    row = int(is_valid.argmin())
    if np.isinf(take_rows(rows, slice(row, row + 1))).any():
        raise InputError(f"row {row} of the data contains infinity; remove it or set it to NaN")
    low, high = compute_value_range(rows)
    raise InputError(
        f"{type(units).__name__} units take {units.support}, but the data ranges from {low:.8g} "
        f"to {high:.8g} (first invalid: row {row}). Rescale or recode it (divide bytes by 255), "
        "or use another unit type: Gaussian for real values, multinomial for counts"
    )
