import jax
import numpy as np
import optax
import pytest

import ebm_jax as ebm
from tests import cases
from tests.training.helpers import run_first_step


@pytest.mark.parametrize(
    ("penalty_type", "derivative"), [(ebm.penalties.L1, np.sign), (ebm.penalties.L2, np.array)]
)
def test_penalty_shrinks_weights_but_not_biases(key, penalty_type, derivative):
    def estimate_zeros(key, model, batch, state):
        return optax.tree.zeros_like(model), state, {}

    weights = np.array([[2, 0], [-0.5, 1]])
    model = ebm.rbm.from_arrays(weights, [1, 2], [3, 4])
    penalties = [penalty_type(0.1)]
    trainer = ebm.make_trainer(estimate_zeros, optax.sgd(1.0), centered=False, penalties=penalties)
    updated = run_first_step(trainer, key, model, np.ones((3, 2)))[0].model
    cases.assert_trees_close(ebm.rbm.weights(updated), weights - 0.1 * derivative(weights))
    cases.assert_trees_equal(updated.layers, model.layers)


def test_sparsity_gradient_is_proportional_to_the_excess_activity():
    model, reference = cases.model_r()
    batch = ebm.Batch.of(np.array([[1, 0, 1], [1, 1, 0]]))
    gradient = jax.jit(jax.grad(ebm.penalties.Sparsity(2.0, 0.1)))(model, batch)
    means = reference.hidden_given_visible()[[0b101, 0b110]] @ reference.hidden.states
    expected = 2 * (means.mean(0) - 0.1)
    cases.assert_trees_close(gradient.layers[1].bias, expected)
    cases.assert_trees_close(ebm.rbm.weights(gradient), np.outer([1, 0.5, 0.5], expected))


@pytest.mark.slow
@pytest.mark.optimized
def test_training_reaches_the_sparsity_target(key, rng):
    rows = rng.random((1000, 12)) < 0.5  # their likelihood does not depend on the hidden activity
    trainer = ebm.pcd(penalties=[ebm.penalties.Sparsity(1.0, 0.1)])
    run = ebm.fit(key, trainer, ebm.rbm.init(key, rows, 16), rows, num_epochs=500)
    np.testing.assert_allclose(ebm.transform(run.model, rows).mean(0), 0.1, atol=0.03)


def test_l2l1_gradient_scales_with_each_hidden_units_mean_magnitude():
    model, reference = cases.model_r()
    gradient = jax.jit(jax.grad(lambda model: ebm.penalties.L2L1(0.3)(model, None)))(model)
    expected = 0.3 * np.sign(reference.weights) * np.abs(reference.weights).mean(0)
    np.testing.assert_allclose(ebm.rbm.weights(gradient), expected, 1e-6)
