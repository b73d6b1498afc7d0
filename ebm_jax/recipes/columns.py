"""Unit types for the estimators, whose contract needs more than `read`'s inference gives."""

from dataclasses import replace
from typing import Any

import numpy as np

import ebm_jax as ebm
from ebm_jax.data import RowView, is_id_column
from ebm_jax.errors import InputError
from ebm_jax.io.formats.cells import parse_number
from ebm_jax.io.tabular.inference import ExclusionReason
from ebm_jax.io.tabular.table import Table


def _read_silently(source: Any, types: Any) -> Table:
    return ebm.read(source, types=types, on_note=lambda note: None)


def read_features(source: Any, types: Any, allows_missing: bool) -> Table:
    """Read a table for a model that will receive numbers which the training rows do not contain.

    Unless it can treat those as missing, a numeric column with few values is Gaussian.
    """
    table = ebm.read(source, types=types)
    numeric = {
        column.position + 1: "gaussian"
        for column in table.schema.columns
        if column.levels and not column.has_words and column.position not in table.sheet.categorical
    }
    is_retyped = numeric and types is None and not allows_missing
    return _read_silently(source, numeric) if is_retyped else table


def read_for_imputation(source: Any, cells: np.ndarray, types: Any) -> Table:
    """Read a table so that every numeric column can be imputed, except named identifiers."""
    table = _read_silently(source, types)
    indices = {}
    for position, reason in table.left_out.items():
        name = table.sheet.name(position)
        if reason is ExclusionReason.EMPTY:
            raise InputError(f"column {name!r} has no observed values")
        is_feature = position < cells.shape[1] and not is_id_column(name)
        if is_feature and not np.isinf([*map(parse_number, cells[:, position])]).any():
            indices[position + 1] = "gaussian"  # its numbers only resemble a row index
    if indices:
        types_by_column = types if isinstance(types, dict) else {"*": types}
        table = _read_silently(source, indices | types_by_column)
    if types is not None:
        return table
    # Values in (0, 1) are measurements here, not Bernoulli probabilities.
    columns = tuple(
        replace(x, kind="gaussian") if x.kind == "bernoulli" and not (x.is_whole or x.levels) else x
        for x in table.schema.columns
    )
    schema = replace(table.schema, columns=columns)
    return replace(table, schema=schema, rows=RowView(table.rows, units=schema.units()))
