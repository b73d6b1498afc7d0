"""Rectified units against float64 quadrature, including the tails."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import ebm_jax as ebm
from ebm_jax.units import DoubleRelu, Relu
from tests import cases, oracle

STEP = 2e-5
GRID = np.arange(-70, 70, STEP) + STEP / 2
FIELDS = np.array([-40, -4.6, -4.2, -1, 0, 2.5, 25])


def make_relu():
    return Relu.create(1).shifted(0.4), np.where(GRID > 0, GRID**2 / 2 - 0.4 * GRID, np.inf)


def make_double_relu(kink):
    units = DoubleRelu.create(1).shifted(0.4).replace(kink=jnp.array([kink]), skew=jnp.array([0.5]))
    curvature = np.where(GRID > 0, np.exp(-0.5), np.exp(0.5))
    return units, curvature * GRID**2 / 2 - 0.4 * GRID - kink * np.abs(GRID)


@pytest.mark.parametrize("beta", [1, 2.5])
@pytest.mark.parametrize(
    "make_units",
    [make_relu, lambda: make_double_relu(-7.0), lambda: make_double_relu(1.5)],
    ids=["relu", "sparse", "bimodal"],
)
def test_moments_mode_and_samples_match_quadrature(key, make_units, beta):
    units, energies = make_units()
    units, fields = units.tempered(beta), jnp.asarray(FIELDS[:, None], float)
    samples = jax.jit(type(units).sample)(units, key, jnp.tile(fields, (50_000, 1, 1)))[..., 0]
    results = [
        jax.jit(getattr(type(units), x))(units, fields)[:, 0]
        for x in ("log_partition", "mean", "variance", "mode")
    ]
    for field, draws, *actual in zip(FIELDS, np.asarray(samples).T, *results, strict=True):
        logits = field * GRID - beta * energies
        is_significant = logits > logits.max() - 50  # the other terms are below float64 precision
        grid = GRID[is_significant]
        logits = logits[is_significant]
        probabilities = softmax(logits)
        mean = probabilities @ grid
        expected = (
            logsumexp(logits) + np.log(STEP),
            mean,
            probabilities @ (grid - mean) ** 2,
            grid[logits.argmax()],
        )
        assert actual == pytest.approx(expected, rel=1e-3, abs=3e-5)
        assert actual[0] == pytest.approx(expected[0], rel=1e-5, abs=1e-5)
        quantiles = np.interp(draws, grid + STEP / 2, probabilities.cumsum())
        assert stats.kstest(quantiles, "uniform").pvalue > oracle.P_VALUE
    finite = np.flatnonzero(np.isfinite(energies))[::100_000]
    np.testing.assert_allclose(
        units.energy(GRID[finite, None])[:, 0], beta * energies[finite], 1e-4, 1e-5
    )


@pytest.mark.slow
def test_ais_and_gradient_match_quadrature_with_double_relu_hidden_units(key, rng):
    (visible, table), (hidden, energies) = cases.layer("categorical", rng), make_double_relu(0.5)
    weights = rng.normal(0, 0.7, (6, 1))
    grid = oracle.Layer(GRID[::50, None], GRID[::50, None], energies[::50], np.log(50 * STEP))
    model, truth = ebm.rbm.create(visible, hidden, weights), oracle.Rbm(table, grid, weights)
    results = ebm.log_likelihood(key, model, table.states)
    np.testing.assert_allclose(results.per_row, truth.log_likelihoods(), atol=1e-4)
    value, error = ebm.ais(key, model, num_temperatures=5, num_chains=20_000)
    assert abs(value - truth.log_partition()) < oracle.STANDARD_ERRORS * error < 0.1

    data = softmax(rng.normal(size=9))
    grads = ebm.likelihood_gradient(
        model, ebm.Batch(table.states, data), ebm.Batch(table.states, truth.marginal())
    )
    magnitudes = truth.hidden_given_visible() @ np.abs(grid.states)
    np.testing.assert_allclose(
        grads.layers[1].kink, (truth.marginal() - data) @ magnitudes, atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["relu", "double-relu"])
def test_default_training_beats_independent_baseline(key, bits, kind):
    initial = ebm.rbm.init(key, bits, 4, hidden=kind)
    model = ebm.fit(key, ebm.pcd(), initial, bits, num_epochs=600).model
    assert (
        float(ebm.log_likelihood(key, model, bits))
        > ebm.independent_log_likelihood(model, bits) + 1.5
    )


def test_fitted_units_match_the_data_mean(key):
    rows = np.array([[0, 0.1, 5.0]] * 1000)
    units = ebm.rbm.init(key, rows, 1, visible="relu").visible
    np.testing.assert_allclose(units.mean(jnp.zeros(3)), rows[0], atol=5e-3)
