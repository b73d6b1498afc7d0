import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from scipy.linalg import subspace_angles
from scipy.special import expit, log_softmax, xlogy

import ebm_jax as ebm
from ebm_jax import autoencoder
from ebm_jax.trees import map_learned
from tests import cases


def perturb_parameters(rng, model):
    def is_units(node):
        return isinstance(node, ebm.units.Units)

    model = map_learned(lambda x: x + rng.normal(0, 0.4, x.shape).astype("f"), model)
    return jax.tree.map(lambda x: x.projected() if is_units(x) else x, model, is_leaf=is_units)


@pytest.fixture
def gaussian_rows(rng):
    """Six columns of unequal scales, far from the origin, that vary most in two directions."""
    rotation = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    return 100 + 30 * rng.normal(size=(400, 6)) * [5, 3, 1, 0.7, 0.5, 0.1] @ rotation


@pytest.mark.slow
@pytest.mark.parametrize("tied", [False, True])
def test_linear_autoencoder_matches_pca(key, gaussian_rows, tied):
    _, singular_values, axes = np.linalg.svd(
        gaussian_rows - gaussian_rows.mean(0), full_matrices=False
    )
    model = autoencoder.init(key, gaussian_rows, [4, 2], activation="linear", tied=tied)
    trainer = autoencoder.trainer(ebm.default_optimizer(0.02, 0))
    model = ebm.fit(key, trainer, model, gaussian_rows, num_epochs=3000, batch_size=400).model
    for candidate in (model, ebm.baselines.pca(gaussian_rows, 2)):
        directions = np.diff(autoencoder.decode(candidate, [[0, 0], [1, 0], [0, 1]]), axis=0)
        assert subspace_angles(directions.T, axes[:2].T).max() < 0.01
        error = ebm.reconstruction_error(candidate, gaussian_rows).mean()
        assert error == pytest.approx(np.square(singular_values[2:]).sum() / 400, rel=1e-3)


def test_gaussian_loss_is_the_squared_error(key, rng, gaussian_rows):
    model, variance = (
        perturb_parameters(rng, autoencoder.init(key, gaussian_rows, [5, 2])),
        gaussian_rows.var(0).mean(),
    )
    errors = np.square(ebm.reconstruct(model, gaussian_rows) - gaussian_rows).sum(1)
    expected = errors / (2 * variance) + 3 * np.log(2 * np.pi * variance)
    np.testing.assert_allclose(autoencoder.loss(model, gaussian_rows), expected, 1e-4)


def test_bernoulli_loss_is_the_cross_entropy_of_probabilities(key, rng):
    rows = rng.random((20, 6))
    model = perturb_parameters(rng, autoencoder.init(key, rows, [5, 2]))
    means = ebm.reconstruct(model, rows).astype(float)
    expected = -(xlogy(rows, means) + xlogy(1 - rows, 1 - means)).sum(1)
    np.testing.assert_allclose(autoencoder.loss(model, rows), expected, 1e-4)


def test_multinomial_loss_matches_formula_and_is_zero_for_empty_documents(key, rng):
    rows = np.array([[0, 0, 0], [2, 1, 0], [0, 0, 9]])
    model = perturb_parameters(rng, autoencoder.init(key, rows, [4, 2], visible="multinomial"))
    field = autoencoder.decoded_field(model, autoencoder.encode(model, rows))
    expected = -(rows * log_softmax(field + model.visible.bias, axis=1)).sum(1) - np.log([1, 3, 1])
    np.testing.assert_allclose(autoencoder.loss(model, rows), expected, atol=1e-4)
    np.testing.assert_allclose(ebm.reconstruct(model, rows).sum(1), [0, 3, 9], 1e-5)


@pytest.mark.slow
def test_unrolled_stack_matches_reference_forward_pass(key, rng, bits):
    stack = autoencoder.init_stack(key, bits, [5, 2])
    rbms = [perturb_parameters(rng, rbm) for rbm in ebm.dbn.to_rbms(stack)]
    (w1, w2), (a1, b1, a2, b2) = (
        map(ebm.rbm.weights, rbms),
        (u.bias for x in rbms for u in x.layers),
    )
    codes = expit(bits @ w1 + b1) @ w2 + b2
    for tied in (False, True):
        model = autoencoder.unroll(ebm.dbn.from_rbms(rbms), tied=tied)
        np.testing.assert_allclose(ebm.transform(model, bits), codes, atol=1e-5)
        expected = expit(expit(codes @ w2.T + a2) @ w1.T + a1)
        np.testing.assert_allclose(ebm.reconstruct(model, bits), expected, atol=1e-5)


