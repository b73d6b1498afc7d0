import jax
import numpy as np
import optax
import pytest
from scipy.special import softmax

import ebm_jax as ebm
from tests import cases
from tests.training.helpers import run_first_step

zero_sum = jax.jit(ebm.zero_sum)


@pytest.mark.parametrize(
    "pair", [("categorical", "bernoulli"), ("categorical", "categorical"), ("groups", "mixed")]
)
def test_zero_sum_preserves_the_distribution_of_an_rbm(rng, pair):
    model, reference = cases.rbm(rng, *pair)
    gauged = zero_sum(model)
    probabilities = softmax(
        -np.asarray(jax.jit(ebm.rbm.free_energy)(gauged, reference.visible.states))
    )
    np.testing.assert_allclose(probabilities, reference.marginal(), atol=1e-6)
    site = slice(1, 4) if pair[0] == "groups" else slice(3)
    np.testing.assert_allclose(np.asarray(ebm.rbm.weights(gauged))[site].sum(0), 0, atol=1e-6)
    _, categorical = gauged.visible.parts()[pair[0] == "groups"]
    assert np.asarray(categorical.bias)[:3].sum() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "case",
    [
        ("categorical", (2, 1), False),
        ("categorical", (4, 0), True),
        ("spin", (3, 2), True),
        ("groups", (1, 0), False),
    ],
)
def test_zero_sum_preserves_the_distribution_of_a_boltzmann_machine(rng, case):
    model, reference = cases.machine(rng, *case)
    gauged = zero_sum(model)
    energies = np.asarray(
        jax.jit(ebm.network.free_energy)(gauged, cases.by_layer(model, reference.states))
    )
    np.testing.assert_allclose(softmax(-energies), reference.probabilities(), atol=1e-6)
    for coupling in gauged.couplings if case[0] == "categorical" else ():
        np.testing.assert_allclose(np.asarray(coupling.matrix).reshape(-1, 3).sum(1), 0, atol=1e-6)


def test_trainer_with_zero_sum_stays_in_the_gauge(key, rng):
    model, reference = cases.rbm(rng, "categorical")
    trainer = ebm.pcd(optax.adam(0.1), zero_sum=True)
    trained = run_first_step(trainer, key, model, reference.draw(rng, 20))[0].model
    cases.assert_trees_close(trained, zero_sum(trained))
