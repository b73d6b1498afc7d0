from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse

import ebm_jax as ebm
from ebm_jax.fitting import batches, loop
from tests import cases, oracle

CD = ebm.cd()
PCD = ebm.pcd()


def make_probe_trainer(measure):
    """Return a trainer with a zero gradient, whose info is `measure(model, batch)`."""

    def estimator(key, model, batch, state):
        return jax.tree.map(jnp.zeros_like, model), state, measure(model, batch)

    return ebm.make_trainer(estimator, optax.sgd(0.1))


FIRST_ROW_PROBE = make_probe_trainer(lambda model, batch: batch.values[0])
MEAN_PROBE = make_probe_trainer(lambda model, batch: {"mean": batch.average(batch.values)})
MOMENTS_PROBE = make_probe_trainer(
    lambda model, batch: jnp.stack([batch.values, batch.values**2]).mean((1, 2))
)
FROZEN_EXACT = ebm.exact(optax.sgd(0.0))


def drop_seconds(history):
    return [{name: x for name, x in record.items() if name != "seconds"} for record in history]


@pytest.mark.parametrize("num_rows", [1, 9, 13])
def test_every_row_is_used_once_per_epoch(key, num_rows):
    rows = np.eye(13)[:num_rows]
    run = ebm.fit(
        key, MEAN_PROBE, ebm.rbm.init(key, np.eye(13), 2), rows, num_epochs=3, batch_size=10
    )
    assert [record["epoch"] for record in run.history] == [1, 2, 3]
    for record in run.history:
        np.testing.assert_allclose(record["mean"], rows.mean(0), atol=1e-6)


def test_fit_with_a_padded_last_batch_matches_a_manual_loop(key, bits):
    trainer = ebm.exact(optax.sgd(0.5))
    model = ebm.rbm.init(key, bits, 4)
    run = ebm.fit(key, trainer, model, bits[:13], num_epochs=1, batch_size=10, shuffle=False)
    state = jax.jit(trainer.init)(key, model, bits[:10])
    for batch in (bits[:10], bits[10:13]):
        state, _ = jax.jit(trainer.step)(state, batch)
    cases.assert_trees_close(run.model, state.model)


def test_rows_are_reshuffled_each_epoch(key):
    rows = np.eye(20)
    model = ebm.rbm.init(key, rows, 2)
    run = ebm.fit(key, FIRST_ROW_PROBE, model, rows, num_epochs=5, batch_size=2)
    assert len({tuple(record["info"]) for record in run.history}) == 5


def test_sample_weights_apply_with_batch_size_one(key):
    model = ebm.rbm.from_arrays([[0]], [0], [0])
    trainer = ebm.exact(ebm.default_optimizer(0.05))
    run = ebm.fit(key, trainer, model, [[0], [1]], weights=[1, 4], num_epochs=1000, batch_size=1)
    probability = np.exp(ebm.log_likelihood(key, run.model, [[1]]).log_likelihood)
    assert probability == pytest.approx(0.8, abs=0.01)


def test_batch_of_zero_weights_keeps_the_run_finite(key):
    rows = [[0, 0], [0, 1], [1, 0], [1, 1]]
    options = {"weights": [0, 0, 1, 1], "num_epochs": 3, "batch_size": 2, "shuffle": False}
    for trainer in (CD, make_probe_trainer(lambda model, batch: 1 / batch.weights.sum())):
        run = ebm.fit(key, trainer, ebm.rbm.init(key, rows, 2), rows, **options)
        chex.assert_tree_all_finite((run.model, run.state.offsets, run.history))


@pytest.mark.parametrize(
    ("binarize", "mean", "square"), [("sample", 0.3, 0.3), ("threshold", 0, 0), (None, 0.3, 0.09)]
)
def test_probabilities_are_binarized_for_each_batch(key, binarize, mean, square):
    rows = np.full((10, 4), 0.3)
    model = ebm.rbm.init(key, rows, 2)
    run = ebm.fit(key, MOMENTS_PROBE, model, rows, num_epochs=100, binarize=binarize)
    assert oracle.averages_to([record["info"] for record in run.history], np.array([mean, square]))


