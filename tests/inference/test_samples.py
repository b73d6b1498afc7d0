from functools import partial

import jax
import numpy as np
import pytest
from scipy import stats

import ebm_jax as ebm
from ebm_jax.inference import annealing, samples
from tests import cases, oracle


@pytest.mark.parametrize(("visible", "hidden"), cases.PAIRS)
def test_exact_samples_follow_the_model(key, rng, visible, hidden):
    model, truth = cases.rbm(rng, visible, hidden)
    rows = ebm.sample(key, model, 60_000)
    assert oracle.follows(rows[:30_000], truth.visible.states, truth.marginal())


def test_exact_samples_follow_the_model_across_enumeration_chunks(key, rng):
    w, a, b = rng.normal(size=(3, 17))
    rows = ebm.sample(key, ebm.rbm.from_arrays(np.diag(w), a, b), 20_000)
    on_mass = np.exp(a) + np.exp(a + b + w)
    assert oracle.averages_to(rows[:10_000], on_mass / (on_mass + 1 + np.exp(b)))


@pytest.mark.parametrize("visible", ["bernoulli", pytest.param("mixed", marks=pytest.mark.slow)])
def test_annealed_samples_follow_the_model(key, rng, visible):
    model, truth = cases.rbm(rng, visible)
    rows = ebm.sample(key, model, 4000, method="annealing")
    assert oracle.follows(rows, truth.visible.states, truth.marginal())


def test_separated_modes_get_correct_weights_where_gibbs_sampling_fails(key):
    def has_correct_weights(**options):
        upper_mode_count = int(
            (ebm.sample(key, cases.two_modes(), 2000, **options).mean(1) > 0).sum()
        )
        return stats.binomtest(upper_mode_count, 2000, 0.8).pvalue > oracle.P_VALUE

    assert has_correct_weights()
    assert has_correct_weights(method="annealing")
    assert not has_correct_weights(num_sweeps=1000)


def test_too_few_temperatures_raise_an_error_naming_the_failed_check(key, rng):
    model = ebm.rbm.from_arrays(rng.normal(0, 2, (40, 40)), np.zeros(40), np.zeros(40))
    with pytest.raises(ebm.SamplingError, match="effective sample size check"):
        ebm.sample(key, model, 10, max_temperatures=5)


def test_base_rates_that_miss_the_main_mode_are_detected(key):
    model = cases.two_modes(32, 0.3, 0.9999)
    minor_mode_rows = -np.ones((100, 32))
    with pytest.raises(ebm.SamplingError, match="check"):
        ebm.sample(key, model, 100, data=minor_mode_rows, max_temperatures=500)
    assert (ebm.sample(key, model, 100, data=minor_mode_rows).mean(1) > 0).mean() > 0.9


def test_missed_mode_and_equilibrium_checks_can_fail(rng):
    equal_weights = annealing.AnnealingResult((), np.zeros(1000), np.zeros(1))
    drift = rng.normal(size=1000)
    check = partial(samples._find_failed_check, equal_weights, indices=np.arange(1000))
    assert check(None, drift=drift) is None
    assert check(equal_weights._replace(log_weights=np.ones(1000)), drift=drift).startswith(
        "missed mode"
    )
    assert check(None, drift=drift - 1).startswith("equilibrium")


def test_gibbs_blocks_are_independent_chains(key):
    model, truth = cases.model_r()
    rows = ebm.sample(key, model, 20_001, num_sweeps=30)
    assert len(rows) == 20_001
    assert oracle.follows(rows, truth.visible.states, truth.marginal())


def test_samples_are_a_function_of_the_key(key):
    first, repeated, other = (
        ebm.sample(k, cases.model_r()[0], 50) for k in (key, key, jax.random.fold_in(key, 1))
    )
    assert (first == repeated).all()
    assert (first != other).any()


def test_nan_model_is_rejected(key):
    with pytest.raises(ebm.InputError, match="NaN"):
        ebm.sample(key, ebm.rbm.from_arrays([[np.nan]], [0], [0]), num_sweeps=3)


@pytest.mark.slow
def test_annealing_finds_a_minor_mode_that_base_rates_never_reach(key, rng):
    model = ebm.rbm.from_arrays(np.full((60, 1), 6.0), np.full(60, -3.0), [np.log(4) - 180])
    data = ebm.sample(key, model, 500)
    upper_mode_count = int(
        (ebm.sample(key, model, 500, method="annealing", data=data).mean(1) > 0.5).sum()
    )
    assert stats.binomtest(upper_mode_count, 500, 0.8).pvalue > oracle.P_VALUE
