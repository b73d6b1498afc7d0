"""Input validation and invariants of the RBM, checked on the other models and unit types."""

from functools import partial

import chex
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import ebm_jax as ebm
from tests import cases

MODELS = {
    "bm": lambda key, rows: ebm.boltzmann.init(key, rows, 1),
    "dbm": partial(ebm.dbm.init, hidden=[3, 2]),
    "dbn": partial(ebm.dbn.init, hidden=[3, 2]),
    "autoencoder": partial(ebm.autoencoder.init, hidden=[2]),
    "vae": partial(ebm.vae.init, hidden=[2]),
}


@pytest.mark.parametrize("kind", MODELS)
def test_bernoulli_model_rejects_values_above_one(key, kind):
    model = MODELS[kind](key, np.eye(2))
    fit = partial(ebm.fit, key, ebm.pcd())
    for function in (fit, partial(ebm.evaluate, key), ebm.transform, ebm.reconstruct):
        with pytest.raises(ebm.InputError, match=r"0 to 255.*divide bytes by 255"):
            function(model, [[0, 255], [128, 0]])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dbm", "dbn", "vae"])
def test_deep_model_scores_each_row_independently(key, bits, kind):
    score = partial(ebm.log_likelihood, key, MODELS[kind](key, bits), num_draws=20)
    expected = score(bits[:4]).per_row
    np.testing.assert_allclose(score(bits[3::-1]).per_row[::-1], expected, rtol=1e-6)
    np.testing.assert_allclose(score(bits[2:3]).per_row, expected[2], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("visible", ["isotropic", "multinomial", "relu", "double-relu"])
def test_constant_column_keeps_parameters_finite(key, visible):
    rows = np.array([[0, 0], [0, 1], [0, 0], [0, 1], [1, 1]])
    model = ebm.rbm.init(key, rows[:4], 2, visible=visible)
    model = ebm.fit(key, ebm.cd(), model, rows[:4], num_epochs=5000).model
    chex.assert_tree_all_finite((model, ebm.rbm.free_energy(model, rows)))


@pytest.mark.slow
def test_upper_dbn_layers_read_sparse_rows_in_chunks(key, bits, monkeypatch):
    model = ebm.dbn.init(key, bits, [3, 2])
    stages = ebm.greedy_stages(model, ebm.cd())
    fit = partial(ebm.fit, key, stages, model, num_epochs=1, batch_size=8)
    expected = fit(bits).model
    chunk_sizes = []
    toarray = scipy.sparse.csr_array.toarray

    def record_chunk_size(chunk):
        chunk_sizes.append(chunk.shape[0])
        return toarray(chunk)

    monkeypatch.setattr("ebm_jax.data.arrays._CHUNK_ELEMENTS", 32 * 12)
    monkeypatch.setattr("ebm_jax.fitting.batches._MAX_RESIDENT_BYTES", 0)
    monkeypatch.setattr("ebm_jax.fitting.loop._SEGMENT_SECONDS", 0)
    monkeypatch.setattr(scipy.sparse.csr_array, "toarray", record_chunk_size)
    cases.assert_trees_equal(fit(scipy.sparse.csr_array(bits)).model, expected)
    assert max(chunk_sizes) <= 32


@pytest.mark.slow
def test_published_mnist_rbm_scores_binarized_digits(key, real_data):
    arrays = scipy.io.loadmat(real_data / "rbm-cd25-500/mnistvh_CD25.mat")
    model = ebm.rbm.from_arrays(arrays["vishid"], arrays["visbiases"], arrays["hidbiases"])
    test_rows = ebm.datasets.mnist(real_data / "mnist").test
    score = partial(ebm.log_likelihood, key, model, test_rows, log_partition=451.27)
    result = score()
    assert result.log_likelihood == pytest.approx(-86.35, abs=0.4)
    assert "stochastically binarized" in str(result)
    assert score(binarize="threshold").log_likelihood == pytest.approx(-69.89, abs=0.05)
