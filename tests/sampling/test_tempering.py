import jax
import numpy as np
import pytest
from scipy import stats

import ebm_jax as ebm
from tests import cases, oracle

init_replicas = jax.jit(ebm.tempering.init, static_argnums=(2, 3))


@jax.jit
def scale_couplings(model, factor):
    return ebm.paths.blend(ebm.paths.zero_couplings(model), model, factor)


def make_ladder():
    """Return checkpoints whose mode weights differ from those of `cases.two_modes()`."""
    return [cases.two_modes(coupling=x, share=0.4) for x in (0.05, 0.2, 0.5)]


@pytest.mark.parametrize(
    "case",
    [
        ("bernoulli", (3, 2), False),
        pytest.param(("categorical", (3, 0), True), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_every_replica_follows_its_tempered_distribution(key, rng, case):
    model, reference = cases.machine(rng, *case, strength=1.5)
    path = ebm.paths.path_to(model)

    @jax.jit
    def run_replicas(key):
        start = ebm.tempering.init(key, path, 3, 10_000)
        return ebm.chains.advance(key, ebm.tempering.sweep, path, start, 60)

    end = jax.device_get(run_replicas(key))
    for index, temperature in enumerate([np.inf, 2, 1]):
        states = np.hstack([layer[index] for layer in end.states])
        assert oracle.follows(states, reference.states, reference.probabilities(temperature))
    assert (end.crossings >= 3).mean() > 0.5


def test_swap_rates_match_enumeration(key, rng):
    model, reference = cases.machine(rng, "spin", (4, 0))
    path = ebm.paths.path_to(model)
    energies = reference.energies()
    start = init_replicas(key, path, 2, 100)
    observer = ebm.chains.record(lambda state, info: info["swap_rates"][0])
    _, rates = ebm.chains.run_chain(
        key,
        ebm.tempering.sweep,
        path,
        start,
        num_samples=100,
        burn_in=50,
        thinning=20,
        observer=observer,
    )
    # Rows index the state at β = 0, and columns the state at β = 1.
    acceptance = np.minimum(np.exp(energies - energies[:, None]), 1)
    assert oracle.averages_to(rates, acceptance.mean(0) @ reference.probabilities())


def test_trajectory_interpolates_the_checkpoints_up_to_the_nearest_one(rng):
    model, _ = cases.rbm(rng, "mixed")
    checkpoints = [scale_couplings(model, factor) for factor in (0.1, 0.8, 1.5)]
    path = ebm.paths.trajectory_to(model, checkpoints)
    get_model = jax.jit(path.get_model)
    for beta, factor in {0.0: 0.0, 1 / 3: 0.1, 0.5: 0.45, 1.0: 1.0}.items():
        cases.assert_trees_close(get_model(beta), scale_couplings(model, factor))
    with pytest.raises(ebm.InputError, match="same unit types and shapes"):
        ebm.paths.trajectory_to(model, [cases.rbm(rng)[0]])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["pt", "ptt", "annealing"])
def test_samples_have_the_weights_of_separated_modes(key, method):
    messages = []
    samples = ebm.sample(
        key, cases.two_modes(), 2000, method=method, ladder=make_ladder(), on_done=messages.append
    )
    count = int((samples.mean(1) > 0).sum())
    assert stats.binomtest(count, 2000, 0.8).pvalue > oracle.P_VALUE
    assert ("ladder" in messages[0]) == (method != "pt")


@pytest.mark.slow
def test_log_likelihood_along_a_ladder_matches_the_exact_value(key):
    model = cases.two_modes()
    rows = np.repeat([[1] * 8, [-1] * 8], [80, 20], 0)
    score = ebm.log_likelihood(key, model, rows, method="annealing", ladder=make_ladder())
    assert score.converged
    gap = score.log_likelihood - ebm.log_likelihood(key, model, rows).log_likelihood
    assert abs(gap) < oracle.STANDARD_ERRORS * score.standard_error


@pytest.mark.slow
def test_temperatures_adapt_to_equal_swap_rates_and_too_few_sweeps_raise(key):
    model = cases.two_modes(24, 0.3)
    result = ebm.parallel_tempering(key, model)
    path = ebm.paths.path_to(model)
    observer = ebm.chains.average(lambda _, info: info["swap_rates"])
    start = init_replicas(key, path, len(result.betas), 16)
    _, untuned_rates = ebm.chains.run_chain(
        key, ebm.tempering.sweep, path, start, num_samples=200, observer=observer
    )
    assert np.ptp(result.swap_rates) < np.ptp(untuned_rates) / 2
    assert result.swap_rates.min() > 0.3 > untuned_rates.min()
    assert np.diff(result.betas).max() > 5 * np.diff(result.betas).min()
    assert result.round_trips >= 0.9
    assert result.log_partition == pytest.approx(24 * 24 * 0.3 + np.log(2.5), abs=0.5)
    with pytest.raises(ebm.SamplingError, match="mixing check"):
        ebm.parallel_tempering(key, model, max_sweeps=100)


@pytest.mark.slow
def test_ladder_that_reaches_only_one_mode_raises(key):
    model = cases.two_modes(24, 0.3)
    biased = model.replace(layers=(model.visible.shifted(np.full(24, 3.0)), model.layers[1]))
    with pytest.raises(ebm.SamplingError, match="missed mode"):
        ebm.parallel_tempering(key, model, ladder=[scale_couplings(biased, 0.5), biased])
