"""`ebm-jax inspect`."""

import json
from collections import Counter
from typing import Any

import numpy as np
import rich.table
from rich.console import Console

from ebm_jax.cli.messages import format_flags
from ebm_jax.cli.options import Inspect
from ebm_jax.data import compute_moments, iter_chunks, take_rows
from ebm_jax.io.formats.raw_table import format_list
from ebm_jax.io.tabular.table import Table
from ebm_jax.recipes import sources

_MAX_PRINTED_COLUMNS = 40


def _describe_table(table: Table) -> dict[str, Any]:
    schema = table.schema
    rows = table.rows
    (means,) = schema.expected(compute_moments(rows).mean[None])
    chunks = (schema.codes(take_rows(rows, index, rows.dtype)) for index in iter_chunks(rows))
    missing_counts = np.sum([np.isnan(chunk).sum(0) for chunk in chunks], axis=0)
    columns = schema.in_file_order
    return {
        "rows": len(table),
        "columns": len(columns),
        "missing": int(missing_counts.sum()),
        "column_means": [None if np.isnan(mean) else float(f"{mean:.12g}") for mean in means],
        "units": [column.kind for column in columns],
        "names": schema.names,
        "column_missing": missing_counts[schema.file_order].tolist(),
        "categories": {} if schema.alphabet else {x.name: x.levels for x in columns if x.levels},
        "alphabet": schema.alphabet,
        "left_out": {table.sheet.name(i): reason for i, reason in table.left_out.items()},
    }


def _print_summary(summary: dict[str, Any]) -> None:
    units = ", ".join(f"{count} {name}" for name, count in Counter(summary["units"]).items())
    alphabet = f" of {summary['alphabet']} letters" * bool(summary["alphabet"])
    print(
        f"{summary['rows']} rows, {summary['columns']} columns ({units}{alphabet}), "
        f"{summary['missing']} missing cells"
    )
    display = rich.table.Table("column", "unit", "missing", "mean", "categories", box=None)
    keys = "names", "units", "column_missing", "column_means"
    rows = zip(*(summary[key][:_MAX_PRINTED_COLUMNS] for key in keys), strict=True)
    for name, unit, num_missing, mean in rows:
        categories = format_list(summary["categories"].get(name, ()), 6)
        display.add_row(
            name, unit, str(num_missing), "" if mean is None else f"{mean:.4g}", categories
        )
    Console(width=160, markup=False, emoji=False, highlight=False).print(display)
    if summary["columns"] > _MAX_PRINTED_COLUMNS:
        print(f"and {summary['columns'] - _MAX_PRINTED_COLUMNS} more; --json lists them all")
    for note in summary["notes"]:
        print(note)


def run(options: Inspect) -> None:
    arguments = sources.get_column_arguments(options)
    table = sources.read_table(options.data, "train", on_note=lambda note: None, **arguments)
    notes = [format_flags(note, vars(options)) for note in table.notes]
    summary = _describe_table(table) | {"notes": notes}
    if options.json:
        print(json.dumps(summary))
    else:
        _print_summary(summary)
