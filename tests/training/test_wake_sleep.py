import jax
import numpy as np
import optax
import pytest

import ebm_jax as ebm
from tests import cases, oracle
from tests.models import belief
from tests.training.helpers import (
    compute_gradient,
    compute_moment_difference,
    flatten_rbm,
    run_first_step,
    sample_gradients,
)

NUM_SAMPLES = 20_000
UP_DOWN_TRAINER = ebm.up_down(optax.sgd(1.0), num_sweeps=30)


def compute_numerical_gradient(loss, arrays):
    """Take central differences of `loss()` by perturbing each entry of `arrays` in place."""
    gradient = []
    for array in arrays:
        for index in np.ndindex(array.shape):
            values = []
            for shift in (1e-5, -2e-5):
                array[index] += shift
                values.append(loss())
            array[index] += 1e-5
            gradient.append((values[0] - values[1]) / 2e-5)
    return np.array(gradient)


def flatten_directed_layers(stack, layer_indices):
    """Concatenate each coupling's weights and the biases of its target layer, for each sample."""
    pairs = zip(stack.couplings, layer_indices, strict=True)
    arrays = [x for coupling, i in pairs for x in (coupling.weights, stack.layers[i].bias)]
    return np.hstack([np.asarray(x).reshape(len(x), -1) for x in arrays])


@pytest.mark.parametrize(
    "top", ["rbm", pytest.param("labelled", marks=pytest.mark.slow), "factorial"]
)
def test_mean_updates_are_the_gradients_of_their_objectives(key, rng, top):
    model, reference = belief.build(rng, top)
    data = rng.dirichlet(np.ones(8))
    trainer = ebm.wake_sleep(optax.sgd(1.0)) if top == "factorial" else UP_DOWN_TRAINER
    gradients = sample_gradients(trainer, key, model, ebm.Batch(belief.V, data), NUM_SAMPLES)

    wake = compute_numerical_gradient(lambda: -data @ reference.bounds(), sum(reference.down, ()))
    assert oracle.averages_to(flatten_directed_layers(gradients.generative, (0, 1)), wake)
    joint = reference.joint().sum(3)
    sleep = compute_numerical_gradient(
        lambda: -(joint * np.log(reference.recognition())).sum(), sum(reference.up, ())
    )
    recognition = flatten_directed_layers(gradients.recognition, (1, 2))
    assert oracle.averages_to(recognition, sleep)
    assert not oracle.averages_to(recognition, 0.8 * sleep)

    # An unlabelled row samples its label from the posterior.
    prior = reference.prior
    features = data @ reference.recognition().sum(1)
    positive = (features[:, None] * prior / prior.sum(1, keepdims=True)).ravel()
    if top == "factorial":
        expected = (prior.ravel() - positive) @ belief.H2
        assert oracle.averages_to(gradients.top.visible.bias, expected)
    else:
        expected = compute_moment_difference(reference.top, positive, prior.ravel())
        weights = np.asarray(ebm.rbm.weights(gradients.top)).reshape(NUM_SAMPLES, -1)
        assert oracle.averages_to(weights, expected[-weights.shape[1] :])
        assert top == "labelled" or oracle.averages_to(flatten_rbm(gradients.top), expected)


@pytest.mark.slow
def test_observed_labels_are_not_resampled(key, rng):
    model, reference = belief.build(rng, "labelled")
    batch = ebm.Batch(belief.V[:2], np.ones(2), labels=np.array([2, 2]))
    gradients = sample_gradients(UP_DOWN_TRAINER, key, model, batch, NUM_SAMPLES)
    expected = reference.prior.sum(0) - [0, 0, 1]
    assert oracle.averages_to(gradients.top.visible.groups[1].bias, expected)


@pytest.mark.slow
def test_num_sweeps_follows_its_schedule(key, rng):
    model, _ = belief.build(rng)
    rows = np.tile(belief.V, (2000, 1))  # a few chains with the same final noise could coincide

    def compute_second_gradient(num_sweeps):
        trainer = ebm.up_down(optax.sgd(1.0), num_sweeps=num_sweeps)
        init, step = map(jax.jit, trainer)
        state, _ = step(init(key, model, rows), rows)
        state, _ = step(state.replace(model=model), rows)
        return flatten_rbm(model.top) - flatten_rbm(state.model.top)

    scheduled = compute_second_gradient(optax.piecewise_constant_schedule(1, {1: 4}))
    np.testing.assert_allclose(scheduled, compute_second_gradient(4), atol=1e-6)
    assert not np.allclose(scheduled, compute_second_gradient(1), atol=1e-6)


@pytest.mark.slow
def test_wake_sleep_learns_a_factorial_top_model_that_up_down_rejects(key, bits):
    model = ebm.dbn.init(key, bits, [6, 3], factorial_top=True)
    run = ebm.fit(key, ebm.wake_sleep(ebm.default_optimizer(0.02)), model, bits, num_epochs=3000)
    baseline = ebm.independent_log_likelihood(model, bits)
    assert ebm.log_likelihood(key, run.model, bits).log_likelihood > baseline + 2
    with pytest.raises(ebm.InputError, match="factorial_top"):
        ebm.fit(key, ebm.up_down(), model, bits)


@pytest.mark.slow
def test_mixed_precision_rounds_only_the_top_chain(key, rng):
    model, _ = belief.build(rng)
    rows = np.tile(belief.V, (1000, 1))
    trainers = (ebm.up_down(optax.sgd(1.0), mixed_precision=x) for x in (False, True))
    full, mixed = (run_first_step(trainer, key, model, rows)[0].model for trainer in trainers)
    cases.assert_trees_equal(full.generative, mixed.generative)
    assert 0 < abs(ebm.rbm.weights(full.top) - ebm.rbm.weights(mixed.top)).max() < 0.005


@pytest.mark.slow
def test_mean_reconstruction_keeps_the_label_as_probabilities(key, rng):
    model, _ = belief.build(rng, "labelled")
    batch = ebm.Batch(belief.V[:1], np.ones(1), labels=np.array([2]))
    trainer = ebm.up_down(optax.sgd(1.0), reconstruction="mean")
    gradient = compute_gradient(trainer, jax.jit(trainer.init)(key, model, batch), batch)
    features, label = gradient.top.visible.groups
    assert 0 < label.bias[0] < 1
    np.testing.assert_allclose(features.bias, np.round(features.bias), atol=1e-6)
