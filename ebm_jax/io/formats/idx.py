"""IDX, the format of MNIST."""

import math
from pathlib import Path

import numpy as np

from ebm_jax.data import RowView
from ebm_jax.errors import InputError
from ebm_jax.io.formats import arrays, streams
from ebm_jax.io.formats.raw_table import RawTable, check_size

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_array(path: Path) -> np.ndarray:
    with streams.open_source(path) as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES or not magic[3]:
            raise InputError("it is not an IDX file, nor UTF-8 text")
        if len(header := file.read(4 * magic[3])) < 4 * magic[3]:
            raise InputError("its IDX header is truncated")
        check_size(shape := tuple(np.frombuffer(header, ">u4").tolist()))
        dtype = np.dtype(_DTYPES[magic[2]])
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        declared = f"the {shape[0] * row_bytes} bytes declared in its header"

        def read_chunk(rows: slice) -> np.ndarray:
            row_count = rows.stop - rows.start
            if len(payload := file.read(row_count * row_bytes)) < row_count * row_bytes:
                raise InputError(f"its IDX payload is truncated before {declared}")
            return np.frombuffer(payload, dtype).reshape(row_count, *shape[1:])

        chunks = map(read_chunk, arrays.iter_row_slices(shape))
        array = streams.write_memmap(chunks, shape[0] * row_bytes)
        if file.read(1):
            raise InputError(f"its IDX payload exceeds {declared}")
    return array


def scale_bytes(values: np.ndarray) -> np.ndarray:
    return np.divide(values, 255, dtype=np.float32)


def read(path: Path, transpose: bool) -> RawTable:
    """Read an IDX file as rows. Unsigned bytes are scaled to [0, 1]."""
    table = RawTable.from_array(rows := arrays.to_matrix(read_array(path), transpose))
    is_bytes = rows.dtype == np.uint8
    return RawTable.from_array(RowView(table.array, decode=scale_bytes)) if is_bytes else table
