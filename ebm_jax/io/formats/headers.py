"""Detection of titles and column names in delimited text. Ambiguous input is rejected.

Cells are compared through `parse_number`: a finite value is a number, and infinity is a string.
"""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from ebm_jax.data import is_id_column
from ebm_jax.errors import InputError
from ebm_jax.io.formats.cells import parse_number, parse_string

type Record = tuple[int, list[str]]  # a line number, and the cells of that line

_MAX_TITLES = 100
_MIN_ROWS_FOR_OUTLIERS = 5


class Header(NamedTuple):
    """What precedes the data. Line numbers start at 1."""

    last_line: int
    names: list[str] | None = None
    last_title_line: int | None = None


def uncomment(cells: list[str]) -> list[str]:
    """Remove the "#" that NumPy writes before the column names."""
    first = cells[0].lstrip("# ") if cells[0].startswith("#") else cells[0]
    return cells[1:] if cells[0].strip() == "#" else [first, *cells[1:]]


def trim(cells: list[str], width: int) -> list[str]:
    """Remove the empty cells that trailing separators add beyond `width`."""
    return cells if any(map(str.strip, cells[width:])) else cells[:width]


def _get_style(cell: str) -> tuple[bool, bool]:
    """Return whether the cell contains a digit, and whether it is capitalized."""
    return bool(re.search(r"\d", cell)), parse_string(cell)[:1].isupper()


