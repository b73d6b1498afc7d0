import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import multivariate_normal

import ebm_jax as ebm
from ebm_jax import autoencoder, vae
from ebm_jax.units import Frozen, Gaussian
from tests import cases, oracle


class FactorModel:
    """Factor analysis, x = location + zW + noise, whose encoder is exact if `error` is 0."""

    def __init__(self, rng, error=0.0):
        self.location, self.scale = rng.normal(50, 5, 4), rng.uniform(1, 9, 4)
        self.variance = rng.uniform(0.2, 0.6, 4)  # of the standardized columns, as is W
        # Orthogonal under the noise, so that the posterior is diagonal.
        self.w = np.linalg.qr(rng.normal(size=(4, 2)))[0].T * np.sqrt(self.variance) * [[2], [1]]
        self.exact_variance = 1 / (1 + np.array([4, 1]))
        self.exact_kernel = (self.w / self.variance).T * self.exact_variance
        self.shift, self.q_variance = np.full(2, error), self.exact_variance * (1 + 2 * error)
        constants = (Frozen(jnp.asarray(x, float)) for x in (self.location, self.scale))
        units = Gaussian(jnp.zeros(4), jnp.log(self.variance), *constants)
        layers = [(self.exact_kernel, self.shift)], [(self.w, np.zeros(4))]
        deterministic = autoencoder.create(units, *layers, ["linear"])
        self.model = vae.from_autoencoder(deterministic, np.log(self.q_variance))
        covariance = (self.w.T @ self.w + np.diag(self.variance)) * np.outer(self.scale, self.scale)
        self.truth = multivariate_normal(self.location, covariance)
        self.rows = self.truth.rvs(50, rng)

    def compute_kl(self):
        """KL(q ‖ the true posterior), the same for every row."""
        ratio = self.q_variance / self.exact_variance
        return (ratio + self.shift**2 / self.exact_variance - 1 - np.log(ratio)).sum() / 2


def test_exact_posterior_gives_log_weights_equal_to_the_likelihood(key, rng):
    case = FactorModel(rng)
    weights = jax.jit(vae.log_weights, static_argnums=3)(key, case.model, case.rows, 3)
    np.testing.assert_allclose(weights, [case.truth.logpdf(case.rows)] * 3, atol=1e-3)


@pytest.mark.parametrize("num_draws", [3, 70])
def test_partial_block_of_draws_is_counted_correctly(key, rng, num_draws):
    case = FactorModel(rng)
    score = ebm.log_likelihood(key, case.model, case.rows, num_draws=num_draws)
    np.testing.assert_allclose(score.per_row, case.truth.logpdf(case.rows), atol=1e-3)
    assert score.elbo == pytest.approx(score.log_likelihood, abs=1e-3)


def test_importance_sampling_matches_closed_form_with_inexact_posterior(key, rng):
    case = FactorModel(rng, error=0.5)
    score, truth = ebm.log_likelihood(key, case.model, case.rows), case.truth.logpdf(case.rows)
    errors = score.per_row - truth
    assert score.converged
    assert abs(errors.mean()) < oracle.STANDARD_ERRORS * score.standard_error
    assert score.standard_error == pytest.approx(errors.std() / np.sqrt(50), rel=0.6)
    assert score.elbo == pytest.approx(truth.mean() - case.compute_kl(), abs=0.03)
    single_row = ebm.log_likelihood(key, case.model, case.rows[7:8])
    assert single_row.log_likelihood == pytest.approx(score.per_row[7], abs=1e-4)
    assert not ebm.log_likelihood(
        key, FactorModel(rng, error=3).model, case.rows, num_draws=10
    ).converged


def test_bounds_increase_from_the_elbo_to_the_likelihood(key, rng):
    case = FactorModel(rng, error=0.5)
    rows, truth = np.tile(case.rows[0], (20_000, 1)), case.truth.logpdf(case.rows[0])
    importance_bound = jax.jit(vae.importance_bound, static_argnums=3)
    bounds = [np.asarray(importance_bound(key, case.model, rows, k)) for k in (1, 5, 50)]
    assert oracle.averages_to(jax.jit(vae.elbo)(key, case.model, rows), truth - case.compute_kl())
    assert oracle.averages_to(bounds[0], truth - case.compute_kl())
    assert bounds[0].mean() < bounds[1].mean() < bounds[2].mean() < truth
    assert oracle.averages_to(np.exp(bounds[1] - truth), 1)


def test_samples_have_the_model_mean_and_covariance(key, rng):
    case = FactorModel(rng)
    x = ebm.sample(key, case.model, 50_000) - case.truth.mean
    assert oracle.averages_to(x, np.zeros(4))
    assert oracle.averages_to(x[:, :, None] * x[:, None], case.truth.cov)


@pytest.mark.slow
@pytest.mark.parametrize("num_draws", [1, 5])
def test_training_reaches_the_true_likelihood(key, rng, num_draws):
    case = FactorModel(rng)
    rows = case.truth.rvs(2000, rng)
    trainer = vae.trainer(ebm.default_optimizer(0.02, 0), num_draws=num_draws)
    model = ebm.fit(key, trainer, vae.init(key, rows, [2]), rows, num_epochs=600).model
    score = ebm.log_likelihood(key, model, rows, num_draws=200)
    assert score.log_likelihood == pytest.approx(case.truth.logpdf(rows).mean(), abs=0.03)


@pytest.mark.parametrize("visible", ["bernoulli", "multinomial"])
def test_probabilities_sum_to_one(key, rng, tmp_path, visible):
    rows = oracle.bits_table(3) if visible == "bernoulli" else np.array([[2, 0], [1, 1], [0, 2]])
    model = vae.from_autoencoder(vae.init(key, rows, [5, 2], visible=visible), 0.5)
    ebm.save(tmp_path / "vae.safetensors", model)
    cases.assert_trees_equal(ebm.load(tmp_path / "vae.safetensors"), model)
    score = ebm.log_likelihood(key, model, rows, num_draws=50_000)
    assert np.exp(score.per_row).sum() == pytest.approx(1, abs=0.03)


@pytest.mark.slow
def test_importance_sampling_memory_is_independent_of_num_draws(key, bits):
    from ebm_jax.inference.importance import _make_weight_sums

    model = vae.init(key, bits, [5, 2])
    programs = (
        jax.jit(_make_weight_sums(n)).lower(model, bits, key).compile() for n in (100, 10**7)
    )
    small_bytes, large_bytes = (
        program.memory_analysis().temp_size_in_bytes for program in programs
    )
    assert large_bytes < 1.1 * small_bytes
