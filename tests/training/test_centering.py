import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ebm_jax as ebm
from ebm_jax.units import Bernoulli
from tests import cases
from tests.training.helpers import compute_gradient


@pytest.mark.parametrize(
    ("standardized", "tolerance"), [(False, 1e-5), pytest.param(True, 1e-3, marks=pytest.mark.slow)]
)
def test_update_is_the_centered_or_standardized_gradient(key, rng, standardized, tolerance):
    model, reference = cases.model_r()
    data = rng.dirichlet(np.ones(8))
    visible_offset, hidden_offset = offsets = rng.random(3), rng.random(2)
    variances = (rng.random(3), rng.random(2)) if standardized else None
    trainer = ebm.exact(optax.sgd(1.0), standardized=standardized)
    batch = ebm.Batch(reference.visible.states, data)
    state = jax.jit(trainer.init)(key, model, batch).replace(offsets=offsets, variances=variances)
    gradient = compute_gradient(trainer, state, batch)

    pairs = zip(reference.moments(data), reference.moments(reference.marginal()), strict=True)
    visible, hidden, product = (negative - positive for positive, negative in pairs)
    weights = product - np.outer(visible_offset, hidden) - np.outer(visible, hidden_offset)
    if standardized:
        weights /= np.outer(variances[0] + 0.01, variances[1] + 0.01)
    expected = weights, visible - weights @ hidden_offset, hidden - visible_offset @ weights
    actual = ebm.rbm.weights(gradient), *(layer.bias for layer in gradient.layers)
    cases.assert_trees_close(actual, expected, tolerance)


@pytest.mark.slow
def test_offsets_track_the_data_without_changing_the_model(key, rng):
    model, reference = cases.rbm(rng, "categorical")
    rows = reference.draw(rng, 50, temperature=3)
    trainer = ebm.pcd(optax.sgd(0.0), num_sweeps=1)
    state = ebm.fit(key, trainer, model, rows, num_epochs=1500).state
    cases.assert_trees_equal(state.model, model)
    means = rows.mean(0), ebm.transform(model, rows).mean(0)
    cases.assert_trees_close(state.offsets, means, 1e-4)


@pytest.mark.slow
def test_centered_training_is_invariant_to_flipping_every_bit(key, rng, bits):
    weights = rng.normal(0, 0.3, (12, 3))

    def compute_likelihood_gap(centered):
        init, step = map(jax.jit, ebm.exact(optax.sgd(0.3), centered=centered))
        log_likelihoods = []
        for rows, sign in ((bits, 1), (1 - bits, -1)):
            hidden = Bernoulli(jnp.asarray(sign * -weights.sum(0) / 2))
            state = init(key, ebm.rbm.create(Bernoulli.create(12), hidden, sign * weights), rows)
            if centered:
                state = state.replace(offsets=(np.full(12, 0.5), np.full(3, 0.5)))
            for _ in range(12):
                state, info = step(state, rows)
            log_likelihoods.append(info["log_likelihood"])
        return np.ptp(log_likelihoods)

    assert compute_likelihood_gap(centered=True) < 1e-4 < compute_likelihood_gap(centered=False)


@pytest.mark.slow
def test_variances_track_the_data(key, rng):
    model, reference = cases.rbm(rng)
    rows = reference.draw(rng, 50)
    trainer = ebm.pcd(optax.sgd(0.0), num_sweeps=1, standardized=True)
    state = ebm.fit(key, trainer, model, rows, num_epochs=1500).state
    hidden = ebm.transform(model, rows).mean(0)
    cases.assert_trees_close(state.variances, (rows.var(0), hidden * (1 - hidden)), 1e-4)


@pytest.mark.slow
def test_sparse_coupling_divides_its_weights_by_both_scales(rng):
    (coupling,) = cases.machine(rng, "categorical", (4, 0), sparse=True)[0].couplings
    scales = 1 + rng.random(12)
    expected = coupling.matrix / np.outer(scales, scales)
    cases.assert_trees_close(coupling.divide_weights(scales, scales).matrix, expected)
