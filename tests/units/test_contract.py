"""The contract that every unit type satisfies, including a user-defined one."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from ebm_jax.data import compute_moments
from ebm_jax.units import Bernoulli, Categorical, Spin
from tests import cases, oracle


@partial(jax.jit, static_argnums=1)
def call(units, method, *arguments):
    """Compile a method as one program, which is faster than compiling each of its operations."""
    return getattr(units, method)(*arguments)


@pytest.fixture(params=cases.KINDS)
def case(request, rng):
    units, table = cases.layer(request.param, rng)
    field = rng.uniform(-1, 1, units.width)
    return units, table, field.astype(np.float32), table.coupled @ field - table.energies


def test_energy_and_log_partition_match_enumeration(case):
    units, table, field, logits = case
    np.testing.assert_allclose(
        call(units, "energy", table.states).sum(-1), table.energies, 1e-5, 1e-5
    )
    expected = logsumexp(logits) + table.log_cell
    assert call(units, "log_partition", field).sum() == pytest.approx(expected, abs=1e-5)
    assert call(units, "log_partition", field).shape == (units.num_sites,)


def test_mean_and_variance_match_enumeration(case):
    units, table, field, logits = case
    mean = softmax(logits) @ table.states
    np.testing.assert_allclose(call(units, "mean", field), mean, atol=1e-5)
    variance = softmax(logits) @ (table.states - mean) ** 2
    np.testing.assert_allclose(call(units, "variance", field), variance, rtol=1e-4)


def test_samples_follow_the_conditional(case, key):
    units, table, field, logits = case
    samples = call(units, "sample", key, np.tile(field, (100_000, 1)))
    assert oracle.follows(samples, table.states, softmax(logits))
    assert not oracle.follows(samples, table.states, softmax(logits / 2))
    assert call(units, "in_support", samples).all()


def test_mode_maximizes_the_probability(case):
    units, _, field, logits = case
    mode = call(units, "mode", field)
    assert call(units, "in_support", mode).all()
    logit = (units.standardize(mode) * field).sum() - call(units, "energy", mode).sum()
    assert logit >= logits.max() - 1e-5


def test_shifted_equals_adding_a_field(case):
    units, _, field, _ = case
    shifted = call(units.shifted(field), "log_partition", field)
    np.testing.assert_allclose(shifted, call(units, "log_partition", 2 * field), atol=1e-5)


def test_matched_units_have_the_moments(case):
    units, table, _, logits = case
    moments = compute_moments(table.states, softmax(logits))._replace(num_rows=1e9)
    matched = units.matched_to(moments)
    zero = np.zeros(units.width, np.float32)
    np.testing.assert_allclose(call(matched, "mean", zero), moments.mean, atol=1e-4)
    np.testing.assert_allclose(call(matched, "variance", zero), moments.variance, rtol=1e-3)


def test_constant_columns_give_finite_parameters(case):
    units, table, *_ = case
    moments = compute_moments(table.states[[0] * 5])
    matched = units.standardized_to(moments).matched_to(moments)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(matched))
    assert np.isfinite(call(matched, "energy", table.states)).all()


def test_nan_is_outside_the_support(case):
    units = case[0]
    assert not call(units, "in_support", units.binarize(jnp.full(units.width, jnp.nan), 0.5)).any()


@pytest.mark.parametrize(
    ("units", "x"),
    [
        (Bernoulli.create(2), [0, 1]),
        (Spin.create(2), [-1, 1]),
        (Categorical.create(2, 3), [0, 1, 0, 0, 0, 1]),
    ],
)
def test_tie_keeps_the_current_value(units, x):
    np.testing.assert_array_equal(call(units, "mode", jnp.zeros(units.width), jnp.array(x)), x)


def test_types_with_equal_fields_have_different_tree_structures():
    assert jax.tree.structure(Bernoulli.create(2)) != jax.tree.structure(Spin.create(2))
