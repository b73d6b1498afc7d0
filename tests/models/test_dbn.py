import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, softmax

import ebm_jax as ebm
from tests import cases, oracle
from tests.models import belief
from tests.models.belief import V

parametrize_top = pytest.mark.parametrize("top", ["rbm", "labelled", "factorial"])


@parametrize_top
def test_log_score_averages_to_the_enumerated_bound(key, rng, top):
    model, truth = belief.build(rng, top)
    draws = jax.jit(ebm.dbn.log_score)(key, model, np.tile(V, (20_000, 1, 1)))
    assert oracle.averages_to(draws - jax.jit(ebm.rbm.log_partition)(model.top), truth.bounds())
    assert (truth.bounds() < truth.log_likelihoods()).all()


@pytest.mark.slow
@parametrize_top
@pytest.mark.parametrize("method", ["exact", "annealing"])
def test_likelihood_is_reported_as_a_bound_with_a_valid_standard_error(key, rng, top, method):
    model, truth = belief.build(rng, top)
    score = ebm.log_likelihood(key, model, np.tile(V, (50, 1)), method=method)
    assert (score.is_bound, score.converged) == (True, True)
    assert str(score).startswith("at least")
    error = abs(score.log_likelihood - truth.bounds().mean())
    assert error < oracle.STANDARD_ERRORS * score.standard_error < 2


@parametrize_top
def test_samples_follow_the_generative_model(key, rng, top):
    model, truth = belief.build(rng, top)
    assert oracle.follows(ebm.sample(key, model, 50_000), V, np.exp(truth.log_likelihoods()))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_sweeps": 50},
        pytest.param({"method": "annealing", "data": V}, marks=pytest.mark.slow),
    ],
)
def test_clamped_label_gives_conditional_samples(key, rng, options):
    model, truth = belief.build(rng, "labelled")
    joint = truth.joint().sum((1, 2))[:, 1]
    assert oracle.follows(
        ebm.sample(key, model, 5000, label="b", **options), V, joint / joint.sum()
    )
    with pytest.raises(ebm.InputError, match="classes: a, b, c"):
        ebm.sample(key, model, label="z")


def test_predictions_and_features_use_recognition_means(rng):
    model, truth = belief.build(rng, "labelled")
    first = expit(V @ truth.up[0][0] + truth.up[0][1])
    second = expit(first @ truth.up[1][0] + truth.up[1][1])
    weights, label_bias = truth.top.weights, model.top.visible.groups[1].bias
    inputs = (second @ weights[:2])[:, None] + weights[2:] + np.asarray(model.top.layers[1].bias)
    expected = softmax(np.logaddexp(0, inputs).sum(-1) + np.asarray(label_bias), axis=1)
    cases.assert_trees_close(ebm.class_probabilities(model, V), expected)
    assert ebm.predict(model, V).tolist() == [belief.CLASSES[i] for i in expected.argmax(1)]
    layers = [ebm.transform(model, V, layer=n) for n in (1, 2, None)]
    cases.assert_trees_close(
        layers, [first, second, np.einsum("vy,vyh->vh", expected, expit(inputs))]
    )


def test_transposed_second_rbm_is_a_complementary_prior(key):
    """The network has the RBM's distribution, and a tight bound: its posterior is factorial."""
    rbm, truth = cases.model_r()
    model = ebm.dbn.from_rbms([rbm, ebm.rbm.create(*rbm.layers[::-1], ebm.rbm.weights(rbm).T)])
    assert oracle.follows(ebm.sample(key, model, 50_000), V, truth.marginal())
    score = ebm.log_likelihood(key, model, V)
    np.testing.assert_allclose(score.per_row, truth.log_likelihoods(), atol=1e-5)
    assert score.standard_error < 1e-5
    cases.assert_trees_close(ebm.transform(model, V, layer=1), ebm.transform(rbm, V))


def test_factorial_prior_shows_explaining_away(key):
    """Either of two rare causes activates the effect, so they are anticorrelated given it."""
    model = ebm.dbn.from_rbms([ebm.rbm.from_arrays([[10, 10]], [-5], [-2, -2])], factorial_top=True)
    causes = model.top.visible.sample(key, jnp.zeros((200_000, 2)))
    effect, _ = jax.jit(ebm.dbn.generate)(jax.random.fold_in(key, 1), model, causes)
    assert abs(np.corrcoef(causes.T)[0, 1]) < 0.02
    assert np.corrcoef(causes[effect[:, 0] == 1].T)[0, 1] < -0.8


def test_single_rbm_has_an_exact_likelihood(key):
    rbm, truth = cases.model_r()
    score = ebm.log_likelihood(key, ebm.dbn.from_rbms([rbm]), V)
    assert not score.is_bound
    np.testing.assert_allclose(score.per_row, truth.log_likelihoods(), atol=1e-5)


@parametrize_top
def test_save_and_load_round_trip(rng, tmp_path, top):
    model, _ = belief.build(rng, top)
    ebm.save(tmp_path / "model.safetensors", model)
    cases.assert_trees_equal(ebm.load(tmp_path / "model.safetensors"), model)


def test_mismatched_layers_and_invalid_labels_are_rejected(key, bits):
    with pytest.raises(ebm.InputError, match="2 hidden columns, but RBM 1 has 3 visible"):
        ebm.dbn.from_rbms([cases.model_r()[0]] * 2)
    for labels, message in [([1, 1], "got 1"), ([1, "a"], "all integers"), ([0.5, 1], "got 0.5")]:
        with pytest.raises(ebm.InputError, match=message):
            ebm.dbn.init(key, bits, [3, 3], labels=labels)
    with pytest.raises(ebm.InputError, match="at least one layer"):
        ebm.dbn.init(key, bits, 3)
