"""Tables of (user, item, rating) triples."""

import re
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from ebm_jax.data.ratings import Ratings
from ebm_jax.errors import InputError
from ebm_jax.io.formats import sources
from ebm_jax.io.formats.cells import ChunkParser, parse_id
from ebm_jax.io.formats.options import Name, ReadOptions
from ebm_jax.io.formats.raw_table import RawTable, format_list

_COMMON_NAMES = {
    "user": "user|customer|reader|rater",
    "item": "item|movie|film|product|book|song",
    "rating": "rating|score|star",
}


def _find_positions(table: RawTable, columns: Sequence[Name] | None, count: int) -> list[int]:
    roles = list(_COMMON_NAMES)[:count]
    if columns:
        positions = list(map(table.get_position, columns[:count]))
    elif table.names is None:
        positions = list(range(min(count, table.width)))
    else:
        patterns = (rf"(?i)({_COMMON_NAMES[role]})s?([ _.-]?id)?" for role in roles)
        matches = [[i for i, x in enumerate(table.names) if re.fullmatch(p, x)] for p in patterns]
        positions = [candidates[0] for candidates in matches if len(candidates) == 1]
    if len(set(positions)) < count:
        available = format_list(table.names) if table.names else table.width
        raise InputError(f"name the {', '.join(roles)} columns with columns=; it has {available}")
    return positions


def _read_columns(
    source: Any, columns: Sequence[Name] | None, count: int, options: ReadOptions
) -> list[np.ndarray]:
    with sources.wrap_read_errors(source):
        sources.check_options(source, options)
        table = sources.read_raw_table(source, options)
        parser = ChunkParser(table, options.get("missing_values") or ())
        positions = _find_positions(table, columns, count)
        chunks = []
        first_row = 0
        for cells in table.iter_cells():
            values = parser.parse(cells)[:, positions].astype(float)
            for row, index in np.argwhere(np.c_[np.isnan(values[:, :2]), np.isinf(values[:, 2:])]):
                problem = ("no user", "no item", f"the rating {cells[row, positions[-1]]!r}")[index]
                raise InputError(f"row {first_row + row + 1} has {problem}")
            first_row += len(cells)
            if (is_rated := ~np.isnan(values).any(1)).any():
                ids = (np.array(list(map(parse_id, cells[is_rated, i]))) for i in positions[:2])
                chunks.append([*ids, *values[is_rated, 2:].T])
        if not chunks:
            raise InputError("it has no rows")
        return [np.concatenate(column) for column in zip(*chunks, strict=True)]


def read_ratings(
    source: Any, columns: Sequence[Name] | None = None, **options: Unpack[ReadOptions]
) -> Ratings:
    """Read (user, item, rating) triples. Rows whose rating is missing are skipped.

    Args:
        source: A path or a data frame.
        columns: The user, item and rating columns, by name or by number from 1. By default they are
            found by their common names, or are the first three if the table has no names.
        **options: As in `read`.

    Returns:
        The users, items and ratings, as three arrays of shape `(ratings,)`.
    """
    return Ratings(*_read_columns(source, columns, 3, options))


def read_pairs(
    source: Any, columns: Sequence[Name] | None = None, **options: Unpack[ReadOptions]
) -> list[np.ndarray]:
    """Read only the user and item columns, as `read_ratings` does."""
    return _read_columns(source, columns, 2, options)
