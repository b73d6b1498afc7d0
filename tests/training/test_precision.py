from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ebm_jax as ebm
from tests import cases
from tests.training.helpers import run_first_step


def flatten_float32(model):
    leaves = jax.device_get(jax.tree.leaves(model))
    assert {leaf.dtype for leaf in leaves} == {np.dtype("float32")}
    return np.concatenate([leaf.ravel() for leaf in leaves])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_trainer", "sizes"),
    [(ebm.cd, [12, 5]), (ebm.pcd, [12, 5, 4]), (partial(ebm.pt, num_rungs=3), [12, 5])],
    ids=["cd", "pcd", "pt"],
)
def test_mixed_precision_changes_an_update_only_by_rounding(key, rng, bits, make_trainer, sizes):
    layers = [ebm.rbm.layer("bernoulli", size) for size in sizes]
    model = ebm.dbm.create(layers, [rng.normal(0, 0.5, shape) for shape in pairwise(sizes)])

    def compute_update(mixed_precision):
        trainer = make_trainer(optax.sgd(1.0), mixed_precision=mixed_precision)
        state, _ = run_first_step(trainer, key, model, np.tile(bits, (20, 1)))
        return flatten_float32(state.model) - flatten_float32(model)

    expected = compute_update(mixed_precision=False)
    error = compute_update(mixed_precision=True) - expected
    assert 0 < np.linalg.norm(error) < 0.05 * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.parametrize("layer", [0, 1])
def test_rounded_model_has_the_free_energy_and_gradient_of_its_rounded_weights(key, rng, layer):
    model = cases.rbm(rng, "gaussian")[0].rounded()
    float32_model = jax.tree.map(lambda x: x.astype(float), model)
    units = model.layers[layer]
    state = model.state(jax.jit(lambda: units.sample(key, jnp.zeros((2, 7, units.width))))(), layer)
    evaluate = jax.jit(jax.value_and_grad(lambda x: ebm.network.free_energy(x, state).mean()))

    def assert_close(actual, expected):
        np.testing.assert_allclose(np.float32(actual), expected, atol=0.02 * np.abs(expected).max())

    jax.tree.map(assert_close, evaluate(model), evaluate(float32_model))


@pytest.mark.parametrize("make_trainer", [ebm.exact, ebm.mple])
def test_trainers_with_an_exact_loss_reject_mixed_precision(make_trainer):
    with pytest.raises(ebm.InputError, match="mixed_precision=True is not supported"):
        make_trainer(mixed_precision=True)


@pytest.mark.slow
def test_ptt_stores_float32_checkpoints_in_mixed_precision(key, bits):
    trainer = ebm.ptt(reservoir_size=50, mixed_precision=True)
    run = ebm.fit(key, trainer, ebm.rbm.init(key, bits, 4), bits, num_epochs=100)
    weights = ebm.rbm.weights(run.ladder[-1])
    assert (weights != weights.astype(jnp.bfloat16)).mean() > 0.9
    expected = float(jax.jit(ebm.rbm.log_partition)(run.model))
    estimate = float(run.state.estimator_state.reservoir.log_partition)
    assert estimate == pytest.approx(expected, abs=0.3)
