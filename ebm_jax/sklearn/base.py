"""The base class of the estimators: input validation, keys, and the call to the recipe."""

import re
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

import ebm_jax as ebm
from ebm_jax.data import Data, RowView, as_rows, map_rows
from ebm_jax.errors import InputError
from ebm_jax.recipes.columns import read_features
from ebm_jax.recipes.options import TrainOptions
from ebm_jax.recipes.sources import read_table
from ebm_jax.recipes.train import make_options, prepare_training

_OPTIONS_BY_PARAMETER = {
    "n_components": "hidden",
    "hidden_layer_sizes": "hidden",
    "hidden_units": "hidden_type",
    "trainer": "method",
    "alpha": "l2",
    "n_iter": "epochs",
    "pretrain_iter": "pretrain_epochs",
    "validation_fraction": "validation",
    "n_iter_no_change": "patience",
}
_TRACED_OPTIONS = ("learning_rate", "l2", "generative_weight", "input_dropout")


def draw_key(random_state: np.random.RandomState) -> Array:
    key_data: Any = random_state.randint(2**32, size=2, dtype=np.uint32)
    return jax.random.wrap_key_data(key_data, impl="threefry2x32")


def _has_column_names(data: Any) -> bool:
    return hasattr(data, "columns") and all(isinstance(name, str) for name in data.columns)


@dataclass(eq=False, repr=False, kw_only=True)
class BaseEbmEstimator(BaseEstimator):
    """Each column of a data frame has its own unit type; the columns of an array share one."""

    _allows_missing: ClassVar[bool] = False

    visible_units: Any = None
    trainer: str | ebm.Trainer = TrainOptions.method
    learning_rate: float | None = None
    alpha: float | None = None
    batch_size: int | None = None
    n_iter: int | None = None
    validation_fraction: float | None = None
    n_iter_no_change: int = TrainOptions.patience
    verbose: int = 0
    random_state: Any = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._allows_missing
        return tags

    def _validate_input(self, data: Any, reset: bool) -> Any:
        return validate_data(
            self,
            data,
            reset=reset,
            skip_check_array=_has_column_names(data) or isinstance(data, ebm.Table),
            accept_sparse="csr",
            dtype=(np.float64, np.float32),
            ensure_all_finite="allow-nan" if self._allows_missing else True,
        )

    def _read_training_data(self, data: Any) -> ebm.Table | RowView:
        data = self._validate_input(data, reset=True)
        types = self.visible_units
        if isinstance(data, ebm.Table):
            return read_table(data, "train", types=types)
        if _has_column_names(data) or types == "categorical" or isinstance(types, dict):
            return read_features(data, types, self._allows_missing)
        return RowView(as_rows(data), units=ebm.rbm.units_for(data, types))

    def _read_rows(self, data: Any) -> Data:
        check_is_fitted(self, "model_")
        if isinstance(data, ebm.Table):
            return read_table(data, "test", like=self.schema_).rows
        data = self._validate_input(data, reset=False)
        if self.schema_ is None and not _has_column_names(data):
            return data
        like = self.schema_ or self.model_.visible
        return ebm.read(data, like=like, unseen_as_missing=self._allows_missing).rows

    def _train(
        self, data: ebm.Table | RowView, model: str, *, is_regression: bool = False, **values: Any
    ) -> ebm.Run:
        """Train with the estimator's parameters and the further options in `values`."""
        parameters = {_OPTIONS_BY_PARAMETER.get(name, name): name for name in self.get_params()}
        for option, parameter in parameters.items():
            if hasattr(TrainOptions, option):
                values[option] = getattr(self, parameter)
        if is_custom := isinstance(self.trainer, ebm.Trainer) and model == "rbm":
            values["method"] = "pcd"  # a placeholder, which skips the test for clusters
        options = make_options(model=model, **values)
        self.random_state_ = check_random_state(self.random_state)
        is_seed = isinstance(self.random_state, Integral)
        key = (
            jax.random.key(np.uint32(self.random_state))
            if is_seed
            else draw_key(self.random_state_)
        )
        # XLA rounds a division by a constant differently, so tracing the default dropout rate
        # would give other weights than `train_model`.
        traced_names = (*_TRACED_OPTIONS, *["dropout"] * options.is_set("dropout"))
        try:
            job = prepare_training(
                key, data, options, traced_names=traced_names, is_regression=is_regression
            )
        except InputError as error:
            message = re.sub(r"\w+(?==)", lambda x: parameters.get(x[0], x[0]), str(error))
            raise InputError(message) from None
        if is_custom:
            job.stages = self.trainer
        run = job.fit([ebm.ProgressBar()] if self.verbose else [])
        if not run.is_done:
            raise KeyboardInterrupt  # otherwise a grid search would score a partly trained model
        self.model_: Any = run.model
        self.schema_: ebm.Schema | None = job.data.schema
        self.history_ = run.history
        self._n_features_out = (job.options.hidden or ())[-1]
        return run

    def _decode_states(self, states: Any) -> np.ndarray:
        """Convert visible states or means to the values of the original columns."""
        if self.schema_ is None:
            return np.asarray(states)
        return self.schema_.values(states, legal=False)


class BaseEbmTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEbmEstimator):
    """An estimator whose features are the float32 means of its top layer."""

    _compute_visible_mean: ClassVar[Any]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def transform(self, X: Any) -> np.ndarray:
        """Return the hidden means or codes of the rows, of shape `(rows, features)`."""
        rows = self._read_rows(X)
        return ebm.transform(self.model_, rows)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Return the expected rows for features `X`. A category is the most probable one."""
        check_is_fitted(self, "model_")
        features = check_array(X)
        if features.shape[1] != self._n_features_out:
            raise InputError(f"X must have {self._n_features_out} columns, got {features.shape}")
        means = map_rows(lambda x: self._compute_visible_mean(self.model_, x), features)
        return self._decode_states(means)
