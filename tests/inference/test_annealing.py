import jax.numpy as jnp
import numpy as np
import pytest

import ebm_jax as ebm
from ebm_jax.inference import annealing
from ebm_jax.sampling.kernels import DEFAULT_KERNEL
from ebm_jax.sampling.paths import path_to
from tests import cases, oracle


def test_ais_is_unbiased_with_three_temperatures(key):
    """A long schedule would hide an off-by-one error."""
    value, error = ebm.ais(key, cases.model_r()[0], num_temperatures=3, num_chains=400_000)
    assert error < 0.002
    assert abs(value - cases.R_LOG_PARTITION) < 4 * error


@pytest.mark.parametrize(("visible", "hidden"), [*cases.PAIRS, ("gaussian", "gaussian")])
def test_ais_estimates_log_z_for_every_unit_type(key, rng, visible, hidden):
    model, truth = cases.rbm(rng, visible, hidden, strength=0.35)
    value, error = ebm.ais(key, model, truth.draw(rng, 100), num_temperatures=51, num_chains=6000)
    assert error < 0.01
    assert abs(value - truth.log_partition()) < oracle.STANDARD_ERRORS * error


def test_reverse_run_estimates_the_annealed_probability_of_its_start(key):
    """The RAISE identity, with the final distribution computed from transition matrices."""
    model, truth = cases.model_r()
    betas = np.array([0, 0.4, 1])
    annealed = np.full(8, 1 / 8)
    for beta in betas[1:]:
        layers = (layer._replace(energies=beta * layer.energies) for layer in truth[:2])
        step = oracle.Rbm(*layers, beta * truth.weights)
        annealed = annealed @ step.hidden_given_visible() @ step.visible_given_hidden()
    state = model.state(jnp.repeat(truth.visible.states, 50_000, axis=0))
    result = annealing.run_reverse(key, DEFAULT_KERNEL, path_to(model), betas, state)
    estimates = np.exp(result.log_weights.reshape(8, -1).T - truth.free_energies())
    assert oracle.averages_to(estimates, annealed)
    assert not oracle.averages_to(estimates, truth.marginal())


def test_schedule_is_dense_where_the_pilot_weights_varied(key):
    pilot = annealing.AnnealingResult((), np.zeros(2), np.array([0, 0, 0, 1.0]))
    search = annealing.ScheduleSearch(None, None, None, (np.linspace(0, 1, 201), pilot))
    _, (_, betas) = search.iter_rounds(key, 1000)
    assert len(betas) == 1000
    assert (betas[0], betas[-1]) == (0, 1)
    assert (np.diff(betas) > 0).all()
    assert (betas > 0.75).mean() > 0.8


@pytest.mark.parametrize(
    ("reference_log_zs", "expected"), [((3, 0), None), ((9, 1), 9), ((0, 1), 1)]
)
def test_earlier_reference_runs_count_only_beyond_a_wide_margin(key, reference_log_zs, expected):
    def make_result(log_z):
        return annealing.AnnealingResult((np.eye(3),), np.full(3, float(log_z)), np.zeros(1))

    references = list(map(make_result, reference_log_zs))
    search = annealing.ScheduleSearch(DEFAULT_KERNEL, cases.model_r()[0], None, None, references)
    higher = search.update(key, np.linspace(0, 1, 2), make_result(0))
    if expected is None:
        assert higher is None
        assert search.path is None
    else:
        assert higher.log_partition.value == pytest.approx(expected)
        assert search.path is not None
