"""`RawTable`, the chunked table of unparsed cells that every format is read into."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ebm_jax.data import Data, as_rows, iter_chunks, take_rows
from ebm_jax.errors import InputError
from ebm_jax.io.formats.options import Name

MAX_COLUMNS = 2**22
MAX_ROWS = 2**31 - 1
CHUNK_CELLS = 2**18


@dataclass(frozen=True)
class RawTable:
    """The cells of a data source, before column types are inferred.

    Attributes:
        iter_cells: Iterates over chunks of rows, from the first row on each call. A chunk has a
            numeric dtype, or the object dtype if it may contain strings.
        iter_values: A faster `iter_cells`, for passes that do not need the spelling of numbers.
        array: All cells, if they are numeric and allow random access.
        decimal: The decimal mark, or None if it is undetermined.
        other_arrays: Loaders of the file's other arrays, by name.
        categorical: The positions of the columns that the source declares categorical.
        id_columns: The positions of the columns that the source declares identifiers.
    """

    names: list[str] | None
    width: int
    iter_cells: Callable[[], Iterator[np.ndarray]]
    iter_values: Callable[[], Iterator[np.ndarray]] | None = None
    array: Data | None = None
    decimal: str | None = "."
    other_arrays: Mapping[str, Callable[[], np.ndarray]] = field(default_factory=dict)
    arrow_types: Mapping[str, Any] = field(default_factory=dict)
    categorical: frozenset[int] = frozenset()
    id_columns: frozenset[int] = frozenset()
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_size((0, self.width))

    @classmethod
    def from_array(cls, array: Data, **fields: Any) -> "RawTable":
        rows = as_rows(array)
        check_size(rows.shape)

        def iter_cells() -> Iterator[np.ndarray]:
            return (take_rows(rows, index, rows.dtype) for index in iter_chunks(rows))

        return cls(None, rows.shape[1], iter_cells, array=rows, **fields)

    def name(self, position: int) -> str:
        return str(position + 1) if self.names is None else self.names[position]

    def find_position(self, name: Name) -> int | None:
        """Look up a column by exact name, then by case-insensitive name, then by number."""
        for fold in (str, lambda x: str(x).strip().casefold()) if isinstance(name, str) else ():
            matches = [i for i, other in enumerate(self.names or ()) if fold(other) == fold(name)]
            if len(matches) > 1:
                raise InputError(f"{len(matches)} columns are named {name!r}; rename all but one")
            if matches:
                return matches[0]
        number = int(name) if str(name).removeprefix("-").isdecimal() else 0
        return (number - (number > 0)) % self.width if 0 < abs(number) <= self.width else None

    def get_position(self, name: Name) -> int:
        if (position := self.find_position(name)) is None:
            columns = format_list(self.names) if self.names else f"numbered from 1 to {self.width}"
            raise InputError(f"there is no column {name!r}; the columns are {columns}")
        return position


def format_list(items: Iterable[Any], max_items: int = 12) -> str:
    texts = list(map(repr, items))
    omitted_count = len(texts) - max_items
    return ", ".join(texts[:max_items]) + f" and {omitted_count} more" * (omitted_count > 0)


def check_size(shape: tuple[int, ...]) -> None:
    if shape and (shape[0] > MAX_ROWS or math.prod(map(int, shape[1:])) > MAX_COLUMNS):
        raise InputError(f"shape {shape} exceeds the limit of 2**31 rows or {MAX_COLUMNS} columns")
