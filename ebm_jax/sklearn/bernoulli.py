"""A replacement for `sklearn.neural_network.BernoulliRBM`. It does not use the recipe."""

import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

import ebm_jax as ebm
from ebm_jax.data import as_rows, map_rows, summarize_rows
from ebm_jax.errors import require_count, require_positive
from ebm_jax.fitting.stages import as_stages
from ebm_jax.fitting.tracing import trace_settings
from ebm_jax.inference.checks import check_finite_parameters, validate_rows
from ebm_jax.runtime import cpu
from ebm_jax.sklearn.base import draw_key


@cpu.jit
def _run_sweep(key: jax.Array, parameters: Any, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the new rows and a validity flag per row: a separate check costs more than a sweep."""
    model = ebm.rbm.from_arrays(*parameters)
    in_support = model.visible.in_support(model.visible.binarize(rows, 0.5)).all(1)
    return ebm.rbm.gibbs_sweep(key, model, rows) > 0, check_finite_parameters(model)[0] & in_support


def _make_trainer(learning_rate: float) -> ebm.Trainer:
    return ebm.pcd(optax.sgd(learning_rate), num_sweeps=1, num_chains=1, centered=False)


def _init_with_chains(init: Partial, hidden: jax.Array, *arguments: Any) -> ebm.TrainState:
    return init(*arguments).replace(estimator_state=ebm.KernelState((None, hidden)))


def _use_precision(dtype: np.dtype) -> AbstractContextManager:
    return jax.enable_x64(True) if dtype == np.float64 else nullcontext()


@dataclass(eq=False, repr=False)
class BernoulliRBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A binary RBM trained by PCD-1 and plain SGD on unshuffled batches, as scikit-learn's is.

    It has the same parameters, methods and fitted attributes. Values must be in [0, 1].
    """

    n_components: int = 256
    _: KW_ONLY
    learning_rate: float = 0.1
    batch_size: int = 10
    n_iter: int = 10
    verbose: int = 0
    random_state: Any = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _get_parameters(self) -> tuple[np.ndarray, ...]:
        check_is_fitted(self, "components_")
        parameters = self.components_.T, self.intercept_visible_, self.intercept_hidden_
        return tuple(map(np.asarray, parameters))

    @property
    def model_(self) -> ebm.Network:
        """The fitted attributes as a `Network`."""
        return ebm.rbm.from_arrays(*self._get_parameters())

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _validate_input(self, data: Any, reset: bool = False) -> Any:
        if not reset:
            check_is_fitted(self, "components_")
        dtypes = np.float64, np.float32
        return validate_data(self, data, accept_sparse="csr", dtype=dtypes, reset=reset)

    def _initialize(self, data: Any) -> Any:
        """Initialize the fitted attributes, and return the validated rows."""
        require_count("n_components", self.n_components)
        require_count("batch_size", self.batch_size)
        require_count("n_iter", self.n_iter, minimum=0)
        rows = self._validate_input(data, reset=True)
        summarize_rows(ebm.units.Bernoulli.create(rows.shape[1]), rows)
        self.random_state_ = check_random_state(self.random_state)
        shape = self.n_components, rows.shape[1]
        self.components_ = self.random_state_.normal(0, 0.01, shape).astype(rows.dtype)
        self.intercept_hidden_ = np.zeros(self.n_components, rows.dtype)
        self.intercept_visible_ = np.zeros(rows.shape[1], rows.dtype)
        self.h_samples_ = np.zeros((self.batch_size, self.n_components), rows.dtype)
        return rows

    def _train(self, rows: Any, num_epochs: int, is_verbose: bool = False) -> Self:
        require_positive("learning_rate", self.learning_rate)
        stages = as_stages(_make_trainer(self.learning_rate))
        (stage,) = trace_settings(_make_trainer, np.float32(self.learning_rate), stages)
        init, step = stage.trainer
        init = Partial(_init_with_chains, init, jnp.asarray(self.h_samples_, float))
        start_time = time.time()

        def print_progress(run: ebm.Run) -> None:
            nonlocal start_time
            score = ebm.pseudo_likelihood(run.model, rows[:1000], binarize=None).mean()
            print(
                f"[{type(self).__name__}] Iteration {run.history[-1]['epoch']}, "
                f"pseudo-likelihood = {score:.2f}, time = {time.time() - start_time:.2f}s"
            )
            start_time = time.time()

        run = ebm.fit(
            draw_key(self.random_state_),
            ebm.Trainer(init, step),
            self.model_,
            rows,
            callbacks=[print_progress] * is_verbose,
            num_epochs=num_epochs,
            batch_size=self.batch_size,
            shuffle=False,
            binarize=None,
        )
        if not run.is_done:
            raise KeyboardInterrupt
        dtype = self.components_.dtype
        self.components_ = np.array(ebm.rbm.weights(run.model).T, dtype)
        self.intercept_visible_ = np.array(run.model.layers[0].bias, dtype)
        self.intercept_hidden_ = np.array(run.model.layers[1].bias, dtype)
        self.h_samples_ = np.array(run.state.estimator_state.position[1], dtype)
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on `X`, of shape `(rows, columns)`. `y` is ignored."""
        rows = self._initialize(X)
        return self._train(rows, self.n_iter, bool(self.verbose)) if self.n_iter else self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Train for one more epoch on `X`, with one update per batch."""
        is_fitted = hasattr(self, "components_")
        return self._train(self._validate_input(X) if is_fitted else self._initialize(X), 1)

    def transform(self, X: Any) -> np.ndarray:
        """Return p(h = 1 | v), of shape `(rows, n_components)`."""
        rows = self._validate_input(X)
        with _use_precision(rows.dtype):
            return ebm.transform(self.model_, rows).astype(rows.dtype, copy=False)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return the exact pseudo-likelihood of each row, which scikit-learn's method estimates."""
        rows = self._validate_input(X)
        with _use_precision(rows.dtype):
            return ebm.pseudo_likelihood(self.model_, rows, binarize=None)

    def gibbs(self, v: Any) -> np.ndarray:
        """Return the Boolean states after one Gibbs sweep from `v`, which is 1-D or 2-D."""
        parameters = self._get_parameters()
        is_vector = np.ndim(v) == 1
        rows = as_rows(np.atleast_2d(v) if is_vector else v)
        if not hasattr(self, "random_state_"):
            self.random_state_ = check_random_state(self.random_state)
        states, is_valid = map_rows(
            lambda x: _run_sweep(draw_key(self.random_state_), parameters, x), rows
        )
        if not is_valid.all():
            validate_rows(self.model_, rows)  # raises the specific error
        return states[0] if is_vector else states
