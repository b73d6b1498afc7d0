import jax
import numpy as np
import pytest

import ebm_jax as ebm
from tests import cases


@pytest.mark.parametrize(("visible", "hidden"), [p for p in cases.PAIRS if p[0] in cases.FINITE])
def test_pseudo_likelihood_is_the_sum_of_enumerated_log_conditionals(rng, visible, hidden):
    model, reference = cases.rbm(rng, visible, hidden)
    states = reference.visible.states
    marginal = reference.marginal()
    expected = 0
    for site in np.split(np.arange(states.shape[1]), np.cumsum(model.visible.site_widths)[:-1]):
        rest = np.delete(states, site, axis=1)
        expected += np.log(marginal / ((rest[:, None] == rest).all(-1) @ marginal))
    np.testing.assert_allclose(ebm.pseudo_likelihood(model, states), expected, atol=1e-4)


def test_pseudo_likelihood_is_in_nats_per_example():
    compute = jax.jit(ebm.rbm.pseudo_likelihood)
    zero = ebm.rbm.from_arrays(np.zeros((10, 2)), np.zeros(10), np.zeros(2))
    assert compute(zero, np.ones(10)) == pytest.approx(-6.931472, abs=1e-5)
    value = compute(cases.model_r()[0], np.array([1, 0, 1]))
    assert value == pytest.approx(-3.159705, abs=1e-5)


def test_real_valued_units_are_rejected(rng):
    with pytest.raises(ebm.InputError, match="finitely many"):
        ebm.pseudo_likelihood(cases.rbm(rng, "gaussian")[0], np.zeros((1, 2)))
