"""Training with the default settings on small, sparse, clustered or badly scaled data."""

import chex
import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import ebm_jax as ebm
from ebm_jax.units import Categorical

pytestmark = pytest.mark.slow

PCD = ebm.pcd()
PTT = ebm.ptt()


def fit_and_score(key, train, test, num_hidden=16):
    """Return the trained model, and its log-likelihood gain over independent units."""
    trainer = PTT if ebm.is_clustered(train) else PCD  # as the command line chooses
    model = ebm.fit(key, trainer, ebm.rbm.init(key, train, num_hidden), train).model
    baseline = ebm.independent_log_likelihood(model, test, fitted_to=train)
    return model, ebm.log_likelihood(key, model, test).log_likelihood - baseline


def test_defaults_learn_from_100_digits(key):
    digits = ebm.datasets.digits()
    assert fit_and_score(key, digits.train[:100], digits.test)[1] > 2.5


def test_defaults_learn_from_sparse_binary_data(key, rng):
    topics = np.kron(np.eye(10), np.full(10, 0.3)) + 0.001
    rows = rng.random((1000, 100)) < topics[rng.integers(10, size=1000)]
    assert fit_and_score(key, rows[:500], rows[500:])[1] > 3  # the true model gains 4.8


def make_tight_clusters(rng):
    centers = 1000 + 30 * np.kron(np.eye(4), np.ones(2))
    labels = rng.integers(4, size=1000)
    return centers, labels, centers[labels] + rng.normal(0, 0.5, (1000, 8))


def measure_sample_distances(key, model, centers):
    return np.linalg.norm(ebm.sample(key, model, 1000)[:, None] - centers, axis=-1)


@pytest.mark.optimized
def test_tight_gaussian_clusters_give_separable_features(key, rng):
    centers, labels, rows = make_tight_clusters(rng)
    model, gain = fit_and_score(key, rows[:500], rows[500:])
    assert gain > 5
    features = ebm.transform(model, rows)
    probe = LogisticRegression().fit(features[:500], labels[:500])
    assert probe.score(features[500:], labels[500:]) > 0.99
    distances = measure_sample_distances(key, model, centers)
    assert np.bincount(distances.argmin(1), minlength=4).min() > 50


@pytest.mark.optimized
@pytest.mark.xfail(reason="default training often leaves most of the mass between the clusters")
def test_samples_lie_in_tight_gaussian_clusters(seed):
    for case_seed in (1913275194, 944282446, seed):  # the first two are known to fail
        key = jax.random.key(case_seed)
        centers, _, rows = make_tight_clusters(np.random.default_rng(case_seed))
        model, _ = fit_and_score(key, rows[:500], rows[500:])
        distances = measure_sample_distances(key, model, centers)
        assert np.median(distances.min(1)) < 15  # the centers are 60 apart


def test_defaults_do_not_overfit_noise(key, rng):
    rows = rng.random((600, 60)) < 0.5
    assert fit_and_score(key, rows[:100], rows[100:])[1] > -1


def test_samples_keep_the_scale_of_each_column(key, rng):
    scales = np.array([0.001, 1, 100])
    rows = rng.normal(0, scales, (1000, 3))
    model, gain = fit_and_score(key, rows[:500], rows[500:], 4)
    assert gain > -0.15
    np.testing.assert_allclose(ebm.sample(key, model, 5000).std(0), scales, rtol=0.2)


@pytest.mark.parametrize("visible", ["bernoulli", "spin", "gaussian", Categorical.create(2, 3)])
def test_constant_columns_and_unseen_categories_stay_finite(key, visible):
    rows = np.array([[0, 0], [0, 1], [0, 0], [0, 1], [1, 1]])
    if not isinstance(visible, str):
        rows = np.eye(3)[rows].reshape(5, 6)
    rows = 2 * rows - 1 if visible == "spin" else rows
    model = ebm.rbm.init(key, rows[:4], 2, visible=visible)
    run = ebm.fit(key, PCD, model, rows[:4], num_epochs=20_000)
    chex.assert_tree_all_finite((run.model, ebm.log_likelihood(key, run.model, rows).per_row))
