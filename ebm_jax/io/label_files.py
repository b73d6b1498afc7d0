"""Files that contain only labels."""

from decimal import Decimal, InvalidOperation
from os import PathLike
from pathlib import Path

import numpy as np

from ebm_jax.errors import InputError
from ebm_jax.io.formats import arrays, delimited, idx, sources, streams


def _parse_integer(text: str) -> int | str | None:
    """Return the integer that `text` represents, None if it is NaN, and otherwise `text`."""
    try:
        value = Decimal(text)
        return None if value.is_nan() else int(value) if value % 1 == 0 else text
    except InvalidOperation:
        return text


def read_labels(path: str | PathLike, unlabelled: str | None = None) -> np.ndarray:
    """Read labels from a file.

    Args:
        path: A `.npy` file, an IDX file, or text with one label per line.
        unlabelled: In text, the label that marks an unlabelled row.

    Returns:
        An object array of shape `(rows,)`, with None for unlabelled rows. Text labels are converted
        to integers if all of them are integers.
    """
    with sources.wrap_read_errors(path := Path(path)):
        if sources.get_format_family(path) != "text":
            array = arrays.read_npy(path) if path.suffix.lower() == ".npy" else idx.read_array(path)
            return np.asarray(array.astype(str) if array.dtype.kind == "S" else array, object)
        records = list(delimited.iter_records(streams.iter_lines(path), ","))
    for line, cells in records:
        if any(map(str.strip, cells[1:])):
            raise InputError(f"line {line} of {path} has {len(cells)} columns, expected 1")
    labels = [None if cells[0].strip() == unlabelled else cells[0].strip() for _, cells in records]
    values = [None if label is None else _parse_integer(label) for label in labels]
    strings = [value for value in values if isinstance(value, str)]
    if 0 < len(set(strings)) == len(strings) < len(values) / 2:  # a header, not a class
        line = records[values.index(strings[0])][0]
        raise InputError(f"line {line} of {path} is {strings[0]!r}, but the labels are integers")
    return np.array(labels if strings else values, object)
