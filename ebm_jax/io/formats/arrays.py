"""`.npy` files, and what the formats that contain named arrays share. Nothing is unpickled."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse

from ebm_jax.data import Data
from ebm_jax.errors import InputError
from ebm_jax.io.formats.raw_table import CHUNK_CELLS, RawTable, check_size

_DEFAULT_MEMBER = "samples"  # the name that the rbms package gives its data


class Member(NamedTuple):
    """One array of a file that may contain several."""

    shape: tuple[int, ...]
    load: Callable[[], Data]

    @classmethod
    def from_array(cls, array: Data) -> "Member":
        return cls(array.shape, lambda: array)


def read_npy(path: Path) -> np.ndarray:
    return np.lib.format.open_memmap(path, mode="r")


def iter_row_slices(shape: tuple[int, ...]) -> Iterator[slice]:
    length = max(CHUNK_CELLS // max(math.prod(shape[1:]), 1), 1)
    return (slice(start, min(start + length, shape[0])) for start in range(0, shape[0], length))


def validate_sparse(array: Data) -> Data:
    """Return a sparse matrix in CSR format after checking its indices, and other arrays as is."""
    if not scipy.sparse.issparse(array):
        return array
    check_size(array.shape)
    if hasattr(array, "check_format"):  # an out-of-range index would crash the conversion
        array.check_format(full_check=True)
    return array.tocsr()


def to_matrix(array: Data, transpose: bool) -> Data:
    """Flatten all axes but the first, or, if `transpose`, all but the last, into columns."""
    if scipy.sparse.issparse(array):
        return array.T if transpose else array
    array = np.moveaxis(array, -1, 0) if transpose and array.ndim else array
    return array.reshape(len(array), math.prod(array.shape[1:])) if array.ndim > 2 else array


def read_member(members: dict[str, Member], name: str | None, transpose: bool) -> RawTable:
    """Read the array `name`, which defaults to the file's only matrix."""
    if name is None and _DEFAULT_MEMBER not in members:
        matrices = [key for key, x in members.items() if len(x.shape) > 1 and min(x.shape) > 1]
        candidates = matrices or list(members)
    else:
        name = _DEFAULT_MEMBER if name is None else name.removeprefix("/")
        candidates = [key for key in members if key == name]
    if len(candidates) != 1:
        listing = ", ".join(f"{key} {x.shape}" for key, x in list(members.items())[:20])
        raise InputError(f"select one of {listing} with array=" if members else "it has no array")
    member = members.pop(candidates[0])
    if not transpose:
        check_size(member.shape)
    loaders = {key: other.load for key, other in members.items()}
    return RawTable.from_array(to_matrix(member.load(), transpose), other_arrays=loaders)
