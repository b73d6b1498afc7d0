"""Streaming writers for `.npy`, delimited text, Parquet and FASTA."""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from ebm_jax.errors import InputError
from ebm_jax.io.files import open_atomic
from ebm_jax.io.formats.cells import escape_csv_formula, widen_float32
from ebm_jax.io.tabular.schema import Schema

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
TABLES = (".npy", *_SEPARATORS, ".parquet")
SEQUENCES = (".fasta", ".fa")


def _format_cell(cell: Any) -> str:
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 2**53 else repr(float(cell))
    return escape_csv_formula(str(cell))


def _write_rows(file: IO[bytes], rows: Iterable[Iterable[str]], separator: str = ",") -> None:
    stream = codecs.getwriter("utf-8")(file)
    csv.writer(stream, delimiter=separator, lineterminator="\n").writerows(rows)


def write_text(
    file: IO[bytes], names: Sequence[str], chunks: Iterable[np.ndarray], separator: str
) -> None:
    _write_rows(file, [map(_format_cell, names)] if names else [], separator)
    rows = (list(map(_format_cell, row)) for x in chunks for row in widen_float32(x).tolist())
    # The reader would skip a row of empty cells.
    _write_rows(file, (row if any(row) else ["NA"] * len(row) for row in rows), separator)


def format_value(value: Any) -> str:
    """Format a setting. The items of a sequence, such as layer sizes, are joined by "x"."""
    return "x".join(map(format_value, value)) if isinstance(value, tuple | list) else str(value)


def format_csv(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Format records as CSV, with a column per key and with spreadsheet formulas escaped."""

    def format_field(value: Any) -> str:
        if isinstance(value, Real):
            return str(value) if value == value else ""
        return "" if value is None else escape_csv_formula(format_value(value))

    names = list(dict.fromkeys(chain.from_iterable(rows)))
    lines: list[Iterable] = [names, *(map(row.get, names) for row in rows)]
    _write_rows(buffer := io.BytesIO(), (map(format_field, line) for line in lines))
    return buffer.getvalue()


def _write_npy(file: IO[bytes], chunks: Iterator[np.ndarray]) -> None:
    first = next(chunks)
    header = {"descr": first.dtype.str, "fortran_order": False, "shape": first.shape}
    np.lib.format.write_array_header_1_0(file, header)
    row_count = 0
    for chunk in chain([first], chunks):
        file.write(chunk.astype(first.dtype, copy=False).tobytes())
        row_count += len(chunk)
    file.seek(0)  # NumPy pads the header so that the first axis can grow
    np.lib.format.write_array_header_1_0(file, header | {"shape": (row_count, *first.shape[1:])})


def _write_parquet(
    file: IO[bytes], names: Sequence[str], chunks: Iterator[np.ndarray], types: Mapping[str, Any]
) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    def make_column(name: str, cells: np.ndarray) -> pa.Array:
        dtype = types.get(name, str if cells.dtype == object else None)
        dtype = {float: pa.float64(), str: pa.string()}.get(dtype, dtype)
        if dtype == pa.string():
            return pa.array([None if x is None or x != x else str(x) for x in cells], dtype)
        array = pa.array(cells.tolist() if cells.dtype == object else cells, from_pandas=True)
        return array if dtype is None else array.cast(dtype)

    tables = (pa.table(list(map(make_column, names, chunk.T)), list(names)) for chunk in chunks)
    with parquet.ParquetWriter(file, (first := next(tables)).schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def write_cells(
    path: str | PathLike,
    names: Sequence[str],
    chunks: Iterable[np.ndarray],
    types: Mapping[str, Any] | None = None,
) -> None:
    """Write chunks of rows in the format that the suffix of `path` names.

    For FASTA, the first column has the headers. For Parquet, `types` maps a column name to `float`,
    `str` or an Arrow type.
    """
    if (suffix := Path(path).suffix.lower()) not in TABLES + SEQUENCES:
        raise InputError(f"{path} must end in one of {', '.join(TABLES + SEQUENCES)}")
    with open_atomic(path) as file:
        if suffix == ".npy":
            _write_npy(file, iter(chunks))
        elif suffix == ".parquet":
            _write_parquet(file, names, iter(chunks), types or {})
        elif suffix in _SEPARATORS:
            write_text(file, names, chunks, _SEPARATORS[suffix])
        else:
            for header, *letters in chain.from_iterable(chunks):
                file.write(f">{header}\n{''.join(x or 'X' for x in letters)}\n".encode())


def as_array(schema: Schema, states: ArrayLike, legal: bool) -> np.ndarray:
    """Return `Schema.values` as numbers, with each string replaced by its category index."""
    if (values := schema.values(states, legal=legal)).dtype != object:
        return values
    indices = np.round(schema.codes(states))[:, schema.file_order]
    return np.where([x.has_words for x in schema.in_file_order], indices, values).astype(float)


def write(path: str | PathLike, states: ArrayLike, schema: Schema) -> None:
    """Write a model's rows, such as samples, with the column names and categories of its data.

    Args:
        path: A `.csv`, `.tsv`, `.parquet` or `.npy` file, or `.fasta` for an alignment. A `.npy`
            file stores a string as its category index.
        states: Visible states or their means, `(rows, width)`.
        schema: The schema of the training data.
    """
    if (suffix := Path(path).suffix.lower()) in SEQUENCES:
        sequences = enumerate(schema.sequences(states), 1)
        cells = np.array([(f"sample_{number}", text) for number, text in sequences], object)
    elif suffix == ".npy":
        cells = as_array(schema, states, legal=False)
    else:
        cells = schema.values(states, legal=False)
    names = schema.names if schema.has_names or suffix == ".parquet" else ()
    types = {column.name: str if column.has_words else float for column in schema.columns}
    write_cells(path, names, [cells], types)
