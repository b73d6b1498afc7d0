"""The `pt` and `ptt` trainers, and the detection of data that needs them."""

import jax
import numpy as np
import optax
import pytest

import ebm_jax as ebm
from ebm_jax.sampling.gibbs import BLOCK_GIBBS
from ebm_jax.training import reservoir
from tests import cases, oracle
from tests.training.helpers import run_first_step, sample_gradients

pytestmark = pytest.mark.slow

init_reservoir = jax.jit(reservoir.init, static_argnums=(1, 3))


def sample_two_clusters(rng, count, width=40):
    """Sample noisy copies of all ones and all zeros, with probabilities 0.8 and 0.2."""
    return (rng.random((count, 1)) < 0.8) ^ (rng.random((count, width)) < 0.05)


@pytest.mark.optimized
@pytest.mark.parametrize("make_trainer", [ebm.pt, ebm.ptt])
def test_training_learns_the_cluster_weights(key, rng, make_trainer):
    rows = sample_two_clusters(rng, 1000)
    run = ebm.fit(key, make_trainer(), ebm.rbm.init(key, rows, 8), rows, num_epochs=1500)
    means = np.mean(np.asarray(ebm.sample(key, run.model, 4000)), axis=1)
    assert abs((means > 0.5).mean() - (rows.mean(1) > 0.5).mean()) < 0.08
    assert (abs(means - 0.5) > 0.3).mean() > 0.98
    assert run.history[-1]["swap_rate"] > 0.2


@pytest.mark.parametrize("sparse", [False, True])
def test_ptt_tracks_log_partition_from_strong_initial_couplings(key, rng, sparse):
    model, reference = cases.machine(rng, "spin", (6, 2), sparse, strength=1.0)
    compute_log_partition = jax.jit(ebm.rbm.log_partition)
    pairs = []

    def record_log_partitions(run):
        samples = run.state.estimator_state.reservoir
        pairs.append((samples.log_partition, compute_log_partition(samples.model)))

    trainer = ebm.ptt(ebm.default_optimizer(0.02))
    rows = rng.choice([-1, 1], (3, 6))
    run = ebm.fit(key, trainer, model, rows, num_epochs=800, callbacks=[record_log_partitions])
    estimates, expected = np.transpose(pairs)
    assert expected[0] == pytest.approx(reference.log_partition(), abs=1e-4)
    assert np.ptp(expected) > 0.6
    np.testing.assert_allclose(estimates, expected, atol=0.2)
    cases.assert_trees_close(run.ladder[-1], run.model)


def test_reference_population_corrects_the_proposal_weights(key):
    model = cases.two_modes()
    samples = init_reservoir(key, BLOCK_GIBBS, model, 2000)
    proposals = samples.proposal_population
    biased = proposals.replace(log_weights=jax.nn.log_softmax(-2 * proposals.states[0].mean(1)))
    samples = samples.replace(proposal_population=biased)
    add_checkpoint = jax.jit(reservoir.add_checkpoint, static_argnums=1)
    for step_key in jax.random.split(key, 15):
        samples = add_checkpoint(step_key, BLOCK_GIBBS, samples, model)
    for population in jax.device_get((samples.proposal_population, samples.reference_population)):
        is_positive = population.states[0].mean(1) > 0
        assert np.exp(population.log_weights) @ is_positive == pytest.approx(0.8, abs=0.07)


@pytest.mark.optimized
def test_swaps_with_samples_of_another_model_preserve_the_distribution(key, rng):
    model, reference = cases.rbm(rng, sizes=(3, 2), strength=1.5)
    other = ebm.rbm.create(*model.layers, -reference.weights)
    samples = init_reservoir(key, BLOCK_GIBBS, other, 200_000)
    chains = model.state(reference.draw(rng, 10_000))
    (rows, _), swap_rate = jax.jit(reservoir.swap)(key, samples, model, chains)
    assert 0.02 < swap_rate < 0.95
    assert oracle.follows(rows, reference.visible.states, reference.marginal())


def test_mean_pt_gradient_is_the_exact_gradient(key, rng):
    model, reference = cases.rbm(rng, strength=1.5)
    rows = reference.draw(rng, 5)
    trainer = ebm.pt(optax.sgd(1.0), num_rungs=3, num_sweeps=30, num_chains=10)
    gradients = ebm.rbm.weights(sample_gradients(trainer, key, model, rows, 2000))
    exact, _ = run_first_step(ebm.exact(optax.sgd(1.0)), key, model, rows)
    expected = reference.weights - np.asarray(ebm.rbm.weights(exact.model))
    assert oracle.averages_to(gradients, expected)


def test_is_clustered_distinguishes_clustered_data(rng):
    patterns = rng.random((30, 100)) < 0.5
    many_clusters = patterns[rng.integers(30, size=1000)] ^ (rng.random((1000, 100)) < 0.1)
    low_rank = rng.normal(size=(1000, 3)) @ rng.normal(size=(3, 40)) + rng.normal(size=(1000, 40))
    real_clusters = rng.normal(size=(300, 2)) + 30 * rng.integers(2, size=(300, 1))
    digits = ebm.datasets.digits()
    two_digits = digits.train[digits.train_labels < 2]
    for rows in (sample_two_clusters(rng, 200), many_clusters, real_clusters, two_digits):
        assert ebm.is_clustered(rows)
    independent = rng.random((500, 5)) < 0.5
    for rows in (low_rank, digits.train, independent, [[0, 1]], np.ones((50, 3)), np.eye(3)):
        assert not ebm.is_clustered(rows)
