import numpy as np
import pytest
from scipy.special import expit

import ebm_jax as ebm
from ebm_jax import autoencoder, representations
from ebm_jax.units import Isotropic


def test_linear_probe_solves_xor_only_on_a_hidden_layer(rng):
    rows = rng.integers(2, size=(400, 2))
    labels = np.where(rows[:, 0] == rows[:, 1], "equal", "different")
    model = ebm.rbm.from_arrays([[9, 9], [9, 9]], [0, 0], [-4, -13])
    accuracies = representations.linear_probes(
        model, rows[:200], labels[:200], rows[200:], labels[200:]
    )
    assert accuracies[0] < 0.9
    assert accuracies[1:].tolist() == [1]


def test_neighbors_and_precision_use_the_metric():
    codes = [[1, 0], [9, 1], [0, 1], [-1, 0]]
    assert representations.neighbors(codes, [[1, 0.1]], 3).tolist() == [[1, 0, 2]]
    assert representations.neighbors(codes, [[1, 0.1]], 3, "euclidean").tolist() == [[0, 2, 3]]
    curve = representations.precision(codes, list("abba"), [[1, 0.1], [-1, 0.1]], list("ba"), 4)
    np.testing.assert_allclose(curve, [1, 1 / 2, 1 / 2, 1 / 2])


@pytest.mark.slow
def test_retrieve_returns_rows_of_the_same_class(key, bits, kinds):
    model = ebm.baselines.logistic_pca(key, bits, 2, num_epochs=300)
    indices = representations.retrieve(model, bits[30:], bits[:30], 5)
    assert (kinds[30:][indices] == kinds[:30, None]).mean() > 0.9


@pytest.mark.slow
def test_logistic_pca_has_lower_error_than_pca_on_logistic_data(key, rng):
    rows = expit(3 * rng.normal(size=(300, 2)) @ rng.normal(size=(2, 20)))
    models = ebm.baselines.logistic_pca(key, rows, 2, num_epochs=1000), ebm.baselines.pca(rows, 2)
    logistic_error, linear_error = (ebm.reconstruction_error(x, rows).mean() for x in models)
    assert logistic_error < linear_error


def test_lsa_is_the_svd_of_tf_idf(rng):
    counts = rng.poisson(1.0, (30, 8)) + np.eye(30, 8, dtype=int)
    tf_idf = counts * (np.log(31 / (1 + (counts > 0).sum(0))) + 1)
    tf_idf /= np.linalg.norm(tf_idf, axis=1, keepdims=True).clip(1e-9)
    left, singular_values, _ = np.linalg.svd(tf_idf)
    codes = ebm.baselines.lsa(counts, 2).transform(counts)
    np.testing.assert_allclose(abs(codes), abs(left[:, :2] * singular_values[:2]), atol=1e-6)


def test_separate_recovers_sources_and_weights(rng):
    def make_linear_decoder():
        direction, offset = rng.normal(size=(2, 30))
        layers = [(np.zeros((30, 1)), [0.0])], [(direction[None], offset)]
        return autoencoder.create(Isotropic.create(30), *layers, ["linear"])

    models = [make_linear_decoder(), make_linear_decoder()]
    weights = rng.uniform(0.5, 1.5, (5, 2))
    decoded = np.stack([autoencoder.decode(x, rng.uniform(-1, 1, (5, 1))) for x in models], axis=1)
    sources = weights[..., None] * decoded
    result = ebm.separate(models, sources.sum(1))
    np.testing.assert_allclose(result.sources, sources, atol=0.01)
    np.testing.assert_allclose(result.weights, weights, atol=0.01)


def test_invalid_input_is_rejected(bits, kinds):
    model = ebm.baselines.pca(bits, 2)
    for message, call in {
        "130 labels": lambda: representations.linear_probes(model, bits, kinds[1:], bits, kinds),
        "has no label": lambda: representations.precision(bits[:2], [1, None], bits[:2], [1, 2], 1),
        "count=200 exceeds": lambda: representations.neighbors(bits, bits, 200),
        "queries must have shape": lambda: representations.neighbors(bits, bits[:, 1:]),
        "code_size must be at most 12": lambda: ebm.baselines.pca(bits, 13),
        "cannot be negative": lambda: ebm.baselines.lsa(-bits, 2),
        "11 columns": lambda: ebm.separate([model], bits[:, 1:]),
    }.items():
        with pytest.raises(ebm.InputError, match=message):
            call()
