import jax
import numpy as np
import pytest

import ebm_jax as ebm
from tests import cases


@pytest.mark.parametrize(("visible", "hidden"), cases.PAIRS)
def test_log_partition_matches_enumeration(rng, visible, hidden):
    model, reference = cases.rbm(rng, visible, hidden)
    assert jax.jit(ebm.rbm.log_partition)(model) == pytest.approx(
        reference.log_partition(), abs=1e-5
    )


def test_log_partition_and_gradient_over_many_chunks(rng):
    """Each hidden unit is coupled to one visible unit, so Z is a product over pairs."""
    w, a, b = rng.normal(size=(3, 18))
    model = ebm.rbm.from_arrays(np.diag(w), a, b)
    pairs = 1 + np.exp(a) + np.exp(b) + np.exp(a + b + w)
    value, gradient = jax.jit(jax.value_and_grad(ebm.rbm.log_partition))(model)
    assert value == pytest.approx(np.log(pairs).sum(), abs=1e-4)
    np.testing.assert_allclose(np.diag(ebm.rbm.weights(gradient)), np.exp(a + b + w) / pairs, 1e-3)


def test_25_units_fit_in_bounded_memory_and_26_are_rejected():
    def make_zero_rbm(num_hidden):
        return ebm.rbm.from_arrays(np.zeros((784, num_hidden)), np.zeros(784), np.zeros(num_hidden))

    program = jax.jit(jax.value_and_grad(ebm.rbm.log_partition)).lower(make_zero_rbm(25)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 50e6
    with pytest.raises(ebm.InputError, match="25 binary units"):
        ebm.rbm.log_partition(make_zero_rbm(26))
