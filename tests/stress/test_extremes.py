"""Extreme inputs: one row, one column, one unit, float64 and very large weights."""

import warnings

import chex
import jax
import numpy as np
import pytest

import ebm_jax as ebm
from tests import cases, oracle

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:1 .*units")]

# Each factory returns a trainer and an initial model.
FACTORIES = {
    "rbm": lambda key, rows: (ebm.pcd(), ebm.rbm.init(key, rows, 1)),
    "gaussian": lambda key, rows: (ebm.cd(), ebm.rbm.init(key, rows, 1, visible="gaussian")),
    "ptt": lambda key, rows: (ebm.ptt(), ebm.rbm.init(key, rows, 1)),
    "bm": lambda key, rows: (ebm.pcd(), ebm.boltzmann.init(key, rows)),
    "dbm": lambda key, rows: (ebm.pcd(), ebm.dbm.init(key, rows, [1, 1])),
    "dbn": lambda key, rows: (ebm.up_down(), ebm.dbn.init(key, rows, [1, 1])),
    "autoencoder": lambda key, rows: (
        ebm.autoencoder.trainer(),
        ebm.autoencoder.init(key, rows, [1]),
    ),
    "vae": lambda key, rows: (ebm.vae.trainer(), ebm.vae.init(key, rows, [1])),
    "memory": lambda key, rows: (ebm.hopfield.unlearning(), ebm.hopfield.store(rows, "hebbian")),
}


@pytest.mark.parametrize("kind", FACTORIES)
def test_one_unit_model_trains_on_one_value_in_float64(key, tmp_path, kind):
    rows = np.ones((1, 1))
    with jax.enable_x64(), warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        trainer, model = FACTORIES[kind](key, rows)
        callbacks = [ebm.RunFolder(tmp_path)]
        model = ebm.fit(key, trainer, model, rows, num_epochs=3, callbacks=callbacks).model
        scores = ebm.evaluate(key, model, rows, num_draws=20)
        cases.assert_trees_equal(ebm.load(tmp_path), model)
    assert {leaf.dtype for leaf in jax.tree.leaves(model)} == {np.dtype(np.float64)}
    chex.assert_tree_all_finite([model, [x for x in scores.values() if isinstance(x, float)]])


@pytest.mark.parametrize("method", ["exact", "annealing"])
def test_large_weights_give_converged_likelihood_and_correct_mode_frequencies(key, rng, method):
    # The modes 000 and 111 have probabilities 0.23 and 0.77, and Gibbs sampling never leaves one.
    model, reference = cases.bernoulli_rbm(np.full((3, 2), 100.0), [-99.6] * 3, [-150.0] * 2)
    states = reference.visible.states
    indices = rng.choice(len(states), size=len(states), p=reference.marginal())
    indices[:2] = [0, -1]  # both modes occur in the data

    score = ebm.log_likelihood(key, model, states[indices], method=method)
    assert score.converged
    tolerance = 1e-3 if method == "exact" else 0.5
    np.testing.assert_allclose(score.per_row, reference.log_likelihoods()[indices], atol=tolerance)

    samples = ebm.sample(key, model, 200, method=method)
    assert oracle.has_shares(samples, states, reference.marginal())


def test_annealing_converges_on_model_samples_with_weights_of_1e4(key, rng):
    model, reference = cases.rbm(rng, sizes=(3, 2), strength=1e4)
    states = reference.visible.states
    indices = rng.choice(len(states), size=len(states), p=reference.marginal())
    score = ebm.log_likelihood(key, model, states[indices], method="annealing")
    assert score.converged
    np.testing.assert_allclose(score.per_row, reference.log_likelihoods()[indices], atol=0.5)


@pytest.mark.parametrize("method", ["exact", "annealing"])
def test_weights_of_1e4_give_correct_results_or_report_failure(key, rng, method):
    """Reverse AIS cannot leave the local minima among these rows, so annealing may fail."""
    model, reference = cases.rbm(rng, sizes=(3, 2), strength=1e4)
    states = reference.visible.states
    options = {"method": method, "max_temperatures": 1000}
    score = ebm.log_likelihood(key, model, states, **options)
    assert np.isfinite(score.per_row).all()
    assert score.converged or method == "annealing"
    if score.converged:
        np.testing.assert_allclose(score.per_row, reference.log_likelihoods(), atol=0.5)
    try:
        samples = ebm.sample(key, model, 200, **options)
    except ebm.SamplingError:
        assert method == "annealing"
    else:
        assert oracle.has_shares(samples, states, reference.marginal())


def test_weights_too_large_for_float32_are_rejected(key):
    model = ebm.rbm.from_arrays([[1e30]], [0], [0])
    for function, argument in ((ebm.log_likelihood, [[1]]), (ebm.complete, [[1]]), (ebm.sample, 1)):
        with pytest.raises(ebm.InputError, match="too large"):
            function(key, model, argument)
