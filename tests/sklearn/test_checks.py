"""The estimator checks and the RBM tests of the installed scikit-learn."""

import inspect

import numpy as np
import pytest
import scipy.sparse
from sklearn.neural_network.tests import test_rbm as sklearn_tests
from sklearn.utils.estimator_checks import parametrize_with_checks

from ebm_jax import sklearn as estimators


class RangeMappedBernoulliRBM(estimators.BernoulliRBM):
    """Maps inputs by tanh(|x|), because most checks use values that `BernoulliRBM` rejects."""

    def _validate_input(self, data, reset=False):
        rows = super()._validate_input(data, reset)
        if scipy.sparse.issparse(rows):
            return abs(rows).tanh()
        return np.tanh(np.abs(rows))


# Each data shape compiles again, so the validation scores are tested in test_estimators.py instead.
UNSUPERVISED = {"n_iter": 2, "validation_fraction": 0}
SUPERVISED = {"n_iter": 200, "validation_fraction": 0, "learning_rate": 0.03}


@parametrize_with_checks(
    [
        RangeMappedBernoulliRBM(3, n_iter=2),
        estimators.RBM(3, **UNSUPERVISED),
        estimators.RBMImputer(3, trainer="pcd", **UNSUPERVISED),
        estimators.DeepAutoencoder((3, 2), pretrain_iter=0, **UNSUPERVISED),
        estimators.RBMClassifier(8, **SUPERVISED),
        estimators.DBNClassifier((8,), pretrain_iter=2, **SUPERVISED),
        estimators.DBNRegressor((8,), pretrain_iter=0, **SUPERVISED),
    ]
)
@pytest.mark.slow
def test_estimator_checks(estimator, check):
    check(estimator)


EXPECTED_FAILURES = {
    "test_sample_hiddens": "it calls private methods",
    "test_transform": "it calls a private method",
    "test_score_samples": "it scores values up to 99,900",
    "test_fit_gibbs": "it depends on NumPy's random stream",
    "test_fit_gibbs_sparse": "it depends on NumPy's random stream",
}


def collect_sklearn_tests():
    for name, test in inspect.getmembers(sklearn_tests, inspect.isfunction):
        marks = [x for x in getattr(test, "pytestmark", ()) if x.name == "parametrize"]
        for values in marks[0].args[1] if marks else [()]:
            if name.startswith("test_"):
                arguments = values if isinstance(values, tuple) else (values,)
                xfail = (
                    [pytest.mark.xfail(reason=EXPECTED_FAILURES[name], strict=True)]
                    if name in EXPECTED_FAILURES
                    else []
                )
                yield pytest.param(test, arguments, id=name, marks=xfail)


@pytest.mark.slow
@pytest.mark.parametrize(("test", "arguments"), list(collect_sklearn_tests()))
def test_scikit_learn_rbm_test(test, arguments, monkeypatch, request):
    monkeypatch.setattr(sklearn_tests, "BernoulliRBM", estimators.BernoulliRBM)
    fixtures = list(inspect.signature(test).parameters)[len(arguments) :]
    test(*arguments, *map(request.getfixturevalue, fixtures))
