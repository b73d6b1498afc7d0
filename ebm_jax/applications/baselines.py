"""Shallow dimensionality reductions, as baselines for deep autoencoders."""

from typing import Any

import jax
import numpy as np
from jax import Array
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.pipeline import Pipeline, make_pipeline

from ebm_jax.data import Data, as_rows, compute_value_range, take_rows
from ebm_jax.errors import InputError, require_count
from ebm_jax.fitting.fit import fit
from ebm_jax.models import autoencoder, rbm
from ebm_jax.models.autoencoder import Autoencoder
from ebm_jax.training.optimizers import default_optimizer


def _check_code_size(code_size: int, maximum: int) -> None:
    require_count("code_size", code_size)
    if code_size > maximum:
        raise InputError(f"code_size must be at most {maximum} for this data, got {code_size}")


def pca(data: Data, code_size: int) -> Autoencoder:
    """Fit scikit-learn's PCA.

    Args:
        data: The rows, of shape `(rows, width)`. All are loaded into memory.
        code_size: The number of principal components.

    Returns:
        A linear autoencoder with tied weights.

    Examples:
        >>> ebm.baselines.pca(np.eye(4), code_size=2).code_size
        2
    """
    rows = as_rows(data)
    _check_code_size(code_size, min(rows.shape))
    units = rbm.fit_units(rows, "isotropic")
    values = take_rows(rows, slice(None), np.float64)
    solver = "covariance_eigh" if rows.shape[0] >= rows.shape[1] else "full"
    weights = PCA(code_size, svd_solver=solver).fit(values).components_.T
    encoder = [(weights, np.zeros(code_size))]
    return autoencoder.create(units, encoder, [(None, np.zeros(units.width))], ["linear"])


def logistic_pca(
    key: Array, data: Data, code_size: int, *, learning_rate: float = 0.01, **options: Any
) -> Autoencoder:
    """Train an autoencoder with one linear code layer and logistic outputs.

    Args:
        key: The PRNG key.
        data: Values in [0, 1], of shape `(rows, width)`.
        code_size: The width of the code.
        learning_rate: The initial learning rate.
        **options: Passed to `ebm.fit`, such as `num_epochs`.

    Returns:
        The trained autoencoder.
    """
    init_key, key = jax.random.split(key)
    model = autoencoder.init(init_key, data, [code_size], visible="bernoulli")
    trainer = autoencoder.trainer(default_optimizer(learning_rate, 0))
    return fit(key, trainer, model, data, **options).model


def lsa(counts: Data, code_size: int) -> Pipeline:
    """Fit latent semantic analysis: tf-idf weighting, then a truncated SVD.

    Args:
        counts: Word counts, of shape `(documents, words)`.
        code_size: The number of components, which must be less than both dimensions.

    Returns:
        A fitted scikit-learn pipeline whose `transform` returns the codes.
    """
    rows = as_rows(counts)
    _check_code_size(code_size, min(rows.shape) - 1)
    if compute_value_range(rows)[0] < 0:
        raise InputError("counts cannot be negative")
    svd = TruncatedSVD(code_size, algorithm="arpack", random_state=0)
    return make_pipeline(TfidfTransformer(), svd).fit(rows)
