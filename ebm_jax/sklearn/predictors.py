"""Classifiers and a regressor."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

import ebm_jax as ebm
from ebm_jax.errors import InputError
from ebm_jax.recipes.options import TrainOptions
from ebm_jax.sklearn.base import BaseEbmEstimator


def _validate_targets(estimator: BaseEbmEstimator, y: Any, dtype: Any) -> np.ndarray:
    if y is None:
        name = type(estimator).__name__
        raise InputError(f"{name} requires y to be passed, but the target y is None")
    return check_array(y, ensure_2d=False, dtype=dtype)


class _BaseClassifier(ClassifierMixin, BaseEbmEstimator):
    def _fit_classes(self, X: Any, y: Any, model: str, **options: Any) -> Self:
        data = self._read_training_data(X)
        labels = column_or_1d(_validate_targets(self, y, None), warn=True)
        check_classification_targets(labels)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("a classifier requires two classes, but y has only one class")
        self._train(data, model, labels=class_indices, **options)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return p(class | row), of shape `(rows, classes)`, in the order of `classes_`."""
        rows = self._read_rows(X)
        return ebm.class_probabilities(self.model_, rows)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row."""
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]


@dataclass(eq=False, repr=False)
class RBMClassifier(_BaseClassifier):
    """One RBM over the features and the label (Larochelle and Bengio 2008).

    The other parameters are those of `RBM`.

    Args:
        n_components: The number of hidden units. None selects `train_model`'s default.
        trainer: "pcd" or "cd", for the generative term. "auto" is PCD, and CD for counts.
        generative_weight: The weight of log p(row, label), which is added to log p(label | row).
    """

    n_components: int | None = 100
    _: KW_ONLY
    generative_weight: float = TrainOptions.generative_weight

    def fit(self, X: Any, y: Any) -> Self:
        """Train on `X`, of shape `(rows, columns)`, with one label per row in `y`."""
        return self._fit_classes(X, y, "classifier")


@dataclass(eq=False, repr=False)
class _BaseDbn(BaseEbmEstimator):
    hidden_layer_sizes: Any = (100, 100)
    _: KW_ONLY
    trainer: str = "cd-mean"
    pretrain_iter: int | None = None
    dropout: float = TrainOptions.dropout


class DBNClassifier(_BaseClassifier, _BaseDbn):
    """A stack of RBMs, pretrained layer by layer and fine-tuned by backpropagation.

    The other parameters are those of `RBM`. Fine-tuning uses a third of `learning_rate`.

    Args:
        trainer: The name of the method that pretrains the RBMs.
        hidden_layer_sizes: The size of each hidden layer. None selects `train_model`'s default.
        pretrain_iter: The epochs of each RBM. Default: those of fine-tuning. 0 skips pretraining.
        dropout: The dropout rate of the hidden units during fine-tuning.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Train on `X`, of shape `(rows, columns)`, with one label per row in `y`."""
        return self._fit_classes(X, y, "dbn", fine_tune="backprop")


class DBNRegressor(RegressorMixin, _BaseDbn):
    """The network of `DBNClassifier` with a linear output. The targets need no scaling."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Train on `X`, of shape `(rows, columns)`, and `y`, `(rows,)` or `(rows, targets)`."""
        data = self._read_training_data(X)
        targets = _validate_targets(self, y, np.float64)
        self._has_one_target = targets.ndim == 1
        self._train(data, "dbn", is_regression=True, labels=targets, fine_tune="backprop")
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted targets, with as many dimensions as `y` had."""
        rows = self._read_rows(X)
        values = ebm.predict(self.model_, rows).astype(np.float64)
        return values[:, 0] if self._has_one_target else values
