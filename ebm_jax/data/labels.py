"""Conversion of class labels (integers or strings) to class indices, and of regression targets."""

from typing import Any

import numpy as np

from ebm_jax.data.validation import as_finite_array, as_rows
from ebm_jax.errors import InputError

Classes = tuple[int, ...] | tuple[str, ...]

UNLABELLED = -1
_MAX_CLASSES = 10_000


def _convert_label(label: Any) -> int | str | None:
    if isinstance(label, np.generic):
        label = label.item()
    if label is None or label != label:  # NaN marks a missing label, as None does
        return None
    if isinstance(label, str):
        return label
    if isinstance(label, int | float) and label.is_integer():
        return int(label)
    raise InputError(f"labels must be integers or strings, got {label!r}")


def as_label_list(labels: Any) -> list[Any]:
    """Return `labels` as Python integers or strings, with None for a missing label."""
    column = np.asarray(labels, object)
    if column.ndim == 0 or column.size != len(column):
        raise InputError(f"labels must have one entry per row, got shape {column.shape}")
    return [_convert_label(label) for label in column.ravel()]


def find_classes(labels: Any) -> Classes:
    """Return the distinct labels, sorted."""
    classes = set(as_label_list(labels)) - {None}
    if len(set(map(type, classes))) > 1:
        raise InputError("labels must be all integers or all strings")
    if not 2 <= len(classes) <= _MAX_CLASSES:
        raise InputError(f"labels must have from 2 to {_MAX_CLASSES} classes, got {len(classes)}")
    return tuple(sorted(classes))


def encode_labels(labels: Any, classes: Classes) -> np.ndarray:
    """Return each label's index in `classes`, or `UNLABELLED`. The labels 3 and "3" are equal."""
    indices = {str(name): index for index, name in enumerate(classes)}
    try:
        codes = [UNLABELLED if x is None else indices[str(x)] for x in as_label_list(labels)]
    except KeyError as error:
        names = ", ".join(list(indices)[:12]) + (", …" if len(indices) > 12 else "")
        raise InputError(f"the label {error} is not among the model's classes: {names}") from None
    return np.array(codes, np.int32)


def as_targets(targets: Any) -> np.ndarray:
    """Validate regression targets, and return them with shape `(num_rows, num_targets)`."""
    values = as_finite_array("targets", targets)
    return as_rows(values[:, None] if values.ndim == 1 else values)
