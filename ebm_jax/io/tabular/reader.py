"""`read`, the entry point for tables, arrays and alignments."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from ebm_jax.data import RowView, compute_value_range
from ebm_jax.errors import InputError
from ebm_jax.io.formats import alignments, sources
from ebm_jax.io.formats.options import ReadOptions
from ebm_jax.io.tabular.inference import ExclusionReason
from ebm_jax.io.tabular.layout import Layout
from ebm_jax.io.tabular.schema import Column, Schema
from ebm_jax.io.tabular.table import Table, encode_table
from ebm_jax.units import Units


def _read_alignment(path: Path, like: Schema | None, options: ReadOptions) -> Table:
    for name, value in options.items():
        is_implied = not value or value in ("categorical", {"*": "categorical"})
        if not is_implied and name not in ("alphabet", "num_categories"):
            raise InputError(f"an alignment takes no {name}=")
    alphabet = options.get("alphabet") or (like.alphabet if like else None)
    table, alphabet, codes = alignments.read(path, alphabet)
    letters = tuple(alignments.LETTERS[alphabet])
    sites = list(range(1, table.width))
    columns = tuple(Column(str(site), site, "categorical", letters) for site in sites)
    if like and [column.width for column in like.columns] != [len(letters)] * len(sites):
        raise InputError(
            f"it has {len(sites)} sites of {len(letters)} letters, but the model has "
            f"{len(like.columns)} of {like.columns[0].width}"
        )
    schema = Schema(columns, table.width, True, alphabet)
    dtype = np.float32 if compute_value_range(codes)[0] < 0 else np.uint8
    rows = RowView(codes, decode=partial(schema.states, dtype=dtype), units=schema.units())
    return Table(rows, schema, table, sites, {0: ExclusionReason.ID})


def _emit_warning(note: str) -> None:
    warnings.warn(note, stacklevel=3)


def read(
    source: Any,
    *,
    like: Schema | Units | None = None,
    unseen_as_missing: bool = False,
    on_note: Callable[[str], Any] = _emit_warning,
    **options: Unpack[ReadOptions],
) -> Table:
    """Read data and infer a unit type for each column. A large file is never loaded into memory.

    Args:
        source: A path, a data frame or an array.
        like: The schema of the training data, so that columns are matched by name and categories
            keep their codes. For a model without a schema, pass its visible layer.
        unseen_as_missing: Treat a category that `like` lacks as a missing value, not an error.
        on_note: Called with each warning, such as that a column was excluded.
        **options: Columns are given by name, or by number from 1.

            - `array`: the array to read from an `.npz`, HDF5 or MATLAB file.
            - `transpose`: the array has one column per example.
            - `header_line`: in text, the line of the column names, from 1, or 0 if there are none.
            - `decimal`: in text, the decimal mark, "." or ",".
            - `alphabet`: "protein", "rna" or "dna". By default it is detected from the letters.
            - `label_column`, `weight_column`, `group_column`: a column, or another array.
            - `ignore`: the columns to exclude.
            - `missing_values`: codes such as -99, or "age=-99" for one column. Empty cells, NA,
              N/A, NaN, null and ? are always missing.
            - `types`: one unit type for all columns, or a dict by column, where "*" is the default.
            - `num_categories`: with `types="categorical"` and codes from 0, the number of codes.

    Returns:
        A `Table`, whose `rows` of shape `(rows, width)` are the input of a model.

    Examples:
        >>> table = ebm.read(np.array([[0, 2], [1, 0]]), types="categorical")
        >>> table
        Table(2 rows, Schema(2 categorical))
        >>> table.rows[:1]
        array([[1, 0, 0, 0, 0, 1]], dtype=uint8)
    """
    with sources.wrap_read_errors(source):
        sources.check_options(source, options)
        if sources.get_format_family(source) == "alignments":
            like = Schema.of_units(like) if isinstance(like, Units) else like
            return _read_alignment(Path(source), like, options)
        raw_table = sources.read_raw_table(source, options)
        if isinstance(like, Units):
            like = Schema.of_units(like, one_hot=raw_table.width >= like.width)
        layout = Layout(raw_table, options, like)
        schema = like or layout.infer_schema(options.get("num_categories"))
        positions = layout.match_schema(like) if like else [x.position for x in schema.columns]
        table = encode_table(layout, schema, positions, unseen_as_missing)
    for note in table.notes:
        on_note(note)
    return table
