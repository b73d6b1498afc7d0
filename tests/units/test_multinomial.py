"""Multinomial units and replicated softmax, against sums over every sequence of words."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit, logsumexp, softmax
from scipy.stats import multinomial

import ebm_jax as ebm
from ebm_jax.units import Bernoulli, Groups, Multinomial
from tests import oracle

NUM_WORDS = 3


def enumerate_documents(length):
    return np.array(
        [x for x in itertools.product(range(length + 1), repeat=NUM_WORDS) if sum(x) == length]
    )


class ReplicatedSoftmax:
    """E = −vWh − a·v − D b·h, for each ordered sequence of D words."""

    def __init__(self, rng):
        self.w, self.a, self.b = (
            rng.normal(size=(NUM_WORDS, 2)),
            rng.normal(size=NUM_WORDS),
            rng.normal(size=2),
        )
        units = Multinomial.create(NUM_WORDS, count=2).shifted(jnp.asarray(self.a))
        self.model = ebm.rbm.create(units, Bernoulli.create(2), self.w + self.b)

    def log_probabilities(self, length):
        texts = np.array(list(itertools.product(range(NUM_WORDS), repeat=length)), int)
        counts, h = np.eye(NUM_WORDS)[texts].sum(1), oracle.bits_table(2)
        scores = logsumexp((counts @ self.w + length * self.b) @ h.T, axis=1) + counts @ self.a
        by_bag = [logsumexp(scores[(counts == bag).all(1)]) for bag in enumerate_documents(length)]
        return np.array(by_bag) - logsumexp(scores)

    def draw(self, rng, length, count):
        return rng.choice(
            enumerate_documents(length), count, p=np.exp(self.log_probabilities(length))
        )


def follows_distribution(samples, length, probabilities):
    as_one_hot = (np.asarray(samples)[:, None] == enumerate_documents(length)).all(-1)
    return oracle.follows(as_one_hot, np.eye(len(probabilities)), probabilities)


def test_conditional_matches_scipy_multinomial(key, rng):
    units, field = Multinomial.create(NUM_WORDS, count=1), jnp.asarray(rng.normal(size=NUM_WORDS))
    probabilities, bags = softmax(np.asarray(field, float)), enumerate_documents(5)
    truth, current = multinomial.pmf(bags, 5, probabilities), jnp.asarray(bags[0], float)
    np.testing.assert_allclose(units.log_probability(field, bags * 1.0), np.log(truth), atol=1e-4)
    np.testing.assert_allclose(units.mean(field, current), 5 * probabilities, 1e-5)
    np.testing.assert_allclose(
        units.variance(field, current), 5 * probabilities * (1 - probabilities), 1e-4
    )
    np.testing.assert_array_equal(units.mode(field, current), bags[truth.argmax()])
    samples = jax.jit(units.sample)(key, jnp.tile(field, (20_000, 1)), current)
    assert follows_distribution(samples, 5, truth)
    assert not follows_distribution(
        samples, 5, multinomial.pmf(bags, 5, softmax(np.log(probabilities) + 0.3 * np.eye(3)[0]))
    )


@pytest.mark.slow
def test_each_site_keeps_its_count(key):
    units = Groups.create(Bernoulli.create(1), Multinomial.create(2, num_sites=2))
    rows = jnp.array([[1.0, 0, 0, 70, 0], [0, 31, 2, 0, 32]])
    for sampled in (
        units.sample(key, jnp.zeros((2, 5)), rows),
        units.with_counts(units.counts(rows)).sample(key, jnp.zeros((2, 5))),
    ):
        np.testing.assert_array_equal(units.counts(sampled), [[1, 0, 70], [1, 33, 32]])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "annealing"])
def test_likelihood_uses_one_partition_function_per_length(key, rng, method):
    reference, lengths = ReplicatedSoftmax(rng), (3, 0, 1, 4)
    rows = np.concatenate([enumerate_documents(length) for length in lengths])
    truth = np.concatenate([reference.log_probabilities(length) for length in lengths])
    score = ebm.log_likelihood(key, reference.model, rows, weights=np.exp(truth), method=method)
    np.testing.assert_allclose(score.per_row, truth, atol=1e-4 if method == "exact" else 0.1)
    assert score.log_likelihood == pytest.approx(np.average(score.per_row, weights=np.exp(truth)))


@pytest.mark.slow
def test_samples_have_the_requested_length(key, rng):
    reference = ReplicatedSoftmax(rng)
    samples = ebm.sample(key, reference.model.with_counts_of(jnp.array([4.0, 0, 0])), 20_000)
    assert follows_distribution(samples, 4, np.exp(reference.log_probabilities(4)))


@pytest.mark.slow
@pytest.mark.parametrize("make_trainer", [partial(ebm.cd, num_sweeps=2), ebm.exact])
def test_gradient_vanishes_on_model_samples(key, rng, make_trainer):
    """A chain whose length differs from its row's would bias the gradient of the biases."""
    reference, trainer = ReplicatedSoftmax(rng), make_trainer(optax.sgd(1.0), centered=False)
    batches = np.concatenate(
        [reference.draw(rng, n, 2000).reshape(200, 10, -1) for n in (0, 1, 5)], 1
    )

    def compute_update(key, batch):
        updated = trainer.step(trainer.init(key, reference.model, batch), batch)[0].model
        return jnp.append(updated.visible.bias - reference.a, updated.layers[1].bias)

    assert oracle.averages_to(
        jax.jit(jax.vmap(compute_update))(jax.random.split(key, 200), batches), np.zeros(5)
    )


@pytest.mark.slow
def test_reconstructions_keep_document_lengths(key, rng):
    reference, rows = ReplicatedSoftmax(rng), np.array([[0, 0, 0], [7, 1, 0]])
    hidden = expit(rows @ reference.w + rows.sum(1, keepdims=True) * reference.b)
    expected = rows.sum(1, keepdims=True) * softmax(hidden @ reference.w.T + reference.a, axis=1)
    np.testing.assert_allclose(ebm.reconstruct(reference.model, rows), expected, atol=1e-5)
    np.testing.assert_allclose(ebm.rbm.reconstruct(reference.model, rows), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("make_trainer", [ebm.pcd, ebm.pt, ebm.ptt])
def test_persistent_chain_trainers_are_rejected(key, rng, make_trainer):
    with pytest.raises(ebm.InputError, match=r"counts.*cd"):
        ebm.fit(key, make_trainer(), ReplicatedSoftmax(rng).model, enumerate_documents(2))


@pytest.mark.parametrize("row", [[-1, 2, 0], [0.5, 1, 0], [2**24, 2, 0]])
def test_invalid_counts_are_rejected(key, row):
    with pytest.raises(ebm.InputError, match=r"integers from 0.*row 1"):
        ebm.rbm.init(key, [[1, 2, 3], row], 2, visible="multinomial")