@pytest.mark.parametrize("batch_size", [1, 7, 130])
def test_metrics_do_not_depend_on_batching(key, bits, batch_size):
    model = ebm.rbm.init(key, bits, 4, weight_scale=1)
    run = ebm.fit(
        key, FROZEN_EXACT, model, bits, num_epochs=1, batch_size=batch_size, validation=bits
    )
    expected = ebm.log_likelihood(key, model, bits).log_likelihood
    assert run.history[0]["log_likelihood"] == pytest.approx(expected, rel=1e-6)
    assert run.history[0]["validation_log_likelihood"] == expected


def test_results_do_not_depend_on_segment_boundaries_or_data_storage(
    key, bits, tmp_path, monkeypatch
):
    fit = partial(ebm.fit, key, CD, ebm.rbm.init(key, bits, 4), num_epochs=5, batch_size=7)
    expected = fit(bits)
    np.save(tmp_path / "rows.npy", bits.astype(np.uint8))
    runs = [fit(bits, callbacks=[lambda run: None])]
    monkeypatch.setattr(loop, "_SEGMENT_SECONDS", 0)
    runs += [fit(bits)]
    monkeypatch.setattr(batches, "_MAX_RESIDENT_BYTES", 0)
    runs += [fit(scipy.sparse.csr_array(bits)), fit(np.load(tmp_path / "rows.npy", mmap_mode="r"))]
    for run in runs:
        cases.assert_trees_equal(run.state, expected.state)
        assert drop_seconds(run.history) == drop_seconds(expected.history)


@pytest.mark.parametrize("is_resident", [True, False])
@pytest.mark.parametrize("value", [1 - 1e-12, -127, 127, 128, -129, 0.5])
def test_packing_rows_into_bytes_changes_no_value(key, value, is_resident, monkeypatch):
    if not is_resident:
        monkeypatch.setattr(batches, "_MAX_RESIDENT_BYTES", 0)
    model = ebm.rbm.create(ebm.units.Gaussian.create(2), ebm.units.Bernoulli.create(1), [[0], [0]])
    run = ebm.fit(key, FIRST_ROW_PROBE, model, np.array([[value, 3]]), num_epochs=1)
    assert run.history[0]["info"] == [np.float32(value), 3]


def test_new_parameters_epochs_and_a_short_batch_do_not_retrace(key, bits):
    traces = []
    trainer = make_probe_trainer(lambda model, batch: traces.append(1) or {})
    for epochs in (2, 5):
        model = ebm.rbm.init(jax.random.fold_in(key, epochs), bits, 4)
        ebm.fit(key, trainer, model, bits, num_epochs=epochs, batch_size=60)
    assert len(traces) == 1


