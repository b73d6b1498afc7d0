"""Property tests against enumeration, over random shapes, unit types, masks and weight scales."""

from functools import partial

import hypothesis
import jax
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

import ebm_jax as ebm
from tests import cases, oracle

NUM_CHAINS = 20_000
SEEDS = st.integers(0, 2**31 - 1)
# Each structure needs a compilation, so few are drawn, each with several sets of values.
RBMS = st.tuples(
    st.sampled_from(cases.KINDS),
    st.sampled_from(cases.FINITE),
    st.sampled_from([(1, 1), (1, 3), (2, 2), (2, 1)]),
)
MACHINES = st.tuples(
    st.sampled_from(["bernoulli", "spin", "categorical", "ternary"]),
    st.sampled_from([(1, 0), (1, 1), (3, 0), (2, 2)]),
    st.booleans(),
).filter(lambda x: not (x[2] and sum(x[1]) < 3) and (x[0] != "ternary" or not x[1][1]))
STRUCTURE_COUNTS = [2, pytest.param(8, marks=pytest.mark.slow)]


@pytest.fixture
def check_property(seed):
    """Return a function that checks a property four times for each of `count` structures."""

    def check(assert_property, structures, count):
        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=count,
            deadline=None,
            database=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(structures, st.data())
        def run_example(structure, data):
            for _ in range(4):
                assert_property(
                    structure, data.draw, np.random.default_rng([seed, data.draw(SEEDS)])
                )

        run_example()

    return check


def make_mask_strategy(count):
    return st.lists(st.booleans(), min_size=count, max_size=count).map(np.array)


def make_key(rng):
    return jax.random.key(rng.integers(2**31))


def match_rows(states, row, columns):
    return (np.isclose(states, row) | ~columns).all(1)


@jax.jit
def compute_rbm_quantities(model, rows):
    free_energies, pull_back = jax.vjp(lambda x: ebm.rbm.free_energy(x, rows), model)
    gradient = ebm.rbm.weights(pull_back(np.ones(len(rows), free_energies.dtype))[0])
    return free_energies, ebm.rbm.log_partition(model), ebm.rbm.hidden_mean(model, rows), gradient


@pytest.mark.parametrize("count", STRUCTURE_COUNTS)
def test_rbm_quantities_match_enumeration_at_any_scale_and_precision(check_property, count):
    def assert_property(structure, draw, rng):
        rbm, is_double = structure
        is_finite = rbm[0] in cases.FINITE  # the oracle's grid ends at 12 standard deviations
        strength = draw(st.sampled_from([0.7, 0, 1e-4, *[30, 1e4] * is_finite]))
        with jax.enable_x64(is_double):
            model, reference = cases.rbm(rng, *rbm, strength)
            indices = rng.integers(len(reference.visible.states), size=5)
            actual = compute_rbm_quantities(model, reference.visible.states[indices])
        hidden = reference.hidden_given_visible()[indices] @ reference.hidden.states
        gradient = -reference.visible.coupled[indices].T @ hidden
        expected = reference.free_energies()[indices], reference.log_partition(), hidden, gradient
        tolerance = (1e-9 if is_double else 2e-5) * (1 + strength)
        for value, expected_value in zip(actual, expected, strict=True):
            assert value.dtype == (np.float64 if is_double else np.float32)
            np.testing.assert_allclose(value, expected_value, tolerance / (1 + strength), tolerance)

    check_property(assert_property, st.tuples(RBMS, st.booleans()), count)


sweep_rbm = jax.jit(ebm.rbm.gibbs_sweep)


@pytest.mark.parametrize("count", STRUCTURE_COUNTS)
def test_clamped_rbm_sweep_matches_enumerated_transitions(check_property, count):
    def assert_property(structure, draw, rng):
        model, reference = cases.rbm(rng, *structure, draw(st.sampled_from([0.7, 0, 30])))
        temperature = draw(st.sampled_from([1.0, 0.5, 3.0]))
        states = reference.visible.states
        clamp = draw(make_mask_strategy(model.visible.num_sites))
        start = rng.integers(len(states))
        is_allowed = match_rows(states, states[start], np.repeat(clamp, model.visible.site_widths))
        log_joint = -reference.energies() / temperature
        visible_given_hidden = softmax(np.where(is_allowed[:, None], log_joint, -np.inf), axis=0)
        rows = np.tile(states[start], (NUM_CHAINS, 1))
        after = sweep_rbm(make_key(rng), model, rows, temperature=temperature, clamp=clamp)
        assert oracle.has_shares(after, states, visible_given_hidden @ softmax(log_joint[start]))

    check_property(assert_property, RBMS.filter(lambda x: x[0] in cases.FINITE), count)


@jax.jit
def sweep_machine(key, model, state, clamp):
    return ebm.network.free_energy(model, state), ebm.gibbs.sweep(key, model, state, clamp=clamp)[0]


@pytest.mark.parametrize("count", [pytest.param(8, marks=pytest.mark.slow)])
def test_clamped_machine_sweep_preserves_the_conditional(check_property, count):
    def assert_property(structure, draw, rng):
        strength = draw(st.sampled_from([0.7, 0, 30]))
        model, reference = cases.machine(rng, *structure, strength)
        clamp = tuple(draw(make_mask_strategy(units.num_sites)) for units in model.layers)
        is_clamped = np.hstack([*map(np.repeat, clamp, (x.site_widths for x in model.layers))])
        is_allowed = match_rows(reference.states, rng.choice(reference.states), is_clamped)
        probabilities = softmax(np.where(is_allowed, -reference.energies(), -np.inf))
        indices = rng.choice(len(probabilities), NUM_CHAINS, p=probabilities)
        start = cases.by_layer(model, reference.states[indices])
        energies, after = sweep_machine(make_key(rng), model, start, clamp)
        np.testing.assert_allclose(
            energies, reference.energies()[indices], atol=2e-5 * (1 + strength)
        )
        assert oracle.has_shares(np.hstack(after), reference.states, probabilities)
        if not (strength or is_clamped.all()):
            assert (np.hstack(after) != reference.states[indices]).any()

    check_property(assert_property, MACHINES, count)


@pytest.mark.parametrize("count", [pytest.param(6, marks=pytest.mark.slow)])
def test_missing_sites_are_marginalized(check_property, count):
    def assert_property(structure, draw, rng):
        strength = draw(st.sampled_from([0.7, 30, 1e4]))
        model, reference = cases.rbm(rng, *structure, strength)
        states = reference.visible.states
        units = model.visible
        is_observed = np.repeat(draw(make_mask_strategy(units.num_sites)), units.site_widths)
        row = np.where(is_observed, rng.choice(states), np.nan)
        log_likelihoods = np.where(
            match_rows(states, row, is_observed), reference.log_likelihoods(), -np.inf
        )
        assert_close = partial(np.testing.assert_allclose, atol=2e-5 * (1 + strength))
        assert_close(
            ebm.log_likelihood(make_key(rng), model, [row]).per_row, [logsumexp(log_likelihoods)]
        )
        assert_close(ebm.complete(make_key(rng), model, [row]), [softmax(log_likelihoods) @ states])

    check_property(assert_property, RBMS.filter(lambda x: x[0] in cases.FINITE), count)
