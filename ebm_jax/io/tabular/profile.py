"""Per-column statistics, computed in one pass over a table."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ebm_jax.errors import InputError
from ebm_jax.io.formats.cells import ChunkParser, parse_level
from ebm_jax.io.formats.raw_table import RawTable
from ebm_jax.io.tabular.schema import Level

MAX_CATEGORIES = 1024
_SMALL_INTEGERS = range(-20, 44)  # those whose occurrence a 64-bit mask records
_SENTINELS = (-9999, -999, -99, -9, -1, 9, 98, 99, 999, 9999)  # common codes for missing values
_HEAD_ROWS = 1000


class Profile:
    """The statistics of a table. Each array has one entry per column.

    Attributes:
        low, high, is_integer: The minimum and maximum of the numeric cells, and whether all of them
            are integers.
        levels: The counts of each string, and in the `categorical` columns also of each number.
        first_string: The row number and content of the first non-numeric cell.
        head: The values of the first rows, with NaN for strings.
    """

    def __init__(self, table: RawTable, parser: ChunkParser, categorical: Collection[int]) -> None:
        self.num_rows = 0
        self.num_numbers, self.num_strings = np.zeros((2, table.width), int)
        # The inner range excludes sentinels.
        self.low, self.high, self._inner_low, self._inner_high = np.full((4, table.width), np.nan)
        self.is_integer = np.ones(table.width, bool)
        self.levels: dict[int, Counter[Level]] = defaultdict(Counter)
        self.first_string: dict[int, tuple[int, Any]] = {}
        self.head = np.empty((0, table.width))
        self._masks = np.zeros(table.width, np.uint64)
        for cells in (table.iter_values or table.iter_cells)():
            is_string = np.isinf(values := parser.parse(cells))
            for i in {*np.flatnonzero(is_string.any(0)).tolist(), *categorical}:
                self._add_levels(i, cells[:, i], values[:, i], i in categorical)
            self.num_strings += is_string.sum(0)
            self._add_numbers(np.where(is_string, np.nan, values) if is_string.any() else values)
            self.num_rows += len(values)
        if not self.num_rows:
            raise InputError("it has no rows")

    def _add_levels(self, i: int, cells: np.ndarray, values: np.ndarray, has_codes: bool) -> None:
        for row in np.flatnonzero(np.isinf(values))[:1].tolist():
            self.first_string.setdefault(i, (self.num_rows + row + 1, cells[row]))
        if len(self.levels[i]) <= MAX_CATEGORIES:
            is_level = ~np.isnan(values) if has_codes else np.isinf(values)
            pairs = zip(values[is_level].tolist(), cells[is_level].tolist(), strict=True)
            for pair, count in Counter(pairs).items():
                self.levels[i][parse_level(*pair)] += count

    def _add_numbers(self, values: np.ndarray) -> None:
        is_number = np.isfinite(values)
        self.num_numbers += is_number.sum(0)
        if len(self.head) < _HEAD_ROWS and self.head.size < 2**22:
            self.head = np.concatenate([self.head, values[:_HEAD_ROWS]])
        if values.dtype.kind == "f":
            self.is_integer &= ~(values > np.floor(values)).any(0)
        low = np.fmin.reduce(values).astype(float)
        high = np.fmax.reduce(values).astype(float)
        self.low = np.fmin(self.low, low)
        self.high = np.fmax(self.high, high)

        columns = np.flatnonzero(np.isin(low, _SENTINELS) | np.isin(high, _SENTINELS))
        inner = np.where(np.isin(values[:, columns], _SENTINELS), np.nan, values[:, columns])
        low[columns] = np.fmin.reduce(inner)
        high[columns] = np.fmax.reduce(inner)
        self._inner_low = np.fmin(self._inner_low, low)
        self._inner_high = np.fmax(self._inner_high, high)

        offset = _SMALL_INTEGERS.start
        is_small = self.is_integer & (self.low >= offset) & (self.high < _SMALL_INTEGERS.stop)
        for bound in (self.low, self.high):  # this suffices for binary columns, the common case
            self._masks[is_small] |= np.uint64(1) << (bound[is_small] - offset).astype(np.uint64)
        columns = np.flatnonzero(is_small & (self.high - self.low > 1))
        shifts = np.nan_to_num(values[:, columns].astype(np.float32) - offset).astype(np.uint64)
        bits = is_number[:, columns].astype(np.uint64) << shifts
        self._masks[columns] |= np.bitwise_or.reduce(bits)

    def get_small_integers(self, position: int) -> tuple[int, ...] | None:
        """Return the column's distinct values if all are small integers, and otherwise None."""
        bounds = (self.low[position], self.high[position])
        if not (self.is_integer[position] and all(float(x) in _SMALL_INTEGERS for x in bounds)):
            return None
        mask = int(self._masks[position])
        return tuple(x for bit, x in enumerate(_SMALL_INTEGERS) if mask >> bit & 1)

    def iter_sentinels(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each sentinel, such as −99, with the columns in which it is an outlier."""
        span = self._inner_high - self._inner_low
        for code in _SENTINELS:
            gap = np.where(self.low == code, self._inner_low - code, code - self._inner_high)
            is_outlier = gap > (span if abs(code) > 9 else np.maximum(span / 2, 1))
            if code == -1:  # exclude spins, and scales centered on zero
                is_outlier = (self._inner_low >= 0) & (self._inner_high > 3) & (self.low == code)
                is_outlier &= self.is_integer | (self._inner_low >= 1)
            yield code, np.flatnonzero(((self.low == code) | (self.high == code)) & is_outlier)
