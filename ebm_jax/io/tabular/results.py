"""Writers of per-row results, which keep the ID columns or the observed cells of the input."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ebm_jax.data import take_rows
from ebm_jax.errors import InputError
from ebm_jax.io.formats.cells import ChunkParser, widen_float32
from ebm_jax.io.tabular import writing
from ebm_jax.io.tabular.inference import ExclusionReason as Reason
from ebm_jax.io.tabular.table import Table

_ID_REASONS = (Reason.ID, Reason.ID_OR_FREE_TEXT, Reason.NOT_IN_MODEL, Reason.GROUP)


def _align_chunks(table: Table, results: Iterable[np.ndarray]) -> Iterator[tuple[Any, ...]]:
    """Yield the first row index, the source cells and the results, rechunked to the same rows."""
    cell_chunks = table.sheet.iter_cells()
    cells = np.empty((0, 0))
    start = 0
    for chunk in results:
        while len(chunk):
            cells = cells if len(cells) else next(cell_chunks)
            count = min(len(cells), len(chunk))
            yield start, cells[:count], chunk[:count]
            cells = cells[count:]
            chunk = chunk[count:]
            start += count


def _stack_objects(*blocks: np.ndarray) -> np.ndarray:
    return np.concatenate([widen_float32(block).astype(object) for block in blocks], axis=1)


def prepend_ids(
    table: Table, names: Sequence[str], results: Iterable[np.ndarray]
) -> tuple[list[str], Iterable[np.ndarray]]:
    """Prepend the ID columns of `table` to the column `names` and to the chunks of `results`."""
    if ids := [position for position, reason in table.left_out.items() if reason in _ID_REASONS]:
        aligned = _align_chunks(table, results)
        results = (_stack_objects(cells[:, ids], chunk) for _, cells, chunk in aligned)
    return [*map(table.sheet.name, ids), *names], results


def write_results(
    path: str | PathLike,
    table: Table,
    names: Sequence[str],
    results: Iterable[np.ndarray],
    string_names: Iterable[str] = (),
) -> None:
    """Write `results` after the ID columns of `table`. A `.npy` file gets only the results."""
    types = dict.fromkeys(names, float) | dict.fromkeys(string_names, str)
    if Path(path).suffix.lower() != ".npy":
        names, results = prepend_ids(table, names, results)
    writing.write_cells(path, names, results, {**table.sheet.arrow_types, **types})


def _restore_arrow_values(table: Table, cells: np.ndarray) -> None:
    """Convert Arrow's boolean and float32 columns back from float64, in place."""
    for position, dtype in enumerate(map(str, table.sheet.arrow_types.values())):
        if dtype in ("bool", "float") and not any(isinstance(x, str) for x in cells[:, position]):
            values = cells[:, position].astype(np.float32)
            booleans = np.where(np.isnan(values), None, values > 0.5)  # type: ignore[call-overload]
            cells[:, position] = booleans if dtype == "bool" else widen_float32(values)


def _get_completed_types(table: Table) -> dict[str, Any]:
    """Return the Parquet types: a column's source type, if that can hold the imputed values."""
    types: dict[str, Any] = {"draw": float, **table.sheet.arrow_types}
    for position, column in zip(table.positions, table.schema.columns, strict=True):
        dtype = str(types.get(name := table.sheet.name(position)))
        if column.has_words:
            types[name] = types[name] if dtype in ("string", "large_string") else str
        elif dtype != "float" and not (column.is_whole and ("int" in dtype or dtype == "bool")):
            types[name] = float
    return types


def write_completed(path: str | PathLike, table: Table, imputed: Iterable[np.ndarray]) -> None:
    """Write the source table, with its missing cells taken from the chunks of `imputed`.

    Chunks of shape `(rows, draws, width)` repeat each row, numbered in a last column "draw". A
    `.npy` file gets an axis of draws instead, and only the features unless the source is an array.
    """
    schema = table.schema
    source = table.sheet
    if (suffix := Path(path).suffix.lower()) in writing.SEQUENCES and schema.alphabet is None:
        raise InputError("only an alignment can be written as FASTA")
    positions = np.array(table.positions)[schema.file_order]
    first = next(chunks := iter(imputed))
    has_draws = first.ndim == 3
    num_draws = first.shape[1] if has_draws else 1

    def fill_missing(rows: Any, cells: Any, columns: Any, values: np.ndarray) -> np.ndarray:
        is_missing = np.isnan(schema.codes(rows))[:, schema.file_order].repeat(num_draws, 0)
        cells = cells.repeat(num_draws, 0).astype(np.result_type(cells, values), copy=False)
        cells[:, columns] = np.where(is_missing, values, cells[:, columns])
        return cells

    def complete_chunk(start: int, cells: np.ndarray, states: np.ndarray) -> np.ndarray:
        rows = take_rows(table.rows, slice(start, start + len(cells)), table.rows.dtype)
        states = states.reshape(len(rows) * num_draws, -1)
        if suffix == ".npy":
            is_array = source.array is not None
            cells = cells if is_array else writing.as_array(schema, rows, legal=False)
            values = writing.as_array(schema, states, legal=True)
            output = fill_missing(rows, cells, positions if is_array else slice(None), values)
            return output.reshape(len(rows), num_draws, -1) if has_draws else output
        output = _stack_objects(cells)
        is_text = not source.arrow_types and cells.dtype == object
        if is_text and (suffix == ".parquet" or source.decimal == ","):  # these need real numbers
            numeric = positions[[not column.has_words for column in schema.in_file_order]]
            output[:, numeric] = ChunkParser(source).parse(cells)[:, numeric]
        output = fill_missing(rows, output, positions, _stack_objects(schema.values(states)))
        _restore_arrow_values(table, output)
        draws = np.tile(np.arange(1, num_draws + 1), len(rows))
        if has_draws and suffix in writing.SEQUENCES:
            output[:, 0] = [f"{x} draw={draw}" for x, draw in zip(output[:, 0], draws, strict=True)]
            return output
        return _stack_objects(output, draws[:, None]) if has_draws else output

    names = [*map(source.name, range(source.width)), *["draw"] * has_draws]
    names = names if source.names or suffix == ".parquet" else []
    completed = (complete_chunk(*x) for x in _align_chunks(table, chain([first], chunks)))
    writing.write_cells(path, names, completed, _get_completed_types(table))