def test_early_stopping_keeps_the_best_model(key, bits):
    scores = iter([1, 3, 2, 2, 9])
    models = []
    monitor = ebm.Monitor("scripted", lambda model, rows, _: np.full(len(rows), next(scores)))
    options = {"validation": bits, "monitor": monitor, "patience": 2, "num_epochs": 9}
    callbacks = [lambda run: models.append(run.state.model)]
    run = ebm.fit(key, PCD, ebm.rbm.init(key, bits, 4), bits, callbacks=callbacks, **options)
    assert run.status == "early_stopped"
    assert [record["validation_scripted"] for record in run.history] == [1, 3, 2, 2]
    cases.assert_trees_equal(run.model, models[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("visible", "hidden", "name"),
    [
        ("bernoulli", 8, "log_likelihood"),
        ("bernoulli", 40, "pseudo_likelihood"),
        ("gaussian", 40, "rough_log_likelihood"),
    ],
)
def test_default_monitor_depends_on_unit_type_and_size(key, rng, visible, hidden, name):
    rows = rng.random((20, 30)) < 0.3
    model = ebm.rbm.init(key, rows, hidden, visible=visible)
    monitor = ebm.default_monitor(model)
    assert monitor.name == name
    baseline = ebm.independent_log_likelihood(model, rows)
    assert monitor.score(model, rows, None).mean() == pytest.approx(baseline, abs=0.5)


def test_keyboard_interrupt_returns_a_resumable_run(key, bits):
    def raise_interrupt(run):
        if len(run.history) == 2:
            raise KeyboardInterrupt

    fit = partial(ebm.fit, key, PCD, ebm.rbm.init(key, bits, 4), bits, num_epochs=4)
    with pytest.warns(UserWarning, match="interrupted at step 4"):
        run = fit(callbacks=[raise_interrupt])
    assert run.status == "interrupted"
    cases.assert_trees_equal(fit(resume=run).state, fit().state)


def test_resume_rejects_another_plan(key, bits):
    fit = partial(ebm.fit, key, PCD, ebm.rbm.init(key, bits, 4))
    run = fit(bits, num_epochs=2)
    assert fit(bits, num_epochs=3, resume=run).step == 6
    for rows, options, cause in [
        (1 - bits, {"num_epochs": 2}, "other data"),
        (bits, {"num_epochs": 1}, "epochs by stage"),
        (bits, {"num_epochs": 2, "batch_size": 5}, "batch_size"),
    ]:
        with pytest.raises(ebm.InputError, match=cause):
            fit(rows, resume=run, **options)


def test_resume_rejects_another_model_or_trainer(key, bits):
    model = ebm.rbm.init(key, bits, 4)
    run = ebm.fit(key, PCD, model, bits, num_epochs=1)
    for trainer, other in (
        (PCD, ebm.rbm.init(key, bits, 5)),
        (PCD, ebm.rbm.init(key, bits, 4, hidden="spin")),
        (ebm.pcd(penalties=[ebm.penalties.L2(1)]), model),
    ):
        with pytest.raises(ebm.InputError, match="another model or trainer"):
            ebm.fit(key, trainer, other, bits, num_epochs=2, resume=run)


def test_default_length_run_is_extensible_and_ignores_non_boolean_callback_results(key, bits):
    fit = partial(ebm.fit, key, PCD, ebm.rbm.init(key, bits, 4), bits, callbacks=[lambda run: 1.5])
    run = fit()
    assert fit(resume=run, num_epochs=run.plan.num_epochs + 1, patience=None).step > run.step > 100


@pytest.mark.parametrize(("judge_scores", "expected_record"), [((1, 0), 2), ((0, 1), 0)])
def test_monitor_judge_selects_between_the_last_and_the_best_model(
    key, bits, judge_scores, expected_record
):
    def make_scripted_score(*values):
        remaining = iter(values)
        return lambda model, rows, labels: np.full(len(rows), next(remaining))

    monitor = ebm.Monitor("cheap", make_scripted_score(3, 2, 1), make_scripted_score(*judge_scores))
    model = ebm.rbm.init(key, bits, 4)
    run = ebm.fit(key, PCD, model, bits, num_epochs=3, validation=bits, monitor=monitor)
    assert run.best_record == expected_record


def test_divergence_error_reports_the_exact_step(key, bits):
    def estimator(key, model, batch, count):
        scale = jnp.where(count == 76, jnp.nan, 0)
        return jax.tree.map(lambda x: x * scale, model), count + 1, {}

    trainer = ebm.make_trainer(estimator, init_estimator=lambda *_: jnp.zeros(()))
    with pytest.raises(ebm.DivergenceError, match="step 77") as raised:
        ebm.fit(key, trainer, ebm.rbm.init(key, bits, 4), bits, num_epochs=2, batch_size=1)
    assert raised.value.step == 77
    assert raised.value.run.step >= 64
    chex.assert_tree_all_finite(raised.value.run.model)


def test_nan_weights_and_invalid_options_are_rejected(key, bits):
    with pytest.raises(ebm.DivergenceError, match="step 0"):
        ebm.fit(key, PCD, ebm.rbm.from_arrays([[np.nan]], [0], [0]), [[1]])
    fit = partial(ebm.fit, key, PCD, ebm.rbm.init(key, bits, 4))
    for rows, options, message in [
        (255 * bits, {}, "0 to 255"),
        (bits, {"validation": 2 * bits}, "validation data"),
        (bits, {"num_epochs": 0}, "num_epochs"),
        (bits, {"batch_size": 2.5}, "batch_size"),
        (bits, {"num_epochs": 10**10}, "limit"),
        (bits, {"num_epochs": 1, "patience": 3}, "need validation"),
    ]:
        with pytest.raises(ebm.InputError, match=message):
            fit(rows, **options)


@pytest.mark.slow
def test_fit_and_likelihood_support_float64(key, bits):
    with jax.enable_x64():
        model, truth = cases.model_r()
        assert ebm.rbm.log_partition(model) == pytest.approx(truth.log_partition(), 1e-12)
        run = ebm.fit(key, PCD, ebm.rbm.init(key, bits, 4), bits, num_epochs=2)
        assert ebm.rbm.weights(run.model).dtype == np.float64
        assert ebm.log_likelihood(key, run.model, bits, method="annealing").converged
