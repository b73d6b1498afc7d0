"""The RBM as a transformer and as an imputer."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import jax
import numpy as np
import pyarrow as pa
import scipy.sparse
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

import ebm_jax as ebm
from ebm_jax.diagnostics import statistics
from ebm_jax.errors import require_choice
from ebm_jax.io.formats.cells import parse_number
from ebm_jax.recipes.columns import read_for_imputation
from ebm_jax.recipes.options import TrainOptions
from ebm_jax.sklearn.base import BaseEbmEstimator, BaseEbmTransformer, draw_key

_NUM_REFERENCE_ROWS = 200


@dataclass(eq=False, repr=False)
class _BaseRbm(BaseEbmEstimator):
    _allows_missing = True

    n_components: int | None = None
    _: KW_ONLY
    hidden_units: str = TrainOptions.hidden_type


class RBM(BaseEbmTransformer, _BaseRbm):
    """An RBM whose unit types are inferred from the data. NaN marks a missing value.

    A parameter that is None takes the default of `train_model`. `X` can also be a `Table`.

    Args:
        n_components: The number of hidden units. Default: the column count, clipped to [16, 500].
        visible_units: One unit type for all columns, or a dict of types by column.
        hidden_units: The type of the hidden units.
        trainer: "pcd", "ptt", "pt", "cd", "cd-mean", "exact" or a `Trainer`. "auto" is PCD,
            trajectory tempering for clustered data, and CD for counts.
        learning_rate: The initial learning rate of Adam.
        alpha: The strength of the L2 penalty.
        batch_size: Default: at most 100.
        n_iter: The maximum number of epochs. The default depends on the row count.
        validation_fraction: The fraction of rows that selects the best model. Default: a tenth, at
            most 1,000 rows, and none of fewer than 50. 0 trains on all rows.
        n_iter_no_change: Stop after this many validations without improvement. 0 never stops early.
        verbose: Whether to show a progress bar.
        random_state: An integer S trains as `train_model(jax.random.key(S), ...)` does.
    """

    _compute_visible_mean = staticmethod(jax.jit(ebm.rbm.visible_mean))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on `X`, of shape `(rows, columns)`. `y` is ignored."""
        data = self._read_training_data(X)
        self.ladder_ = self._train(data, "rbm").ladder
        # Annealing needs data rows. These are fixed, so that all scores share one log Z.
        rows = data.rows if isinstance(data, ebm.Table) else data
        self._reference_rows = statistics.subsample_rows(rows, None, _NUM_REFERENCE_ROWS)
        self._cache: dict[str, Any] = {}  # mutated in place: scoring must not rebind attributes
        return self

    @property
    def components_(self) -> np.ndarray:
        """The weights, of shape `(hidden, visible)`."""
        return np.asarray(ebm.rbm.weights(self.model_).T)

    def sample(self, n_samples: int = 1) -> np.ndarray:
        """Return new samples from the model's distribution, of shape `(n_samples, columns)`."""
        check_is_fitted(self, "model_")
        key = draw_key(self.random_state_)
        states = ebm.sample(
            key, self.model_, n_samples, data=self._reference_rows, ladder=self.ladder_
        )
        return self._decode_states(states)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return the log-likelihood of each row. The first call computes or estimates log Z."""
        rows = self._read_rows(X)
        key = jax.random.key(0)
        if not self._cache and not self.model_.visible.has_counts:
            score = ebm.log_likelihood(key, self.model_, self._reference_rows, ladder=self.ladder_)
            self._cache["log_partition"] = score.log_partition
            if not score.converged:
                warnings.warn(f"log Z did not converge: {score}", ConvergenceWarning, stacklevel=2)
        return ebm.log_likelihood(key, self.model_, rows, **self._cache).per_row

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-likelihood of the rows."""
        return float(self.score_samples(X).mean())


@dataclass(eq=False, repr=False)
class RBMImputer(OneToOneFeatureMixin, TransformerMixin, _BaseRbm):
    """Imputes NaN with an RBM that has one unit type per column. Observed cells are unchanged.

    The other parameters are those of `RBM`.

    Args:
        strategy: "mean" imputes a number's expected value, and "most_probable" a valid value.
            A string is always the most probable category.
    """

    _: KW_ONLY
    strategy: str = "mean"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _validate_cells(self, data: Any, reset: bool) -> tuple[Any, np.ndarray]:
        """Return the data as a frame, whose columns `read` types separately, and as an array."""
        if scipy.sparse.issparse(data):
            raise TypeError("Sparse data cannot contain missing values; pass a dense array")
        data = self._validate_input(data, reset)
        cells = np.array(data)
        names = getattr(self, "feature_names_in_", [str(i + 1) for i in range(cells.shape[1])])
        return pa.table(list(cells.T), names) if isinstance(data, np.ndarray) else data, cells

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on `X`, of shape `(rows, columns)`. `y` is ignored."""
        require_choice("strategy", self.strategy, ("mean", "most_probable"))
        self._train(read_for_imputation(*self._validate_cells(X, True), self.visible_units), "rbm")
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return a copy of `X` with its missing values imputed."""
        check_is_fitted(self, "model_")
        frame, cells = self._validate_cells(X, False)
        table = ebm.read(frame, like=self.schema_, unseen_as_missing=True)
        schema = table.schema
        means = ebm.complete(jax.random.key(0), self.model_, table.rows)
        imputed = schema.values(means)
        if self.strategy == "mean":
            is_numeric = [not column.has_words for column in schema.in_file_order]
            imputed[:, is_numeric] = schema.expected(means)[:, is_numeric]
        positions = np.array(table.positions)[schema.file_order]
        observed = cells[:, positions]
        # An unseen category is missing for the model, but its cell must stay unchanged.
        numbers = np.vectorize(parse_number)(observed) if cells.dtype == object else observed
        cells[:, positions] = np.where(np.isnan(numbers), imputed, observed)
        return cells
