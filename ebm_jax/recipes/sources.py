"""Reading rows and labels from a file, a dataset name or an object in memory."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

import ebm_jax as ebm
from ebm_jax.data import Data, take_rows
from ebm_jax.data.labels import as_label_list
from ebm_jax.errors import InputError
from ebm_jax.io import datasets
from ebm_jax.io.formats.sources import OPTION_FORMATS, get_format_family, is_path
from ebm_jax.io.tabular.table import Table
from ebm_jax.recipes.options import READER_OPTIONS, ColumnOptions, ReaderOptions

logger = logging.getLogger("ebm_jax")


def _is_dataset_name(source: Any) -> bool:
    return isinstance(source, str) and not Path(source).is_file()


def _load_dataset(source: str, default_split: str) -> tuple[datasets.Dataset, str]:
    """Return the dataset and the split for NAME, NAME:train or NAME:test."""
    name, _, split = source.partition(":")
    if name not in datasets.NAMED or split not in ("", "train", "test"):
        raise InputError(
            f"{source} is neither a file nor one of {', '.join(datasets.NAMED)} "
            "(optionally followed by :train or :test)"
        )
    return datasets.NAMED[name](), split or default_split


def get_reader_arguments(options: ReaderOptions, secondary_source: Any = None) -> dict[str, Any]:
    """Return the reader options that are set; for `secondary_source`, those of its format."""
    arguments = {name: getattr(options, name) for name in READER_OPTIONS if options.is_set(name)}
    if secondary_source is None:
        return arguments
    family = "arrays" if _is_dataset_name(secondary_source) else get_format_family(secondary_source)
    return {name: x for name, x in arguments.items() if OPTION_FORMATS.get(name, family) == family}


def get_column_arguments(options: ColumnOptions) -> dict[str, Any]:
    """Return the arguments of `read` for training data, including the unit types."""
    types = {"*": str(options.visible)} if options.is_set("visible") else {}
    for entry in options.types:
        name, separator, unit_type = entry.rpartition("=")
        if not separator:
            raise InputError(f"types= takes NAME=TYPE, such as age=gaussian, got {entry!r}")
        types[name] = unit_type.strip().lower()
    return get_reader_arguments(options) | {"types": types, "num_categories": options.categories}


def read_table(source: Any, split: str, **arguments: Any) -> Table:
    """Call `read`, accepting also a `Table` or a dataset name, whose default split is `split`."""
    if isinstance(source, Table):
        schema = arguments.pop("like", None)
        if any(arguments.values()):
            raise InputError("a Table has already been read; pass the column options to ebm.read")
        if isinstance(schema, ebm.Schema) and schema.state_names != source.schema.state_names:
            raise InputError("the Table's columns differ from the training data's; pass like=")
        return source
    if _is_dataset_name(source):
        dataset, split = _load_dataset(source, split)
        rows = getattr(dataset, split)
        logger.info(f"Read the {len(rows)} {split} rows of {source.partition(':')[0]}.")
        source = rows
    arguments.setdefault("on_note", logger.warning)
    return ebm.read(source, **arguments)


def read_labels(source: Any, data: Any, split: str, unlabelled: Any) -> np.ndarray | None:
    """Return the labels as objects, with None for `unlabelled`. `data` can select the split."""
    labels = source
    unlabelled = None if unlabelled is None else str(unlabelled)
    if _is_dataset_name(source):
        data_split = data.partition(":")[2] if isinstance(data, str) else ""
        dataset, split = _load_dataset(source, data_split or split)
        if (labels := getattr(dataset, f"{split}_labels")) is None:
            raise InputError(f"the dataset {source} has no labels")
    elif is_path(source):
        labels = ebm.read_labels(source, unlabelled)
    elif source is None:
        return None
    labels = [None if str(label) == unlabelled else label for label in as_label_list(labels)]
    has_strings = any(isinstance(label, str) for label in labels)
    return np.array([str(x) if has_strings and x is not None else x for x in labels], object)


def load_patterns(rows: Data, threshold: bool) -> np.ndarray:
    """Return dense rows for a Hopfield memory, optionally thresholding values in [0, 1] at 0.5."""
    rows = take_rows(rows, slice(None))
    return np.where((rows >= 0) & (rows <= 1), rows > 0.5, rows) if threshold else rows