@pytest.mark.slow
def test_unroll_preserves_gaussian_means_and_untied_weights(key, rng, gaussian_rows):
    layers = [ebm.rbm.layer("spin", 4), ebm.rbm.layer("gaussian", 2)]
    stack = perturb_parameters(rng, ebm.dbn.init(key, gaussian_rows, layers))
    model = autoencoder.unroll(stack)
    assert type(model.visible) is ebm.units.Isotropic
    cases.assert_trees_close(
        autoencoder.features(model, gaussian_rows), ebm.dbn.features(stack, gaussian_rows), 1e-4
    )
    np.testing.assert_allclose(
        ebm.reconstruct(model, gaussian_rows), ebm.dbn.reconstruct(stack, gaussian_rows), 1e-3, 1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("tied", [False, True])
def test_pretraining_and_fine_tuning_resume_and_save_as_one_run(key, bits, tmp_path, tied):
    stack = autoencoder.init_stack(key, bits, [8, 3])
    trainer = autoencoder.trainer(ebm.default_optimizer(0.02))
    stages = ebm.autoencoder_stages(stack, trainer, pretrain_epochs=100, tied=tied)

    def fit(*callbacks):
        return ebm.fit(
            key, stages, stack, bits, num_epochs=200, validation=0.2, callbacks=callbacks
        )

    fit(ebm.RunFolder(tmp_path), lambda run: run.step > 450)
    uninterrupted = fit()
    cases.assert_trees_equal(fit(ebm.RunFolder(tmp_path, resume=True)).state, uninterrupted.state)
    cases.assert_trees_equal(ebm.load(tmp_path), uninterrupted.model)
    assert uninterrupted.model.is_tied == tied
    assert ebm.reconstruction_error(uninterrupted.model, bits).mean() < 0.3 * bits.var(0).sum()


@pytest.mark.slow
def test_fit_does_not_binarize_by_default(key, rng):
    rows = rng.random((20, 4))
    model = autoencoder.init(key, rows, [2])
    assert ebm.fit(key, autoencoder.trainer(), model, rows, num_epochs=1).plan.binarize is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "slope"), [({}, 1), ({"input_noise": 1.0}, 1 / 2), ({"input_dropout": 0.75}, 1 / 4)]
)
def test_denoising_matches_the_wiener_filter(key, rng, options, slope):
    rows = rng.normal(7, 3, (1000, 1))
    trainer = autoencoder.trainer(ebm.default_optimizer(0.01, 0), **options)
    model = ebm.fit(key, trainer, autoencoder.init(key, rows, [1]), rows, num_epochs=300).model
    assert np.ptp(ebm.reconstruct(model, [[7], [8]])) == pytest.approx(slope, abs=0.03)


@pytest.mark.slow
def test_mixed_precision_gradient_is_close_to_float32(key, bits):
    model = autoencoder.init(key, bits, [8, 3])

    def compute_update(is_mixed):
        trainer = autoencoder.trainer(optax.sgd(1.0), mixed_precision=is_mixed)
        updated = jax.jit(trainer.step)(trainer.init(key, model, bits), bits)[0].model
        return optax.tree.sub(updated, model)

    exact, rounded = map(compute_update, (False, True))
    assert 0 < optax.tree.norm(optax.tree.sub(exact, rounded)) < 0.02 * optax.tree.norm(exact)


@pytest.mark.slow
def test_lbfgs_reaches_the_pca_error(key, gaussian_rows):
    trainer, model = autoencoder.trainer(optax.lbfgs()), autoencoder.init(key, gaussian_rows, [2])
    model = ebm.fit(key, trainer, model, gaussian_rows, num_epochs=60, batch_size=400).model
    errors = [
        ebm.reconstruction_error(x, gaussian_rows).mean()
        for x in (model, ebm.baselines.pca(gaussian_rows, 2))
    ]
    assert errors[0] == pytest.approx(errors[1], rel=1e-2)


@pytest.mark.slow
def test_sparse_counts_give_the_dense_result(key, rng):
    counts = rng.poisson(0.3, (40, 9))
    stack = autoencoder.init_stack(
        key, scipy.sparse.csr_array(counts), [5, 2], visible="multinomial"
    )
    stages = ebm.autoencoder_stages(stack, pretrain_epochs=3)
    runs = [
        ebm.fit(key, stages, stack, x, num_epochs=3)
        for x in (counts, scipy.sparse.csr_array(counts))
    ]
    cases.assert_trees_equal(runs[0].model, runs[1].model)


@pytest.mark.slow
def test_default_schedule_holds_out_validation_rows_with_pretraining(key, bits):
    stack = autoencoder.init_stack(key, bits, [2])
    run = ebm.fit(key, ebm.autoencoder_stages(stack), stack, bits, callbacks=[lambda run: True])
    assert run.plan.num_rows == 117


def test_interpolation_connects_the_two_reconstructions(key, bits):
    model = autoencoder.init(key, bits, [8, 3])
    interpolants, codes = (
        autoencoder.interpolate(model, *bits[:2], 3),
        autoencoder.encode(model, bits[:2]),
    )
    np.testing.assert_allclose(interpolants[::2], ebm.reconstruct(model, bits[:2]), atol=1e-5)
    np.testing.assert_allclose(interpolants[1], autoencoder.decode(model, codes.mean(0)), atol=1e-5)


@pytest.mark.slow
def test_unsupported_operations_are_rejected(key, bits):
    model, layer = autoencoder.init(key, bits, [3]), (jnp.zeros((12, 3)), jnp.zeros(3))
    for message, call in {
        "no likelihood": lambda: ebm.log_likelihood(key, model, bits),
        "or samples|cannot be sampled": lambda: ebm.sample(key, model),
        "requires a Vae": lambda: ebm.fit(key, ebm.vae.trainer(), model, bits),
        "requires an Autoencoder": lambda: ebm.fit(
            key, autoencoder.trainer(), ebm.rbm.init(key, bits, 2), bits
        ),
        r"codes must have shape \(\.\.\., 3\)": lambda: autoencoder.decode(model, np.zeros(2)),
        "pretrained autoencoder": lambda: autoencoder.init_stack(
            key, bits, [4, 2], activation="relu"
        ),
        "must list the layer sizes": lambda: autoencoder.init(key, bits, 3),
        "need kernels": lambda: autoencoder.create(model.visible, [layer], [layer], ["linear"]),
        "use Isotropic": lambda: autoencoder.unroll(ebm.rbm.init(key, 5 * bits, 2), tied=True),
        "devices": lambda: ebm.evaluate(key, model, bits, devices=99),
        "can be unrolled": lambda: autoencoder.unroll(ebm.dbm.init(key, bits, [3, 3])),
    }.items():
        with pytest.raises(ebm.InputError, match=message):
            call()
