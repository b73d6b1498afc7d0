"""Format detection, and dispatch from a path, an array or a data frame to its reader."""

import csv
import errno
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

from scipy.io.matlab import MatReadError

from ebm_jax.errors import InputError, require_choice, require_count
from ebm_jax.io.formats import alignments, arrays, arrow, delimited, hdf5, idx, matlab, mtx, npz
from ebm_jax.io.formats.options import ReadOptions
from ebm_jax.io.formats.raw_table import RawTable
from ebm_jax.io.formats.streams import get_format_suffix, open_source

_PARQUET_SUFFIXES = (".parquet", ".pq")
_MEMBER_READERS = {
    ".npy": lambda path: {"array": arrays.Member.from_array(arrays.read_npy(path))},
    ".npz": npz.list_members,
    ".mtx": mtx.list_members,
    ".mat": matlab.list_members,
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), hdf5.list_members),
}
_REJECTED_FORMATS = {
    **dict.fromkeys((".pkl", ".pickle", ".pt", ".pth", ".joblib"), "a pickle can run code"),
    **dict.fromkeys((".xls", ".xlsx", ".xlsm", ".ods", ".numbers"), "workbooks are not read"),
}
# What the format libraries raise for a damaged file.
_FORMAT_ERRORS = (
    *(ValueError, TypeError, LookupError, EOFError, OSError, RuntimeError, SyntaxError, TokenError),
    *(ArithmeticError, UnboundLocalError, MatReadError, BadZipFile),
    *(csv.Error, zlib.error, lzma.LZMAError),
)
# The format family that each format-specific option applies to.
OPTION_FORMATS = dict.fromkeys(("array", "transpose"), "arrays")
OPTION_FORMATS |= {"header_line": "text", "decimal": "text", "alphabet": "alignments"}


def is_path(source: Any) -> bool:
    return isinstance(source, str | PathLike)


@contextmanager
def wrap_read_errors(source: Any) -> Iterator[None]:
    """If `source` is a path, convert errors in reading it into an `InputError` that names it."""
    if not is_path(source):
        yield
        return
    if not (path := Path(source)).is_file():
        raise InputError(f"there is no file {path}")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except MemoryError as error:
        raise InputError(f"{path} is damaged, or too large for memory ({error})") from error
    except _FORMAT_ERRORS as error:
        # System errors, such as a full disk, propagate. EINVAL is a seek to a damaged offset.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise InputError(f"{path} is truncated, damaged or of another format ({error})") from error


def get_format_family(source: Any) -> str:
    """Return "arrays", "text", "alignments" or "frames"."""
    if not is_path(source):
        return "frames" if hasattr(source, "columns") else "arrays"
    suffix = get_format_suffix(path := Path(source))
    if suffix in _REJECTED_FORMATS:
        raise InputError(f"{_REJECTED_FORMATS[suffix]}; save the data as .csv, .parquet or .npy")
    if suffix in (*_MEMBER_READERS, *_PARQUET_SUFFIXES):
        if suffix not in (path.suffix.lower(), ".mtx"):
            raise InputError(f"a {suffix} file must be decompressed first")
        return "frames" if suffix in _PARQUET_SUFFIXES else "arrays"
    with open_source(path) as file:
        first_byte = file.read(1)
    if suffix in alignments.SUFFIXES or (first_byte == b">" and suffix not in (".csv", ".tsv")):
        return "alignments"
    return "arrays" if first_byte == b"\0" else "text"


def check_options(source: Any, options: ReadOptions) -> None:
    actual = get_format_family(source)
    for name, value in options.items():
        require_choice("an option of read", name, ReadOptions.__annotations__)
        if (expected := OPTION_FORMATS.get(name, actual)) != actual and value not in (None, False):
            raise InputError(f"{name}= applies only to {expected}, not to {actual}")
    if (line := options.get("header_line")) is not None:
        require_count("header_line", line, minimum=0)
    require_choice("decimal", options.get("decimal"), (None, ".", ","))


def read_raw_table(source: Any, options: ReadOptions) -> RawTable:
    transpose = options.get("transpose", False)
    match get_format_family(source):
        case "text":
            return delimited.read(Path(source), options.get("header_line"), options.get("decimal"))
        case "frames":
            return arrow.read_parquet(Path(source)) if is_path(source) else arrow.read_frame(source)
        case "alignments":
            raise InputError("expected a table, got an alignment")
    if not is_path(source):
        needs_reshape = transpose or getattr(source, "ndim", 2) > 2
        return RawTable.from_array(arrays.to_matrix(source, transpose) if needs_reshape else source)
    if list_members := _MEMBER_READERS.get(get_format_suffix(Path(source))):
        return arrays.read_member(list_members(Path(source)), options.get("array"), transpose)
    return idx.read(Path(source), transpose)
