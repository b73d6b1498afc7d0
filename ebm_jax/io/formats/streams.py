"""Decompression of input files, and the temporary files that keep large inputs out of memory."""

import bz2
import errno
import gzip
import io
import lzma
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from ebm_jax.errors import InputError
from ebm_jax.io.formats.raw_table import check_size, format_list

_MAX_LINE_LENGTH = 2**26


def _open_zip(path: Path, _mode: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [x for x in archive.namelist() if not x.endswith("/") and "__MACOSX" not in x]
        if len(names) != 1:
            raise InputError(f"a zip archive must contain one file, got {format_list(names)}")
        return archive.open(names[0])


OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zip}


def open_source(path: Path) -> IO[bytes]:
    """Open a file, and decompress it if its suffix names a compression format."""
    return OPENERS.get(path.suffix.lower(), open)(path, "rb")


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix that precedes any compression suffix."""
    return (path.with_suffix("") if path.suffix.lower() in OPENERS else path).suffix.lower()


def iter_lines(path: Path) -> Iterator[str]:
    with io.TextIOWrapper(open_source(path), "utf-8-sig") as file:
        while line := file.readline(_MAX_LINE_LENGTH):
            if len(line) == _MAX_LINE_LENGTH:
                raise InputError(f"a line exceeds the limit of {_MAX_LINE_LENGTH} characters")
            yield line


@contextmanager
def use_temporary_space(num_bytes: int = 0) -> Iterator[None]:
    """Check that `num_bytes` are free in the temporary directory, and name it if it fills up."""
    remedy = f"in {tempfile.gettempdir()}; set TMPDIR to a larger disk"
    if num_bytes > (free := shutil.disk_usage(tempfile.gettempdir()).free):
        limit = f"the limit of {free / 1e9:.3g} GB free"
        raise InputError(f"its {num_bytes / 1e9:.3g} GB of data exceed {limit} {remedy}")
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, f"{error.strerror} {remedy}") from error


def write_memmap(chunks: Iterable[np.ndarray], num_bytes: int = 0) -> np.ndarray:
    """Concatenate chunks of `num_bytes` in all into a memory map of an unnamed temporary file."""
    with use_temporary_space(num_bytes), tempfile.TemporaryFile() as file:
        row_count = 0
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk).data)
            row_count += len(chunk)
            check_size((row_count,))
        if not file.tell():
            raise InputError("it has no rows")
        file.flush()
        return np.memmap(file, chunk.dtype, "r", shape=(row_count, *chunk.shape[1:]))
