import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ebm_jax as ebm
from ebm_jax.units import Bernoulli, Gaussian, Groups, Spin
from tests import cases, oracle

rbm = ebm.rbm


@pytest.mark.parametrize(("visible", "hidden"), cases.PAIRS)
def test_energies_and_conditional_means_match_enumeration(rng, visible, hidden):
    model, truth = cases.rbm(rng, visible, hidden)
    v, h = truth.visible.states, truth.hidden.states

    @jax.jit
    def evaluate(model):
        energies = rbm.energy(model, v[:, None], h), rbm.free_energy(model, v)
        return *energies, rbm.hidden_mean(model, v), rbm.visible_mean(model, h)

    means = truth.hidden_given_visible() @ h, truth.visible_given_hidden() @ v
    cases.assert_trees_close(
        evaluate(model), (truth.energies(), truth.free_energies(), *means), 1e-4
    )


def test_samples_follow_the_conditionals(key):
    model, truth = cases.model_r()
    v, h = truth.visible.states, truth.hidden.states
    hidden = jax.jit(rbm.sample_hidden)(key, model, np.tile(v[5], (50_000, 1)))
    assert oracle.follows(hidden, h, truth.hidden_given_visible()[5])
    visible = jax.jit(rbm.sample_visible)(key, model, np.tile(h[1], (50_000, 1)))
    assert oracle.follows(visible, v, truth.visible_given_hidden()[1])


def test_reference_model_has_known_probabilities():
    model, truth = cases.model_r()
    expected = [0.043467, 0.056587, 0.203431, 0.266495, 0.051056, 0.042999, 0.178961, 0.157005]
    log_p = -rbm.free_energy(model, truth.visible.states) - cases.R_LOG_PARTITION
    np.testing.assert_allclose(np.exp(log_p), expected, atol=2e-6)
    np.testing.assert_allclose(truth.marginal(), expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["free_energy", "hidden_mean", "reconstruct", "pseudo_likelihood"])
def test_functions_support_jit_vmap_and_grad(rng, name):
    model, truth = cases.rbm(rng, "groups", "mixed")
    function = getattr(rbm, name)
    rows = jnp.asarray(truth.visible.states)
    mapped = jax.jit(jax.vmap(function, (None, 0)))(model, rows)
    cases.assert_trees_close(mapped, function(model, rows))
    gradient = jax.jit(jax.grad(lambda model: function(model, rows[:3]).sum()))(model)
    chex.assert_tree_all_finite(gradient)
    assert rbm.weights(gradient).any()


def test_new_weights_and_temperatures_do_not_retrace(key, rng):
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def sweep(model, temperature):
        return rbm.gibbs_sweep(key, model, jnp.zeros((50, 2)), temperature=temperature)

    first, second = (sweep(cases.rbm(rng, "gaussian")[0], t) for t in (0.5, 2.0))
    assert (first != second).all()


def test_large_bias_does_not_overflow():
    model = rbm.from_arrays([[0]], [0], [100])
    value, gradient = jax.value_and_grad(rbm.free_energy)(model, jnp.zeros(1))
    assert value == -100
    chex.assert_tree_all_finite(gradient)


@pytest.mark.parametrize(
    ("rows", "kind"),
    [([[0, 1]], Bernoulli), ([[0.2, 1]], Bernoulli), ([[-1, 1]], Spin), ([[-1, 0.5]], Gaussian)],
)
def test_visible_unit_type_is_inferred_from_the_data(key, rows, kind):
    assert type(rbm.init(key, rows, 2).visible) is kind


def test_initial_biases_fit_the_weighted_data(key):
    model = rbm.init(key, [[0], [1]] * 5000, 2, weights=[1, 3] * 5000)
    assert model.visible.mean(jnp.zeros(1)) == pytest.approx(0.75, abs=1e-3)


def test_init_supports_vmap_over_keys(key, bits):
    models = jax.vmap(lambda key: rbm.init(key, bits, 3))(jax.random.split(key, 2))
    assert (rbm.weights(models)[0] != rbm.weights(models)[1]).all()


def test_invalid_shapes_and_settings_are_rejected(key, bits):
    with pytest.raises(ebm.InputError, match=r"3 columns|\(\.\.\., 3\)"):
        rbm.free_energy(cases.model_r()[0], jnp.zeros((5, 1)))
    with pytest.raises(ebm.InputError, match="hidden units"):
        rbm.init(key, bits, 0)
    with pytest.raises(ebm.InputError, match="'spin'"):
        rbm.init(key, bits, 2, visible="binary")


@pytest.mark.parametrize(
    "visible",
    ["gaussian", Groups.create(Bernoulli.create(1), Groups.create(*[Gaussian.create(1)] * 2))],
    ids=["gaussian", "nested groups"],
)
def test_unresolvable_gaussian_column_is_reported_by_index(key, visible):
    with pytest.raises(ebm.InputError, match=r"column 2 has mean 1e\+09.*subtract its mean"):
        rbm.init(key, [[0, 0, 1e9], [1, 1, 1e9 + 1]], 2, visible=visible)
