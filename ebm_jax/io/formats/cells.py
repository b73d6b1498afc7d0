"""Parsing of cells, each of which is a number, a missing value or a string."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np

from ebm_jax.errors import InputError
from ebm_jax.io.formats.raw_table import RawTable

MISSING = frozenset({"", "na", "n/a", "nan", "null", "?", "#n/a", "<na>", "nat"})
DECIMAL_REMEDY = "pass decimal=',' or decimal='.'"

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.I | re.A)
# Numbers with thousands separators, by decimal mark.
_GROUPED_NUMBER = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,\s'’]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.\s'’]\d{3})+(,\d*)?"),
}


def escape_csv_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    is_safe = text in ("+", "-") or _NUMBER.fullmatch(text)
    return f"'{text}" if text.startswith(_FORMULA_PREFIXES) and not is_safe else text


def parse_string(cell: Any) -> str:
    """Strip whitespace and the apostrophe that `escape_csv_formula` adds."""
    text = str(cell).strip()
    return text[1:] if text[:1] == "'" and text[1:].startswith(_FORMULA_PREFIXES) else text


def parse_number(cell: Any, decimal: str | None = ".", missing: frozenset[str] = MISSING) -> float:
    """Return the cell's value: NaN if it is missing, and infinity if it is a non-numeric string."""
    if cell is None or isinstance(cell, Number | np.bool_):
        return math.nan if cell is None else float(cell)  # type: ignore[arg-type]
    text = parse_string(cell).replace("−", "-")
    if text.casefold() in missing:
        return math.nan
    if decimal is None and re.fullmatch(r"[-+]?\d+,\d+", text):
        raise InputError(f"the comma in {text!r} may mark decimals or thousands; {DECIMAL_REMEDY}")
    if _GROUPED_NUMBER[decimal or "."].fullmatch(text):
        text = re.sub(r"[,\s'’]" if decimal != "," else r"[.\s'’]", "", text)
    if decimal == ",":
        text = text.replace(".", "?").replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) else math.inf


def parse_level(value: float, cell: Any) -> int | float | str:
    """Return a non-missing cell as a category or label, given its `value` from `parse_number`."""
    if math.isinf(value):
        return parse_string(cell)
    if abs(value) >= 2**53 and str(cell).strip().isdecimal():
        return int(cell)  # a long ID, which a float would round
    return int(value) if float(value).is_integer() else float(value)


def parse_id(cell: Any) -> int | str:
    """Return a non-missing cell as an ID. Leading zeros are significant: "007" is not 7."""
    match = re.fullmatch(r"(0|-?[1-9]\d{0,17})(\.0+)?", text := parse_string(cell))
    return int(match[1]) if match else text


def widen_float32(values: np.ndarray) -> np.ndarray:
    """Convert float32 to float64 through its shortest decimal form, so that 0.1 stays 0.1."""
    return values.astype(str).astype(float) if values.dtype == np.float32 else values


class ChunkParser:
    """Applies `parse_number` to chunks. An item of `missing_values` is VALUE or COLUMN=VALUE."""

    def __init__(self, table: RawTable, missing_values: Sequence[str | float] = ()) -> None:
        self._decimal = table.decimal
        self._missing_strings: dict[int | None, set[str]] = defaultdict(set)  # None: all columns
        self._missing_numbers: list[tuple[int | slice, float]] = []
        for entry in missing_values:
            name, has_column, text = str(entry).rpartition("=")
            position = table.get_position(name) if has_column else None
            self._missing_strings[position].add(parse_string(text).casefold())
            if math.isfinite(value := parse_number(text)):
                self._missing_numbers.append((slice(None) if position is None else position, value))

    def _parse_column(self, position: int, cells: np.ndarray) -> np.ndarray | list[float]:
        with suppress(ValueError, TypeError):  # the fast path is `float`, but it reads 1_2 as 12
            if self._decimal != "," and not (isinstance(cells[0], str) and "_" in "".join(cells)):
                values = cells.astype(np.float64)
                if not np.isinf(values).any():
                    return values
        missing = MISSING | self._missing_strings[None] | self._missing_strings[position]
        value_by_cell = {cell: parse_number(cell, self._decimal, missing) for cell in set(cells)}
        return [value_by_cell[cell] for cell in cells]

    def parse(self, cells: np.ndarray) -> np.ndarray:
        if cells.dtype == object:
            values = np.array([self._parse_column(*x) for x in enumerate(cells.T)], np.float64).T
        elif self._missing_numbers or cells.dtype in (bool, np.float16):
            values = cells.astype(np.result_type(cells.dtype, np.float32))
        else:
            return cells
        for columns, code in self._missing_numbers:
            values[:, columns] = np.where(values[:, columns] == code, np.nan, values[:, columns])
        return values
