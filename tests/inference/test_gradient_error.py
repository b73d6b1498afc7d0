from functools import partial

import jax
import numpy as np
import pytest

import ebm_jax as ebm
from tests import cases, oracle


@pytest.fixture
def case():
    """Model R, its oracle, and the frequencies and rows of data that it fits badly."""
    model, truth = cases.model_r()
    return model, truth, np.eye(8)[[0, 0, 4, 5]].mean(0), truth.visible.states[[0, 0, 4, 5]]


def flatten_moments(moments):
    return np.concatenate([x.ravel() for x in moments])


def test_cd_1_bias_matches_one_exact_sweep(key, case):
    model, truth, frequencies, rows = case
    after_sweep = frequencies @ truth.hidden_given_visible() @ truth.visible_given_hidden()
    bias = flatten_moments(truth.moments(after_sweep)) - flatten_moments(
        truth.moments(truth.marginal())
    )
    result = ebm.gradient_error(key, ebm.cd, model, rows, num_steps=1000, burn_in=0)
    np.testing.assert_allclose(flatten_moments(jax.tree.leaves(result.bias)), bias, atol=0.006)
    assert 0 < oracle.STANDARD_ERRORS * result.squared_bias_error < bias @ bias / 4
    assert (
        abs(result.squared_bias - bias @ bias) < oracle.STANDARD_ERRORS * result.squared_bias_error
    )
    exact = flatten_moments(truth.moments(frequencies)) - flatten_moments(
        truth.moments(truth.marginal())
    )
    assert result.squared_norm == pytest.approx(exact @ exact, rel=1e-4)


def test_persistent_chains_have_no_bias_and_the_variance_of_exact_samples(key, case):
    model, truth, _, rows = case
    statistics = np.array([flatten_moments(truth.moments(one_hot)) for one_hot in np.eye(8)])
    variance = truth.marginal() @ np.square(statistics - truth.marginal() @ statistics).sum(1)
    result = ebm.gradient_error(key, partial(ebm.pcd, num_chains=10), model, rows, num_steps=500)
    assert result.variance == pytest.approx(variance / 10, rel=0.03)
    assert abs(result.squared_bias) < 10 * result.variance / (64 * 500)
