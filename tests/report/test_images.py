import matplotlib.image
import numpy as np
import pytest

import ebm_jax as ebm


def test_grid_tiles_images_in_row_major_order():
    grid = ebm.images.grid(np.arange(18).reshape(3, 6), (2, 3))
    assert grid.shape == (5, 7)
    np.testing.assert_array_equal(grid[:2, 4:], [[6, 7, 8], [9, 10, 11]])
    assert np.isnan(grid[3:, 4:]).all()
    with pytest.raises(ebm.InputError, match=r"shape \(2, 2\) does not match the 6 values"):
        ebm.images.grid(np.zeros((3, 6)), (2, 2))


def test_save_accepts_non_square_rows_and_any_title(rng, tmp_path):
    ebm.images.save(tmp_path / "a.png", {"$ \\title $": rng.random((5, 7))})
    assert len(np.unique(matplotlib.image.imread(tmp_path / "a.png"))) > 20


def test_filters_of_a_higher_layer_are_products_of_weight_matrices(rng, kinds):
    lower = rng.normal(size=(12, 5))
    upper = rng.normal(size=(5, 1))
    layers = [ebm.rbm.layer("bernoulli", size) for size in (12, 5, 1)]
    stack = ebm.dbn.from_rbms(
        [ebm.rbm.create(*layers[:2], lower), ebm.rbm.create(*layers[1:], upper)]
    )
    expected = (lower @ upper).T / abs(lower @ upper).max()
    for model in (
        stack,
        ebm.dbm.create(layers, [lower, upper]),
        ebm.autoencoder.unroll(stack),
        ebm.feedforward.unroll(stack, labels=kinds, strengthen=False),
    ):
        np.testing.assert_allclose(ebm.images.filters(model, layer=2), expected, atol=1e-5)
