"""Parquet files, data frames and purely numeric text, all read through Arrow."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from ebm_jax.errors import InputError
from ebm_jax.io.formats.raw_table import CHUNK_CELLS, RawTable, check_size


def _get_value_type(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if pa.types.is_dictionary(dtype) else dtype


def _convert_column(column: pa.Array) -> np.ndarray:
    """Convert to float64 if that is exact, and otherwise to objects."""
    column = column.cast(dtype := _get_value_type(column.type))
    if pa.types.is_floating(dtype) or pa.types.is_boolean(dtype) or pa.types.is_integer(dtype):
        values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if not (pa.types.is_integer(dtype) and (np.abs(values) >= 2**53).any()):
            return values
    cells = column.to_pylist()
    return np.fromiter(map(str, cells) if pa.types.is_nested(dtype) else cells, object, len(cells))


def _convert_numeric_batch(batch: pa.RecordBatch) -> np.ndarray | None:
    """Convert all columns in one call, or return None unless float64 holds every cell exactly."""
    dtypes = batch.schema.types
    if not all(pa.types.is_integer(x) or x in (pa.float32(), pa.float64()) for x in dtypes):
        return None
    values = np.asarray(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy(), np.float64)
    return None if (np.abs(values) >= 2**53).any() else values


def get_batch_length(width: int) -> int:
    """Return the rows per batch. Arrow's cost is per column, so wide tables need many rows too."""
    return max(CHUNK_CELLS // width, 256)


def parse_numeric_lines(lines: Sequence[str], separator: str, width: int) -> np.ndarray | None:
    """Parse lines of `width` numeric or empty cells. Return None if any line is different."""
    text = "".join(lines).encode()
    types = dict.fromkeys(map(str, range(width)), pa.float64())
    try:
        table = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=list(types)),
            csv.ParseOptions(delimiter=separator, quote_char=False),
            csv.ConvertOptions(column_types=types, null_values=["", "NA", "NaN", "nan"]),
        )
    except pa.ArrowInvalid:
        return None
    values = _convert_numeric_batch(table.combine_chunks().to_batches()[0]) if len(table) else None
    if values is None or (is_missing := np.isnan(values)).all(1).any():
        return None
    # Arrow accepts spellings of NaN, such as "nan(1)", that `parse_number` treats as strings.
    return values if is_missing.sum() == sum(x.null_count for x in table.columns) else None


def _make_table(schema: Any, num_rows: int, iter_batches: Callable[[int], Iterable]) -> RawTable:
    check_size((num_rows, len(schema)))
    if not len(schema):
        raise InputError("it has no columns")

    def iter_cells() -> Iterator[np.ndarray]:
        for batch in filter(len, iter_batches(get_batch_length(len(schema)))):
            if (cells := _convert_numeric_batch(batch)) is None:
                cells = np.column_stack(list(map(_convert_column, batch.columns)))
            yield cells

    index_names = (schema.pandas_metadata or {}).get("index_columns", ())
    return RawTable(
        schema.names,
        len(schema),
        iter_cells,
        arrow_types={field.name: _get_value_type(field.type) for field in schema},
        categorical=frozenset(i for i, x in enumerate(schema.types) if pa.types.is_dictionary(x)),
        id_columns=frozenset(i for i, name in enumerate(schema.names) if name in index_names),
    )


def read_parquet(path: Path) -> RawTable:
    def iter_batches(length: int) -> Iterator[pa.RecordBatch]:
        with parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
            yield from file.iter_batches(length, use_threads=False)

    with parquet.ParquetFile(path) as file:
        return _make_table(file.schema_arrow, file.metadata.num_rows, iter_batches)


def read_frame(frame: Any) -> RawTable:
    try:
        table = pa.table(frame)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InputError(f"each column needs one type and a unique name ({error})") from error
    return _make_table(table.schema, len(table), table.to_batches)