def _is_consecutive(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # strings are infinite
        return (np.diff(values) == 1).all(-1) & (values.shape[-1] > 1)


class _Body:
    """Rows that are assumed to be data, with which an earlier line is compared."""

    def __init__(self, rows: list[list[str]], decimal: str) -> None:
        self.rows = rows
        self.parse = lambda cells: np.array([parse_number(cell, decimal) for cell in cells])
        values = np.array(list(map(self.parse, rows)))
        self.is_numeric = np.isfinite(values).sum(0) > np.isinf(values).sum(0)
        self.is_text = np.isinf(values).any(0) & ~self.is_numeric
        self.values = np.where(np.isinf(values), np.nan, values)
        is_discrete = self.is_text[0] or (self.values[:, 0] % 1 == 0).all()
        self.starts_with_ids = is_discrete and len({row[0] for row in rows}) == len(rows)

    def has_strings_above_numbers(self, cells: list[str]) -> bool:
        values = self.parse(cells)[self.is_numeric]
        return bool(np.isinf(values).sum() > np.isfinite(values).sum())

    def count_text_votes(self, cells: list[str]) -> Counter[str]:
        """Let each text column vote on whether the cell above it is one of the names or data."""
        votes: Counter[str] = Counter()
        for i in np.flatnonzero(self.is_text & np.isinf(self.parse(cells))):
            column = [parse_string(row[i]).casefold() for row in self.rows if row[i].strip()]
            has_repeats = 2 * len(set(column)) <= len(column) + 1
            if parse_string(cells[i]).casefold() in column:
                votes["data"] += 1
            elif has_repeats or _get_style(cells[i]) not in {_get_style(x[i]) for x in self.rows}:
                votes["names"] += 1
            else:
                votes["undecided"] += 1
        return votes

    def rate_numeric_names(self, cells: list[str]) -> int:
        """Rate the evidence that a line's numbers are column names, from 0 (none) to 3.

        1: they increase, unlike most rows. 2: they are consecutive, or far outside the columns'
        ranges. 3: they are pandas' default names 0, 1, 2, …
        """
        is_used = self.is_numeric & np.isfinite(self.parse(cells))
        values = self.parse(cells)[is_used]
        table = self.values[:, is_used]
        low = np.nanmin(table, 0)
        high = np.nanmax(table, 0)
        excess = np.maximum(low - values, values - high)
        has_integers = (table % 1 == 0).any(0)
        is_increasing = len(values) > 1 and (values[1:] > values[:-1]).all()
        is_increasing = is_increasing and (table[:, 1:] > table[:, :-1]).all(1).mean() < 0.5
        is_consecutive = _is_consecutive(values) and _is_consecutive(table).mean() < 0.5
        is_atypical = ((excess > 0) | ((values % 1 == 0) & ~has_integers)).any()
        is_long = len(values) > 2 or not has_integers.any()
        if is_consecutive and is_increasing and is_long and is_atypical:
            return 3 if values[0] == 0 else 2
        outlier_count = (excess > np.maximum(high - low, has_integers) * 2).sum()
        if len(table) >= _MIN_ROWS_FOR_OUTLIERS and 2 * outlier_count >= max(len(values), 2):
            return 2
        return 2 if is_consecutive and (len(values) > 4 or values[0] > 1000) else int(is_increasing)


def _is_header(line: int, cells: list[str], body: _Body) -> bool:
    values = body.parse(cells)
    has_index = not cells[0].strip() and body.starts_with_ids and len(body.rows) > 1
    has_counter = _is_consecutive(body.values[:, 0]) or _is_consecutive(values[1:])
    if body.has_strings_above_numbers(cells) or (has_index and (body.is_text[0] or has_counter)):
        return True
    if is_id_column(cells[0]) and _get_style(cells[0]) not in {_get_style(x[0]) for x in body.rows}:
        return True
    votes = body.count_text_votes(cells)
    if np.isfinite(values[body.is_numeric]).any():
        rating = body.rate_numeric_names(cells)
        has_strings = np.isinf(values[body.is_numeric]).any()
        if rating == 3 or (rating and (votes["names"] > votes["data"] or has_strings or has_index)):
            return True
        if rating < 2 and not has_strings:
            return False
    elif votes["names"] and not votes["data"]:
        return True
    elif votes["data"] > votes["names"] or not votes:
        return False
    raise InputError(
        f"line {line} may be names or data; pass header_line={line} if it contains the column "
        "names, or header_line=0 if there are none"
    )


def _is_title(cells: list[str], later_rows: list[list[str]], body: _Body) -> bool:
    """Return whether a line is a title that a spreadsheet padded to the table's width."""
    filled_count = sum(bool(cell.strip()) for cell in cells)
    if filled_count > min(2, len(cells) - 1) or not cells[0].strip():
        return False
    if any(all(row[1:]) and body.has_strings_above_numbers(row) for row in later_rows[:5]):
        return True
    is_prose = body.is_numeric[0] or (" " in cells[0] and all(" " not in x[0] for x in body.rows))
    return bool(filled_count == 1 and np.isinf(body.parse(cells)[0]) and is_prose)


def detect_header(records: list[Record], width: int, decimal: str) -> Header:
    records = [(line, trim(cells, width)) for line, cells in records]
    for index, (line, cells) in enumerate(records[:_MAX_TITLES]):
        later = [row for _, row in records[index + 1 :] if len(row) == width]
        names = uncomment(cells)
        values = np.array([parse_number(cell, decimal) for cell in names])
        with_names = Header(line, names, records[index - 1][0] if index else None)
        without_names = Header(line - 1, None, with_names.last_title_line)
        if not later:
            return with_names if np.isinf(values).all() else without_names
        body = _Body(later[min(len(later) // 2, 6) :], decimal)
        if len(cells) == width and _is_title(cells, later, body):
            continue
        if len(cells) == width and cells[0].strip() != "#":
            return with_names if _is_header(line, cells, _Body(later, decimal)) else without_names
        if np.isfinite(values).all() and not cells[0].startswith("#"):
            return without_names  # a data row of the wrong width, which the reader rejects
        is_last = len(records[index + 1][1]) == width and not later[0][0].startswith("#")
        if is_last and not (np.isfinite(values).any() or body.has_strings_above_numbers(later[0])):
            if len(names) == width:
                return with_names
            if len(names) == width - 1 and not any(row[-1].strip() for row in later):
                return Header(line, [*names, ""])
            if len(names) == width - 1 > 1 and _Body(later, decimal).starts_with_ids:
                return Header(line, ["", *names])  # R writes no name for its row names
    raise InputError(f"no table was found in its first {_MAX_TITLES} lines; pass header_line=")
