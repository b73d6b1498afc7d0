import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from scipy.special import expit

import ebm_jax as ebm
from tests import cases, oracle
from tests.training.helpers import (
    compute_gradient,
    compute_moment_difference,
    flatten_rbm,
    run_first_step,
    sample_gradients,
)


def make_sgd_trainer(make_trainer, **options):
    return make_trainer(optax.sgd(1.0), centered=False, **options)


EXACT_TRAINER = make_sgd_trainer(ebm.exact)


@pytest.fixture
def problem(rng):
    """A model, its oracle, a data distribution, and that distribution as an unnormalized batch."""
    model, reference = cases.model_r()
    data = rng.dirichlet(np.ones(8))
    return model, reference, data, ebm.Batch(reference.visible.states, 7 * data)


def test_exact_gradient_is_the_difference_of_moments(key, problem):
    model, reference, data, batch = problem
    state, info = run_first_step(EXACT_TRAINER, key, model, batch)
    expected = compute_moment_difference(reference, data, reference.marginal())
    np.testing.assert_allclose(flatten_rbm(model) - flatten_rbm(state.model), expected, atol=1e-5)
    assert info["log_likelihood"] == pytest.approx(data @ reference.log_likelihoods(), abs=1e-5)


@pytest.mark.parametrize("num_sweeps", [1, 3])
def test_mean_cd_gradient_matches_enumeration(key, problem, num_sweeps):
    model, reference, data, batch = problem
    trainer = make_sgd_trainer(ebm.cd, num_sweeps=num_sweeps)
    gradients = flatten_rbm(sample_gradients(trainer, key, model, batch, 50_000))
    transition = reference.hidden_given_visible() @ reference.visible_given_hidden()
    negative = data @ np.linalg.matrix_power(transition, num_sweeps)
    assert oracle.averages_to(gradients, compute_moment_difference(reference, data, negative))


def test_mean_reconstruction_gradient_matches_enumeration(key, problem):
    model, reference, data, batch = problem
    trainer = make_sgd_trainer(ebm.cd, reconstruction="mean")
    gradients = sample_gradients(trainer, key, model, batch, 50_000)
    hidden_probabilities = data @ reference.hidden_given_visible()
    visible = reference.visible_given_hidden() @ reference.visible.states
    hidden = expit(visible @ reference.weights + [-0.5, 0.25])
    expected = (visible.T * hidden_probabilities) @ hidden - reference.moments(data)[2]
    assert oracle.averages_to(ebm.rbm.weights(gradients), expected)


@pytest.mark.parametrize(("visible", "hidden"), cases.PAIRS)
def test_mean_pcd_gradient_is_the_exact_gradient(key, rng, visible, hidden):
    model, reference = cases.rbm(rng, visible, hidden, strength=0.4)
    rows = reference.draw(rng, 5, temperature=2)
    trainer = make_sgd_trainer(ebm.pcd, num_sweeps=2, num_chains=8)

    def sample_gradient_after_burn_in(key):
        def step_from_fixed_model(_, state):
            return trainer.step(state.replace(model=model), rows)[0]

        state = jax.lax.fori_loop(0, 26, step_from_fixed_model, trainer.init(key, model, rows))
        return ravel_pytree(optax.tree.sub(model, state.model))[0]

    gradients = jax.jit(jax.vmap(sample_gradient_after_burn_in))(jax.random.split(key, 4000))
    exact = compute_gradient(EXACT_TRAINER, jax.jit(EXACT_TRAINER.init)(key, model, rows), rows)
    expected = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(exact)])
    assert oracle.averages_to(gradients, expected)
    assert not oracle.averages_to(gradients, 0.8 * expected)


def test_gradient_is_invariant_to_repeating_and_padding_the_batch(problem):
    model, reference, *_ = problem
    rows = reference.visible.states[1:4]
    chains = reference.visible.states[3:]
    compute = jax.jit(ebm.likelihood_gradient)
    expected = compute(model, rows, chains)
    cases.assert_trees_close(compute(model, np.tile(rows, (2, 1)), chains), expected)
    padded = ebm.Batch(np.vstack([rows, chains]), np.arange(8) < 3)
    cases.assert_trees_close(compute(model, padded, chains), expected)


@pytest.mark.slow
def test_custom_estimator_with_importance_weighted_negative_samples(key):
    def estimate(key, model, batch, calls):
        proposals = jax.random.bernoulli(key, 0.5, (500, 3))
        weights = jax.nn.softmax(-ebm.rbm.free_energy(model, proposals))
        grads = ebm.likelihood_gradient(model, batch, ebm.Batch(proposals, weights))
        return grads, calls + 1, {"effective_size": 1 / (weights**2).sum(), "calls": calls}

    optimizer = ebm.default_optimizer(0.05)
    trainer = ebm.make_trainer(estimate, optimizer, init_estimator=lambda *_: jnp.zeros(()))
    _, reference = cases.model_r()
    rows = reference.visible.states
    weights = reference.marginal()
    run = ebm.fit(key, trainer, ebm.rbm.init(key, rows, 4), rows, weights=weights, num_epochs=2000)
    score = ebm.log_likelihood(key, run.model, rows, weights=weights)
    assert score.log_likelihood > weights @ np.log(weights) - 0.002
    assert run.history[0]["calls"] == pytest.approx(9.5)
    expected_size = 500 / 8 / (weights**2).sum()
    assert run.history[-1]["effective_size"] == pytest.approx(expected_size, rel=0.05)
