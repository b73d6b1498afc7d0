import numpy as np
import pytest

import ebm_jax as ebm
from ebm_jax.diagnostics import statistics


def test_two_point_statistics_are_weighted_covariances_between_sites(rng):
    rows = rng.normal(size=(50, 4))
    weights = rng.random(50)
    covariance = np.cov(rows.T, aweights=weights, bias=True)
    result = statistics.two_point(rows, weights, site_widths=[1, 2, 1])
    np.testing.assert_allclose(result, covariance[[0, 0, 0, 1, 2], [1, 2, 3, 3, 3]])
    assert statistics.pearson(*rows.T[:2]) == pytest.approx(np.corrcoef(rows.T)[0, 1])


def test_missing_values_are_ignored():
    rows = np.array([[np.nan, 1], [3, 0], [1, 2], [np.nan, 1]])
    np.testing.assert_allclose(statistics.one_point(rows), [2, 1])
    np.testing.assert_allclose(statistics.two_point(rows), [-1])


def test_adversarial_accuracy_of_copies_distant_sets_and_ties(rng):
    rows = rng.normal(size=(2, 1000, 5))
    assert statistics.adversarial_accuracy(rows[0], rows[0]) == (0, 0)
    assert statistics.adversarial_accuracy(rows[0], rows[1] + 20) == (1, 1)
    assert statistics.adversarial_accuracy(*rows) == pytest.approx((0.5, 0.5), abs=0.1)
    assert statistics.adversarial_accuracy([[0], [1]], [[2], [9]]) == (0.75, 0.5)
    with pytest.raises(ebm.InputError, match="the same shape"):
        statistics.adversarial_accuracy(rows[0], rows[1, :10])


def test_copies_ignore_dtype_and_the_sign_of_zero_and_nan():
    trained_on = np.array([[0, 1, 1], [1, np.nan, 0]])
    rows = np.array([[-0.0, 1, 1], [1, -np.nan, 0], [1, 0, 0], [1, 1, 0]], np.float32)
    assert statistics.copies(rows, trained_on).tolist() == [True, True, False, False]


def test_row_hashes_equal_those_in_stored_run_directories():
    hashes = statistics.hash_rows(np.array([[0, 1, -2.5], [-0.0, np.nan, 1e-3]]))
    assert hashes.tolist() == [17134571798835330656, 4769625056878810932]
