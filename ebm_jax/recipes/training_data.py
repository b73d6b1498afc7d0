"""The data of a run or sweep: read, weighted and validated once, then split for each seed."""

from functools import cached_property
from numbers import Real
from typing import Any

import jax
import numpy as np

import ebm_jax as ebm
from ebm_jax.data import Cases, RowView, check_length, compute_moments, hold_out, summarize_rows
from ebm_jax.data.labels import encode_labels, find_classes
from ebm_jax.errors import InputError
from ebm_jax.io.formats.arrays import read_npy
from ebm_jax.io.formats.sources import is_path, wrap_read_errors
from ebm_jax.recipes import sources
from ebm_jax.recipes.options import TrainOptions
from ebm_jax.recipes.sources import logger

_LONG_DOCUMENT_WORDS = 5000


def _parse_fraction(validation: Any) -> float | None:
    try:
        return float(validation) if isinstance(validation, str | Real) else None
    except ValueError:
        return None


class TrainingData:
    """The training, validation and test data.

    Args:
        source: Anything that `read_table` accepts, or encoded rows that carry their units.
        is_regression: Whether `options.labels` is an array of real-valued targets.
    """

    def __init__(self, source: Any, options: TrainOptions, is_regression: bool = False) -> None:
        self._options = options
        self._allows_missing = options.model in ("rbm", "bm")
        self.schema = self.groups = self.validation = self.test = None
        rows: Any = source
        weights: Any = None
        labels: Any = None
        arguments = sources.get_column_arguments(options)
        if not isinstance(source, RowView) or source.units is None or any(arguments.values()):
            table = sources.read_table(source, "train", **arguments)
            rows = table.rows
            weights = table.weights
            labels = table.labels
            self.schema = table.schema
            self.groups = table.groups
        self.visible = rows.units
        summary = summarize_rows(self.visible, rows, allows_missing=self._allows_missing)
        self.checksum = summary.checksum()
        weights = weights if options.weights is None else options.weights
        if is_path(weights):
            with wrap_read_errors(weights):
                weights = read_npy(weights)
        if self.schema and self.schema.alphabet and options.identity:
            relatives = ebm.sequences.relatives(rows, options.identity)
            weights = relatives.weights if weights is None else weights
            self.groups = relatives.clusters
            logger.info(
                f"At {options.identity:.0%} identity, the {len(rows)} sequences count as "
                f"{relatives.weights.sum():.0f}, in {len(np.unique(self.groups))} clusters."
            )
        labels = options.labels if is_regression else self._read_labels("labels", source, labels)
        self.cases = Cases(rows, weights, labels)
        self.outputs = {"targets" if is_regression else "labels": labels}  # for `unroll`
        self._classes = None if labels is None or is_regression else find_classes(labels)
        if isinstance(options.validation, str) and options.validation in ebm.datasets.NAMED:
            raise InputError("validation= would use the dataset's test rows; pass a fraction")
        self.validation_fraction = _parse_fraction(options.validation)
        if options.validation is not None and self.validation_fraction is None:
            self.validation = self._read_held_out("validation", labels is not None)
        self.num_train_rows = self.split(jax.random.key(0))[0].rows.shape[0]
        if options.test is not None:
            requires_labels = (options.model, options.fine_tune) == ("dbn", "backprop")
            self.test = self._read_held_out("test", requires_labels)

    def _read_labels(self, name: str, data: Any, table_labels: Any) -> np.ndarray | None:
        options = self._options
        if not options.has_labels:
            return None
        source = getattr(options, name) if options.is_set(name) else table_labels
        split = "train" if name == "labels" else "test"
        return sources.read_labels(source, data, split, options.unlabelled)

    def _read_held_out(self, name: str, requires_labels: bool) -> Cases:
        """Read and validate the validation or test data, so that errors precede training."""
        source = getattr(self._options, name)
        try:
            arguments = sources.get_reader_arguments(self._options, source)
            for option in ("label_column", "weight_column", "group_column", "ignore"):
                arguments.pop(option, None)  # the schema records these, and they are optional here
            like = self.schema or self.visible
            table = sources.read_table(source, "test", like=like, **arguments)
            summarize_rows(self.visible, table.rows, allows_missing=self._allows_missing)
            labels = self._read_labels(f"{name}_labels", source, table.labels)
            if labels is not None and self._classes:
                check_length(encode_labels(labels, self._classes), len(table))
            elif requires_labels:
                raise InputError(f"this model also requires {name}_labels=")
        except InputError as error:
            raise InputError(f"{name}=: {error}") from error
        return Cases(table.rows, table.weights, labels)

    def split(self, key: jax.Array) -> tuple[Cases, Cases | None]:
        """Return the training cases and the validation cases."""
        if self.validation is not None:
            return self.cases, self.validation
        return hold_out(key, self.cases, self.validation_fraction, self.groups)

    @cached_property
    def has_long_documents(self) -> bool:
        """Whether the counts are large enough to saturate an RBM's hidden units."""
        has_counts = self.visible.has_counts
        return has_counts and compute_moments(self.cases.rows).mean.sum() > _LONG_DOCUMENT_WORDS

    @cached_property
    def is_clustered(self) -> bool:
        result = ebm.is_clustered(self.cases.rows, visible=self.visible, weights=self.cases.weights)
        if result:
            logger.info(
                "The data is clustered, so training uses trajectory tempering, which needs "
                "thousands of updates. method='pcd' learns features sooner, but assigns arbitrary "
                "probabilities to the clusters."
            )
        return result
