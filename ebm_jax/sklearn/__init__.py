"""scikit-learn estimators. All but `BernoulliRBM` train as `train_model` does."""

from ebm_jax.sklearn.autoencoder import DeepAutoencoder
from ebm_jax.sklearn.bernoulli import BernoulliRBM
from ebm_jax.sklearn.predictors import DBNClassifier, DBNRegressor, RBMClassifier
from ebm_jax.sklearn.rbm import RBM, RBMImputer

__all__ = [
    "RBM",
    "BernoulliRBM",
    "DBNClassifier",
    "DBNRegressor",
    "DeepAutoencoder",
    "RBMClassifier",
    "RBMImputer",
]
