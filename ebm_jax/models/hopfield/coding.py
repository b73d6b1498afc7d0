"""Host-side validation of patterns, and detection of their coding: ±1 or 0/1."""

from typing import Any

import numpy as np

from ebm_jax.data.arrays import take_rows
from ebm_jax.data.validation import as_finite_array, as_rows
from ebm_jax.errors import InputError


def as_patterns(patterns: Any) -> np.ndarray:
    """Return one pattern or several as a finite float64 array, `(num_patterns, num_units)`."""
    is_single = isinstance(patterns, list | tuple) and patterns and np.ndim(patterns[0]) == 0
    if is_single or getattr(patterns, "ndim", None) == 1:
        patterns = np.asarray(patterns)[None]
    return as_finite_array("patterns", take_rows(as_rows(patterns), slice(None), np.float64))


def is_two_valued(values: np.ndarray, is_zero_one: bool) -> bool:
    return bool(np.isin(values, (0 if is_zero_one else -1, 1)).all())


def validate_coding(name: str, values: Any, is_zero_one: bool | None = None) -> bool:
    """Return True for 0/1 `values` and False for ±1. A given `is_zero_one` must match them."""
    values = np.asarray(values)
    expected = {None: "all ±1 or all 0/1", True: "0/1 like the memory", False: "±1 like the memory"}
    coding = bool((values == 0).any()) if is_zero_one is None else is_zero_one
    if not is_two_valued(values, coding):
        unique = np.unique(values)
        actual = ", ".join(f"{x:g}" for x in unique[:4].astype(float)) + " …" * (len(unique) > 4)
        raise InputError(
            f"{name} must be two-valued, {expected[is_zero_one]}, got the values {actual}. "
            "Threshold or recode them"
        )
    return coding
