"""Row access to dense, sparse and memory-mapped arrays, one chunk at a time."""

import mmap
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, pairwise
from operator import itemgetter
from typing import Any

import jax
import numpy as np
import scipy.sparse

from ebm_jax.units import Units

# One row per example: an array, a memory map, a sparse matrix, a `RowView` or nested lists.
type Data = Any

_CHUNK_ELEMENTS = 2**20
_WINDOW_BYTES = 2**25


class RowView:
    """A lazy selection of rows, decoded when they are read.

    Args:
        rows: The underlying 2-D array.
        index: The indices of the selected rows; all rows if None.
        decode: Maps a dense block of `rows`, and the same rows of each of `columns`, to values.
        columns: Further arguments of `decode`, each with one entry per row of `rows`.
        units: The unit type of the decoded columns, if it is known.
    """

    ndim = 2

    def __init__(
        self,
        rows: Data,
        index: np.ndarray | None = None,
        decode: Callable[..., np.ndarray] | None = None,
        columns: tuple[np.ndarray, ...] = (),
        units: Units | None = None,
    ) -> None:
        self.units = units or (getattr(rows, "units", None) if decode is None else None)
        self._rows = rows
        self._index = index
        self._decode = decode
        self._columns = columns
        first_row = self[:1]
        self.shape = (rows.shape[0] if index is None else len(index), first_row.shape[1])
        self.dtype = first_row.dtype

    def __getitem__(self, index: slice | np.ndarray) -> np.ndarray:
        index = index if self._index is None else self._index[index]
        block = take_rows(self._rows, index, self._rows.dtype)
        return self._decode(block, *(x[index] for x in self._columns)) if self._decode else block

    @property
    def source(self) -> tuple[Data, np.ndarray | None]:
        """The underlying array and the selected indices, or `(self, None)` if rows are decoded."""
        return (self._rows, self._index) if self._decode is None else (self, None)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def get_memmap(rows: Data) -> np.memmap | None:
    """Return the read-only memory map that backs `rows`, or None."""
    while isinstance(rows, RowView):
        rows = rows._rows
    while isinstance(getattr(rows, "base", None), np.ndarray):
        rows = rows.base
    return rows if isinstance(rows, np.memmap) and rows.mode == "r" else None


def _read_memmap(rows: np.ndarray, index: slice | np.ndarray, memmap: Any) -> np.ndarray:
    """Read one window at a time and release its pages, which bounds the resident set size."""
    release_pages = partial(memmap.base.madvise, mmap.MADV_DONTNEED)
    release_pages()
    if isinstance(index, slice) or rows.nbytes <= _WINDOW_BYTES:
        return rows[index]
    order = np.argsort(index)
    windows = index[order] // max(_WINDOW_BYTES // rows[0].nbytes, 1)
    block = np.empty((len(index), *rows.shape[1:]), rows.dtype)
    for positions in np.split(order, np.flatnonzero(np.diff(windows)) + 1):
        block[positions] = rows[index[positions]]
        release_pages()
    return block


def take_rows(rows: Data, index: slice | np.ndarray, dtype: Any = float) -> np.ndarray:
    """Return `rows[index]` as a dense array, by default of JAX's floating-point dtype."""
    can_release = isinstance(rows, np.ndarray) and hasattr(mmap, "MADV_DONTNEED")
    memmap = get_memmap(rows) if can_release else None
    block: Any = rows[index] if memmap is None else _read_memmap(rows, index, memmap)
    dtype = jax.dtypes.canonicalize_dtype(dtype) if dtype is float else dtype
    with np.errstate(over="ignore"):  # `summarize_rows` reports the resulting infinities
        return np.asarray(block.toarray() if scipy.sparse.issparse(block) else block, dtype)


def iter_chunks(rows: Data, row_cost: int = 0) -> Iterator[slice]:
    """Yield slices that cover `rows`, sized for `row_cost` intermediate elements per row."""
    length = 2 ** max(0, (_CHUNK_ELEMENTS // max(row_cost, rows.shape[1])).bit_length() - 1)
    return (slice(start, start + length) for start in range(0, rows.shape[0], length))


def map_chunks(function: Callable[[np.ndarray], Any], rows: Data, row_cost: int = 0) -> Iterator:
    """Apply a jitted row-wise `function` to chunks, padded to powers of two to limit compiling."""

    def dispatch_chunk(index: slice) -> tuple[Any, int]:
        chunk = take_rows(rows, index)
        padding = min(index.stop - index.start, 1 << (rows.shape[0] - 1).bit_length()) - len(chunk)
        padded = np.pad(chunk, ((0, padding), (0, 0)), "edge") if padding else chunk
        return function(padded), len(chunk)

    # `pairwise` dispatches the next chunk before this one is copied to the host.
    results = chain(map(dispatch_chunk, iter_chunks(rows, row_cost)), [(None, 0)])
    for (result, length), _ in pairwise(results):
        yield jax.tree.map(itemgetter(slice(length)), jax.device_get(result))


def concatenate_chunks(parts: Iterator[Any], num_rows: int) -> Any:
    """Concatenate pytrees of arrays into preallocated outputs of `num_rows` rows."""
    result = None
    start = 0
    for part in parts:
        if result is None:
            result = jax.tree.map(lambda x: np.empty((num_rows, *x.shape[1:]), x.dtype), part)
        for target, x in zip(jax.tree.leaves(result), jax.tree.leaves(part), strict=True):
            target[start : start + len(x)] = x
        start += len(x)
    return result


def map_rows(function: Callable[[np.ndarray], Any], rows: Data, row_cost: int = 0) -> Any:
    """Return the concatenated results of `map_chunks`."""
    return concatenate_chunks(map_chunks(function, rows, row_cost), rows.shape[0])


def compute_value_range(rows: Data) -> tuple[float, float]:
    """Return the minimum and the maximum of `rows`, ignoring NaN."""
    chunks = (take_rows(rows, index, rows.dtype) for index in iter_chunks(rows))
    extremes = [(np.fmin.reduce(chunk, None), np.fmax.reduce(chunk, None)) for chunk in chunks]
    return float(np.fmin.reduce(extremes, None)), float(np.fmax.reduce(extremes, None))
