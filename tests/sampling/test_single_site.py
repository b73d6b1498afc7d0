import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import ebm_jax as ebm
from tests import oracle

VALUES = (0, 1, 2)
STATES = oracle.levels(VALUES, np.zeros(3)).states


def compute_energy(strength, x):
    """A three-body energy, which is infinite at (2, 2, 2)."""
    return jnp.where(x.sum() == 6, jnp.inf, strength * (x.sum() - x.prod() - 2) ** 2)


def compute_probabilities(temperature):
    energies = 0.5 * (STATES.sum(1) - STATES.prod(1) - 2) ** 2
    return softmax(np.where(STATES.sum(1) == 6, -np.inf, -energies / temperature))


@pytest.mark.parametrize("synchronous", [False, True])
def test_only_sequential_updates_converge_to_the_distribution(key, synchronous):
    kernel = ebm.single_site(compute_energy, VALUES, temperature=0.8, synchronous=synchronous)
    end = ebm.chains.advance(key, kernel, 0.5, jnp.zeros((20_000, 3)), 30)
    assert oracle.follows(end, STATES, compute_probabilities(0.8)) != synchronous


def test_zero_temperature_never_raises_the_energy_and_preserves_ties_and_clamps(key):
    clamp = np.array([True, False, False])
    kernel = jax.jit(ebm.single_site(compute_energy, VALUES, temperature=0, clamp=clamp))
    end, info = jax.device_get(kernel(key, 0.5, STATES))
    before = np.asarray(jax.jit(jax.vmap(compute_energy, (None, 0)))(0.5, STATES))
    assert (info["energy"] <= before).all()
    assert info["energy"].sum() < before[:-1].sum()
    assert (end[:, 0] == STATES[:, 0]).all()
    assert (np.asarray(kernel(key, 0.0, STATES)[0])[:-1] == STATES[:-1]).all()


def test_invalid_arguments_are_rejected(key):
    with pytest.raises(ebm.InputError, match="temperature"):
        ebm.single_site(compute_energy, temperature=-1)
    with pytest.raises(ebm.InputError, match="distinct"):
        ebm.single_site(compute_energy, (1, 1))
    with pytest.raises(ebm.InputError, match="one number"):
        ebm.single_site(lambda _, x: x)(key, None, STATES)


@pytest.mark.parametrize("dtype", [bool, int, "uint8"])
def test_binary_states_preserve_their_dtype(key, dtype):
    kernel = ebm.single_site(lambda _, x: (x[:-1] ^ x[1:]).sum(), (0, 1))
    start = jnp.zeros((20_000, 3), dtype)
    end = ebm.chains.advance(key, kernel, None, start, 30)
    assert end.dtype == start.dtype
    states = oracle.levels((0, 1), np.zeros(3)).states
    assert oracle.follows(end, states, softmax(-np.abs(np.diff(states)).sum(1)))


def test_dtype_that_cannot_represent_the_values_is_rejected(key):
    with pytest.raises(ebm.InputError, match="cannot hold"):
        ebm.single_site(compute_energy)(key, 1.0, jnp.zeros((2, 3), bool))


@pytest.mark.parametrize("undefined", [np.nan, -np.inf])
def test_undefined_energy_is_reported_as_nan(key, undefined):
    def compute_partial_energy(_, x):
        return jnp.where(x.all(), undefined, 0)

    kernel = ebm.single_site(compute_partial_energy, (0, 1), clamp=np.array([True, False]))
    end, info = jax.jit(kernel)(key, None, np.array([[1, 0], [0, 0]]))
    np.testing.assert_equal(np.asarray(info["energy"]), [np.nan, 0])
    assert end[0].tolist() == [1, 0]
