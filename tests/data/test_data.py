import numpy as np
import pytest
import scipy.sparse

import ebm_jax as ebm
from ebm_jax.data import Cases, as_rows, as_weights, compute_moments, hold_out, map_rows, take_rows


def test_moments_are_weighted_and_exact_across_chunks(rng):
    rows, weights = rng.normal(1e6, 2, (9000, 300)), rng.random(9000)
    rows[:, 0] = 0.1
    moments, mean = compute_moments(rows, weights), np.average(rows, 0, weights)
    np.testing.assert_allclose(moments.mean, mean)
    variance = np.average((rows - mean) ** 2, 0, weights)
    np.testing.assert_allclose(moments.variance[1:], variance[1:])
    assert moments.variance[0] == 0


def test_sparse_rows_are_densified_in_chunks(rng, monkeypatch):
    rows, sizes = scipy.sparse.random_array((20_000, 500), density=0.01, rng=rng).tocsr(), []
    toarray = type(rows).toarray
    monkeypatch.setattr(type(rows), "toarray", lambda x: sizes.append(x.shape[0]) or toarray(x))
    sums = map_rows(lambda x: x.sum(1), rows)
    np.testing.assert_allclose(sums, rows.sum(1), rtol=1e-5)
    assert max(sizes) <= 2048


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([1, 0], "shape"),
        (np.zeros((0, 3)), "empty"),
        ([[1], [1, 0]], "differ in length"),
        ([["a"]], "real numbers"),
        ([[1j]], "real numbers"),
    ],
)
def test_invalid_rows_are_rejected(rows, message):
    with pytest.raises(ebm.InputError, match=message):
        as_rows(rows)


def test_masked_value_becomes_nan():
    np.testing.assert_array_equal(as_rows(np.ma.masked_equal([[0, 1]], 1)), [[0, np.nan]])


@pytest.mark.parametrize("weights", [[-1, 1], [0, 0], [np.nan, 1], [1], [[1, 1]]])
def test_invalid_weights_are_rejected(weights):
    with pytest.raises(ebm.InputError, match="weights"):
        as_weights(weights, 2)


@pytest.mark.parametrize(
    ("num_rows", "fraction", "expected_count"),
    [(40, None, 0), (100, None, 10), (20_000, None, 1000), (9, 0.3, 3)],
)
def test_hold_out_splits_rows_with_their_weights_and_labels(
    key, num_rows, fraction, expected_count
):
    numbers = np.arange(1.0, num_rows + 1)
    train, validation = hold_out(key, Cases(numbers[:, None], numbers, -numbers), fraction)
    train_values = np.asarray(train.rows)[:, 0]
    np.testing.assert_array_equal(train.labels, -train_values)
    assert len(train_values) == num_rows - expected_count
    np.testing.assert_allclose(train.weights / train.weights[0], train_values / train_values[0])
    if expected_count:
        np.testing.assert_array_equal(np.sort([*train_values, *validation.rows[:][:, 0]]), numbers)


def test_memmap_rows_are_returned_in_index_order(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("ebm_jax.data.arrays._WINDOW_BYTES", 100)
    np.save(tmp_path / "a.npy", rows := rng.random((50, 3)))
    index = rng.integers(50, size=80)
    result = take_rows(np.load(tmp_path / "a.npy", mmap_mode="r"), index, np.float64)
    np.testing.assert_array_equal(result, rows[index])
