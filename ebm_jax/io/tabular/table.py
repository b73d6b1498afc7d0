"""`Table`, the result of `read`, and the pass over the cells that builds it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from ebm_jax.data import RowView
from ebm_jax.errors import InputError
from ebm_jax.io.formats.cells import parse_id, parse_level
from ebm_jax.io.formats.raw_table import RawTable
from ebm_jax.io.formats.streams import write_memmap
from ebm_jax.io.tabular.encoding import make_encoder
from ebm_jax.io.tabular.inference import ExclusionReason
from ebm_jax.io.tabular.layout import ROLES, Layout
from ebm_jax.io.tabular.schema import Schema


@dataclass(frozen=True, repr=False)
class Table:
    """The data that `read` returns.

    Attributes:
        rows: The model's input, `(rows, width)`: numbers, one-hot categories, and NaN if missing.
        schema: The meaning of each feature.
        sheet: The source's unparsed cells.
        positions: The position in `sheet` of each column of `schema`.
        left_out: The reason why a column of `sheet` is not a feature, by position.
        notes: Warnings about how the source was interpreted.
        labels: The label of each row, with None if it is missing.
        weights: The weight of each row.
        groups: The group of each row, for `hold_out`.
    """

    rows: RowView
    schema: Schema
    sheet: RawTable
    positions: list[int]
    left_out: Mapping[int, ExclusionReason] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    labels: np.ndarray | None = None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"Table({len(self)} rows, {self.schema})"


def _parse_role(role: str, cells: np.ndarray, values: np.ndarray, groups: dict) -> np.ndarray:
    if role == "weight":
        return values.copy()
    pairs = zip(values.tolist(), cells.tolist(), strict=True)
    if role == "label":
        return np.array([None if x != x else parse_level(x, cell) for x, cell in pairs], object)
    # A row whose group is missing forms a group by itself.
    return np.array([groups[object() if x != x else parse_id(cell)] for x, cell in pairs])


def _encode_rows(
    layout: Layout, schema: Schema, positions: list[int], unseen_as_missing: bool
) -> tuple[RowView, dict[str, np.ndarray]]:
    """Return the rows and role columns. Arrays are encoded lazily, other sources to a file."""
    table = layout.table
    is_array = table.array is not None
    encode_chunk = make_encoder(schema, np.array(positions), unseen_as_missing, is_array)
    is_real = any(x.kind == "gaussian" or not (x.levels or x.is_whole) for x in schema.columns)
    dtype: Any = np.float64 if is_real else np.float32
    is_binary = all(column.levels for column in schema.columns)
    role_chunks = defaultdict(list)
    groups: dict[Any, int] = defaultdict(count().__next__)  # numbered in order of appearance

    def iter_codes() -> Iterator[np.ndarray]:
        nonlocal is_binary
        first_row = 0
        needs_spelling = "group" in layout.role_positions  # group 007 is not group 7
        iter_values = None if needs_spelling else table.iter_values
        for cells in (iter_values or table.iter_cells)():
            values = layout.parser.parse(cells)
            for role, i in layout.role_positions.items():
                role_chunks[role].append(_parse_role(role, cells[:, i], values[:, i], groups))
            codes = encode_chunk(cells, values, first_row)
            is_binary = is_binary and not np.isnan(codes).any()
            first_row += len(cells)
            yield codes.astype(dtype)

    def decode_chunk(chunk: np.ndarray) -> np.ndarray:
        codes = encode_chunk(chunk, layout.parser.parse(chunk), 0) if is_array else chunk
        return schema.states(codes, np.uint8 if is_binary else dtype)

    source = table.array if is_array else write_memmap(iter_codes())
    for _ in iter_codes() if is_array else ():  # validate now, while row numbers are known
        pass
    roles = {role: np.concatenate(chunks) for role, chunks in role_chunks.items()}
    if not (is_finite := np.isfinite(roles.get("weight", 0))).all():
        raise InputError(f"the weight of row {is_finite.argmin() + 1} is not a finite number")
    return RowView(source, decode=decode_chunk, units=schema.units()), roles


def encode_table(
    layout: Layout, schema: Schema, positions: list[int], unseen_as_missing: bool
) -> Table:
    """Build the table whose features are the source's columns at `positions`."""
    table = layout.table
    is_unchanged = positions == list(range(table.width)) and not layout.missing_values
    roles: dict[str, np.ndarray] = {}
    if table.array is not None and is_unchanged and not any(x.levels for x in schema.columns):
        rows = RowView(table.array, units=schema.units())
    else:
        rows, roles = _encode_rows(layout, schema, positions, unseen_as_missing)
    for role in layout.role_arrays.keys() - roles.keys():
        roles[role] = np.ravel(table.other_arrays[layout.role_arrays[role]]())
    unused = sorted(set(range(table.width)) - set(positions))
    left_out = {i: layout.excluded.get(i, ExclusionReason.NOT_IN_MODEL) for i in unused}
    notes = tuple(layout.notes)
    return Table(rows, schema, table, positions, left_out, notes, *map(roles.get, ROLES))
