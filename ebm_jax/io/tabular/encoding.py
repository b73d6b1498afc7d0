"""Encoding of a table's cells under a schema, which may come from another file."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from ebm_jax.errors import InputError
from ebm_jax.io.formats.cells import parse_string
from ebm_jax.io.formats.raw_table import format_list
from ebm_jax.io.tabular.schema import Level, Schema

_BOOLEANS = ("false", "true")


def _find_level_indices(
    levels: tuple[Level, ...], cells: np.ndarray, values: np.ndarray, accepts_indices: bool
) -> np.ndarray:
    """Return each cell's index in `levels`: NaN if it is missing, and infinity if it is unseen."""
    indices = np.where(np.isnan(values), np.nan, np.inf)
    numbers = np.array([x for x in levels if not isinstance(x, str)], values.dtype)  # sorted
    if not len(numbers) and (accepts_indices or tuple(str(x).lower() for x in levels) == _BOOLEANS):
        numbers = np.arange(len(levels))
    if len(numbers):
        nearest = np.minimum(np.searchsorted(numbers, values), len(numbers) - 1)
        indices = np.where(numbers[nearest] == values, nearest, indices)
    if strings := cells[np.isinf(values)].tolist():
        exact = {level: index for index, level in enumerate(levels)}
        folded = {str(level).casefold(): index for level, index in exact.items()}
        texts = {cell: parse_string(cell) for cell in set(strings)}
        lookup = {cell: exact.get(x, folded.get(x.casefold(), np.inf)) for cell, x in texts.items()}
        indices[np.isinf(values)] = [lookup[cell] for cell in strings]
    return indices


def make_encoder(
    schema: Schema, positions: np.ndarray, unseen_as_missing: bool, accepts_indices: bool
) -> Callable[[np.ndarray, np.ndarray, int], np.ndarray]:
    """Return a function from `(cells, their parsed values, first row index)` to `Schema.codes`.

    With `accepts_indices`, a string category may be given as its index, as in an array.
    """
    binary = [i for i, x in enumerate(schema.columns) if x.kind == "bernoulli" and not x.levels]
    columns_by_levels: dict[tuple[Level, ...], list[int]] = defaultdict(list)
    for index, column in enumerate(schema.columns):
        if column.levels is not None:
            columns_by_levels[column.levels].append(index)

    def encode_chunk(cells: np.ndarray, values: np.ndarray, first_row: int) -> np.ndarray:
        codes = values[:, positions].astype(np.result_type(values.dtype, np.float32))
        if np.isinf(bits := codes[:, binary]).any():
            booleans = _find_level_indices(_BOOLEANS, cells[:, positions[binary]], bits, True)
            codes[:, binary] = np.where(np.isinf(bits), booleans, bits)
        for levels, columns in columns_by_levels.items():
            block = cells[:, positions[columns]]
            indices = _find_level_indices(levels, block, codes[:, columns], accepts_indices)
            codes[:, columns] = np.where(np.isinf(indices) & unseen_as_missing, np.nan, indices)
        if np.isinf(codes).any():
            row, index = np.argwhere(np.isinf(codes))[0]
            column = schema.columns[index]
            cell = cells[row].tolist()[positions[index]]
            expected = f"one of {format_list(column.levels)}" if column.levels else "a number"
            raise InputError(
                f"row {first_row + row + 1} has {cell!r} in column {column.name!r}, expected "
                f"{expected}. If it is missing, list '{column.name}={cell}' in missing_values="
            )
        return codes

    return encode_chunk
