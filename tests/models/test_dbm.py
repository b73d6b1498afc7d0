from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from scipy.special import entr

import ebm_jax as ebm
from ebm_jax.units import Bernoulli, Gaussian
from tests import cases, oracle

V = oracle.bits_table(3)
slow = partial(pytest.param, marks=pytest.mark.slow)
parametrize_sizes = pytest.mark.parametrize(
    "sizes", [(3, 2, 3, 2), slow((3, 2, 2)), slow((3, 2, 2, 2, 2))], ids=str
)
log_score = jax.jit(ebm.dbm.log_score, static_argnums=2)


def build_dbm(rng, sizes, scale=1.0):
    weights = [rng.normal(0, scale, shape) for shape in pairwise(sizes)]
    biases = [rng.normal(0, 0.5, size) for size in sizes]
    model = ebm.dbm.create([Bernoulli(jnp.asarray(bias, float)) for bias in biases], weights)
    return model, oracle.stack_joint(weights, biases)


def compute_marginal(joint):
    return joint.reshape(8, -1).sum(1) / joint.sum()


@pytest.mark.parametrize("num_sweeps", [1, 20])
def test_mean_field_matches_known_fixed_point(num_sweeps):
    model = ebm.dbm.create([Bernoulli.create(1)] * 3, [[[1]], [[2]]])
    means = np.ravel(ebm.dbm.infer(model, jnp.ones(1), num_sweeps)[1:])
    np.testing.assert_allclose(means, [0.939048, 0.867392], atol=1e-5 if num_sweeps > 1 else 0.01)


@parametrize_sizes
def test_mean_field_bound_is_monotonic(rng, sizes):
    model, joint = build_dbm(rng, sizes, scale=2.0)
    bounds = []
    for state in jax.jit(lambda x: [ebm.dbm.infer(x, V, n) for n in range(1, 6)])(model):
        entropy = sum((entr(mean) + entr(1 - mean)).sum(1) for mean in map(np.asarray, state[1:]))
        bounds.append(entropy - jax.jit(ebm.network.free_energy)(model, state))
    assert (np.diff(bounds, axis=0) > -1e-5).all()
    score = log_score(model, V, 5)
    assert (bounds[-1] - 1e-5 <= score).all()
    assert (score <= np.log(joint.reshape(8, -1).sum(1)) + 1e-5).all()


@parametrize_sizes
@pytest.mark.parametrize("method", ["exact", "annealing"])
def test_log_partition_matches_enumeration_and_bound_holds(key, rng, sizes, method):
    model, joint = build_dbm(rng, sizes, scale=0.5)
    score = ebm.log_likelihood(key, model, V, method=method)
    error = oracle.STANDARD_ERRORS * score.standard_error + 1e-5
    assert (score.is_bound, score.converged) == (True, True)
    assert score.log_partition == pytest.approx(np.log(joint.sum()), abs=error)
    assert (score.per_row < np.log(compute_marginal(joint)) + error).all()
    cases.assert_trees_close(score.per_row + score.log_partition, log_score(model, V, 50))


@parametrize_sizes
@pytest.mark.parametrize("options", [{}, slow({"method": "annealing"}), {"num_sweeps": 50}])
def test_samples_follow_the_model(key, rng, sizes, options):
    model, joint = build_dbm(rng, sizes)
    assert oracle.follows(ebm.sample(key, model, 4000, **options), V, compute_marginal(joint))


def test_fill_in_returns_the_conditional_mean(key, rng):
    model, joint = build_dbm(rng, (3, 2, 2))
    rows = np.tile([1, np.nan, 1], (2000, 1))
    p = compute_marginal(joint)
    filled = ebm.dbm.fill_in(key, model, rows, np.array([True, False, True]), num_sweeps=50)
    assert oracle.averages_to(filled, np.array([1, p[7] / (p[5] + p[7]), 1]))


def test_pcd_averages_to_the_gradient_of_the_bound(key, rng):
    model, _ = build_dbm(rng, (3, 2, 3, 2), scale=0.7)
    trainer = ebm.pcd(
        optax.sgd(1.0), num_sweeps=25, num_chains=4, clamped_sweeps=40, centered=False
    )

    def compute_negative_bound(model):
        return ebm.rbm.log_partition(model) - ebm.dbm.log_score(model, V[:3], 40).mean()

    def estimate_gradient(key):
        state, _ = trainer.step(trainer.init(key, model, V[:3]), V[:3])
        return ravel_pytree(optax.tree.sub(model, state.model))[0]

    gradients = jax.jit(jax.vmap(estimate_gradient))(jax.random.split(key, 10_000))
    expected, _ = ravel_pytree(jax.jit(jax.grad(compute_negative_bound))(model))
    assert oracle.averages_to(gradients, np.asarray(expected))


@pytest.mark.slow
def test_centered_training_needs_no_pretraining(key, bits):
    model = ebm.dbm.init(key, bits, [6, 4])
    run = ebm.fit(key, ebm.pcd(), model, bits, num_epochs=1500)
    baseline = ebm.independent_log_likelihood(model, bits)
    assert ebm.log_likelihood(key, run.model, bits).log_likelihood > baseline + 2


def test_unrolled_dbm_starts_at_its_mean_field(key, rng):
    model, _ = build_dbm(rng, (3, 2, 2), scale=0.5)
    unrolled = ebm.feedforward.unroll(model, labels=[0, 1], strengthen=False)
    cases.assert_trees_close(
        jax.jit(ebm.feedforward.features)(unrolled, V), list(ebm.dbm.infer(model, V, 30)[1:])
    )
    trainer = ebm.backprop(optax.adamw(0.1, weight_decay=1.0))
    run = ebm.fit(key, trainer, unrolled, V, labels=V[:, 0], num_epochs=5)
    cases.assert_trees_equal(run.model.dbm.value, model)
    assert (run.model.top_down.weights != unrolled.top_down.weights).all()


def test_unsupported_units_trainers_and_scores_are_rejected(key, bits):
    with pytest.raises(ebm.InputError, match="linear energy"):
        ebm.dbm.init(key, bits, [3, Gaussian.create(2)])
    with pytest.raises(ebm.InputError, match="Use pcd"):
        ebm.fit(key, ebm.cd(), ebm.dbm.init(key, bits, [3, 2]), bits)
    with pytest.raises(ebm.InputError, match="exact only for"):
        ebm.pseudo_likelihood(ebm.dbm.init(key, bits, [3, 2]), bits)
