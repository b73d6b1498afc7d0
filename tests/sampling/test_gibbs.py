import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ebm_jax as ebm
from tests import cases, oracle

NUM_CHAINS = 100_000
sweep = jax.jit(ebm.rbm.gibbs_sweep)


@pytest.mark.parametrize("temperature", [None, 1.7])
@pytest.mark.parametrize(("visible", "hidden"), cases.PAIRS)
def test_sweep_preserves_the_distribution(key, rng, visible, hidden, temperature):
    model, reference = cases.rbm(rng, visible, hidden)
    start = reference.draw(rng, NUM_CHAINS, temperature or 1)
    after = sweep(key, model, start, temperature=temperature)
    assert oracle.follows(after, reference.visible.states, reference.marginal(temperature or 1))
    assert (np.asarray(after) != start).any(1).mean() > 0.1


def test_goodness_of_fit_test_rejects_incorrect_samplers(key, rng):
    model, reference = cases.model_r()
    start = reference.draw(rng, NUM_CHAINS)
    states = reference.visible.states
    means = jax.jit(ebm.rbm.hidden_mean)(model, start)
    from_means = jax.jit(ebm.rbm.sample_visible)(key, model, means)
    assert not oracle.follows(from_means, states, reference.marginal())
    untempered_biases = model.replace(couplings=model.tempered(0.5).couplings)
    after = sweep(key, untempered_biases, reference.draw(rng, NUM_CHAINS, 2))
    assert not oracle.follows(after, states, reference.marginal(2))


def test_sweep_conditions_on_hidden_samples_and_not_means(key):
    after = sweep(key, cases.model_r()[0], np.tile([1, 0, 1], (NUM_CHAINS, 1)))
    assert oracle.averages_to(after, np.array([0.483525, 0.653553, 0.530998]))


def test_clamped_chain_samples_the_conditional_distribution(key):
    start = np.tile([1, 0, 1], (NUM_CHAINS, 1))
    clamp = np.array([True, False, True])
    run_chain = jax.jit(ebm.rbm.gibbs_chain, static_argnames="burn_in")
    after = run_chain(key, cases.model_r()[0], start, burn_in=20, clamp=clamp)[0]
    assert oracle.averages_to(after, np.array([1, 0.785009, 1]))


def test_clamp_has_one_entry_per_site_and_may_differ_by_row(key, rng):
    model, reference = cases.rbm(rng, "categorical")
    start = reference.draw(rng, NUM_CHAINS)
    clamp = rng.random((NUM_CHAINS, 2)) < 0.5
    after = np.asarray(sweep(key, model, start, clamp=clamp))
    is_clamped = np.repeat(clamp, 3, axis=1)
    np.testing.assert_array_equal(after[is_clamped], start[is_clamped])
    assert (after[~is_clamped] != start[~is_clamped]).any()
    assert oracle.follows(after, reference.visible.states, reference.marginal())
    with pytest.raises(ebm.InputError, match=r"per site must have shape \(\.\.\., 2\)"):
        sweep(key, model, start, clamp=is_clamped)


def test_zero_temperature_takes_the_mode_and_negative_temperature_is_rejected(key):
    model, reference = cases.model_r()
    hidden_indices = reference.hidden_given_visible().argmax(1)
    mode_indices = reference.visible_given_hidden().argmax(1)[hidden_indices]
    states = reference.visible.states[[0, 2, 3]]  # the states whose conditionals have no ties
    after = sweep(key, model, states, temperature=0.0)
    np.testing.assert_array_equal(after, reference.visible.states[mode_indices[[0, 2, 3]]])
    with pytest.raises(ebm.InputError, match="temperature"):
        ebm.rbm.gibbs_sweep(key, model, states, temperature=-1)


def test_mean_rule_is_the_mean_field_reconstruction(key):
    model, _ = cases.model_r()
    rows = jnp.eye(3)
    (after, _), _ = ebm.gibbs.sweep(key, model, (rows, None), rule="mean")
    np.testing.assert_allclose(after, ebm.rbm.reconstruct(model, rows))


def test_vmapped_chains_have_independent_noise(key, rng):
    model, reference = cases.model_r()
    keys = jax.random.split(key, NUM_CHAINS)
    start = reference.draw(rng, NUM_CHAINS)
    after = jax.vmap(sweep, (0, None, 0))(keys, model, start)
    assert oracle.follows(after, reference.visible.states, reference.marginal())
