import csv
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import ebm_jax as ebm
from ebm_jax.fitting import batches, executors
from ebm_jax.sweeps import runner
from tests import cases

RATES = {"rate": [0.05, 0.2]}
EXECUTION_MODES = {
    "threads": {},
    "vectorized": {"runs_at_once": 3, "devices": min(2, jax.device_count())},
}
parametrize_execution = pytest.mark.parametrize(
    "execution", EXECUTION_MODES.values(), ids=EXECUTION_MODES
)


def compute_squared_error(key, mean, batch):
    return jnp.square(batch.values - mean).sum(-1)


@pytest.fixture
def make(bits):
    def make(key, rate=0.1, momentum=0.0, hidden=3, method="pcd"):
        trainer = getattr(ebm, method)(optax.sgd(rate, momentum), num_sweeps=2)
        return trainer, ebm.rbm.init(key, bits, hidden)

    return make


@pytest.fixture
def count_compilations(caplog):
    """A function that returns execution many training programs have been compiled."""
    jax.config.update("jax_log_compiles", True)
    yield lambda: sum(x.startswith("Compiling jit(_train") for x in caplog.messages)
    jax.config.update("jax_log_compiles", False)


def read_table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@parametrize_execution
@pytest.mark.slow
def test_runs_match_fit_and_float_settings_share_a_compilation(
    make, bits, count_compilations, execution
):
    grid = RATES | {"momentum": [0, 0.5], "hidden": [2, 3]}
    results = ebm.sweep(make, bits, grid, 2, num_epochs=2, validation=0.2, **execution)
    assert count_compilations() == 2
    for index in (0, 7, 13):
        run = results.outcomes[index]
        make_key, fit_key, _ = ebm.run_keys(run.seed)
        expected = ebm.fit(
            fit_key, *make(make_key, **run.settings), bits, num_epochs=2, validation=0.2
        )
        cases.assert_trees_close(results.model(index), expected.model)
        assert run.row["validation_log_likelihood"] == pytest.approx(expected.best_score, abs=1e-4)
        assert [x["sweeps"] for x in run.history] == [4, 8]
    assert {row["shared_by"] for row in results.rows} == ({2, 3} if execution else {1})


@pytest.mark.parametrize("kind", ["ptt", "deep", "vae"])
@pytest.mark.slow
def test_other_trainers_are_vectorized_with_streamed_rows(bits, kinds, kind, monkeypatch):
    def make(key, rate):
        optimizer = optax.sgd(rate)
        if kind == "vae":
            return ebm.vae.trainer(optimizer), ebm.vae.init(key, bits, [2])
        if kind == "ptt":
            return ebm.ptt(optimizer, num_sweeps=1, reservoir_size=20), ebm.rbm.init(key, bits, 2)
        unroll = partial(ebm.feedforward.unroll, labels=kinds)
        last = ebm.Stage("tune", ebm.backprop(optimizer, dropout=rate), convert=unroll)
        stages = ebm.greedy_stages(1, ebm.cd(optimizer), for_dbm=True)
        return [*stages, last], ebm.dbn.init(key, bits, [3]), {"labels": kinds}

    monkeypatch.setattr(batches, "_MAX_RESIDENT_BYTES", 0)
    monitor = ebm.Monitor("constant", lambda model, rows, _: np.zeros(13))
    options = {"num_epochs": 2, "validation": 0.1, "monitor": monitor, "score": lambda *_, **__: {}}
    results = ebm.sweep(make, bits, RATES, [4], runs_at_once=2, **options)
    trainer, model, *extra_options = make(ebm.run_keys(4)[0], 0.2)
    del options["score"]
    expected = ebm.fit(
        ebm.run_keys(4)[1],
        trainer,
        model,
        bits,
        **options,
        **(extra_options[0] if extra_options else {}),
    )
    cases.assert_trees_close(results.model(1), expected.model, 1e-4)


@pytest.mark.slow
def test_seed_fixes_initial_weights_and_batch_order_across_methods(make, bits):
    initial_weights = {}

    class RecordInitialWeights(ebm.Callback):
        def on_start(self, run):
            weights = np.asarray(ebm.rbm.weights(run.model))
            initial_weights.setdefault(tuple(run.plan.seed), []).append(weights)

    def make_with_callback(key, **settings):
        return *make(key, **settings), {"callbacks": [RecordInitialWeights()]}

    ebm.sweep(make_with_callback, bits, {"method": ["cd", "pcd"]}, 2, num_epochs=1)
    (first, second), (other, _) = initial_weights.values()
    np.testing.assert_array_equal(first, second)
    assert (first != other).all()


@parametrize_execution
@pytest.mark.slow
def test_diverged_run_does_not_affect_other_runs(rng, execution):
    rows = rng.normal(size=(40, 3))

    def make(key, rate):
        return ebm.cd(optax.sgd(rate)), ebm.rbm.init(key, rows, 2)

    results = ebm.sweep(make, rows, {"rate": [1e6, 0.01]}, 1, num_epochs=20, **execution)
    assert [row["status"] for row in results.rows] == ["diverged", "finished"]
    assert "diverged at step" in results.rows[0]["error"]
    assert [(x["runs"], x["diverged"]) for x in results.summary()] == [(0, 1), (1, 0)]
    make_key, fit_key, _ = ebm.run_keys(0)
    expected = ebm.fit(fit_key, *make(make_key, 0.01), rows, num_epochs=20)
    cases.assert_trees_close(results.model(1), expected.model)
    with pytest.raises(ebm.InputError, match="its status is diverged"):
        results.model(0)


@pytest.mark.slow
def test_make_can_branch_on_a_float_and_read_the_key(bits):
    def make(key, rate, decay):
        scale = 1 + int(jax.random.bits(key)) % 100 / 100
        penalties = [ebm.penalties.L2(decay)] if decay > 0.1 else []
        return ebm.exact(optax.sgd(scale * rate), penalties=penalties), ebm.rbm.init(key, bits, 2)

    results = ebm.sweep(make, bits, RATES | {"decay": [0.05, 1]}, 2, num_epochs=1)
    make_key, fit_key, _ = ebm.run_keys(1)
    expected = ebm.fit(fit_key, *make(make_key, 0.2, 1.0), bits, num_epochs=1)
    cases.assert_trees_close(results.model(-1), expected.model)


# Each maps the setting 1.0 to 1 and the setting 2.0 to 2, and fails on a tracer.
CONCRETE_USES = {
    "round": lambda x: len(range(round(x))),
    "format-spec": lambda x: float(f"{x:.1f}"),
    "parsed-string": lambda x: float(f"{x}"),
    "dict-key": lambda x: {1.0: 1, 2.0: 2}[x],
    "formatted-dict-key": lambda x: {"1.0": 1, "2.0": 2}[f"{x}"],
}


@pytest.mark.parametrize("get_scale", CONCRETE_USES.values(), ids=CONCRETE_USES)
def test_concretely_used_float_splits_runs_and_other_floats_stay_traced(
    get_scale, count_compilations
):
    def make(key, rate, scale):
        return ebm.descent(compute_squared_error, optax.sgd(rate * get_scale(scale))), jnp.zeros(1)

    results = ebm.sweep(make, [[1], [3]], RATES | {"scale": [1.0, 2.0]}, 1, num_epochs=1)
    means = [results.model(index)[0] for index in range(4)]
    np.testing.assert_allclose(means, [0.2, 0.4, 0.8, 1.6], rtol=1e-6)  # 4 × the learning rate
    assert count_compilations() == 2


@pytest.mark.slow
def test_default_vectorized_width_follows_the_memory_estimate(monkeypatch):
    model = jnp.zeros((2**6, 2**12))
    rows = np.full((2**10, 2**12), 2.5, np.float32)  # 16 times the model's size, shared by all runs
    estimates = []
    estimate_memory = executors.estimate_memory

    def record_estimate(*arguments):
        estimates.append(estimate_memory(*arguments))
        return estimates[-1]

    def compute_loss(key, model, batch):
        return compute_squared_error(key, model[0], batch)

    def make(key, rate):
        return ebm.descent(compute_loss, optax.sgd(rate)), model

    def get_widths(num_devices):
        options = {"num_epochs": 1, "batch_size": 16, "score": lambda *_, **__: {}}
        results = ebm.sweep(make, rows, RATES, 2, devices=num_devices, **options)
        np.testing.assert_allclose([results.model(i)[0, 0] for i in range(4)], 2.5, rtol=2e-3)
        return {row["shared_by"] for row in results.rows}

    monkeypatch.setattr(executors, "estimate_memory", record_estimate)
    assert get_widths(1) == {4}
    assert 4 * model.nbytes <= estimates[0] < rows.nbytes
    stats = jax.devices()[0].memory_stats() or {"bytes_limit": 2**32}
    free_bytes = stats["bytes_limit"] - stats.get("bytes_in_use", 0)
    monkeypatch.setattr(runner, "_MEMORY_FRACTION", 2.5 * estimates[0] / free_bytes)
    assert get_widths(1) == {2}
    monkeypatch.setattr(runner, "_MEMORY_FRACTION", 0)
    num_devices = min(2, jax.device_count())
    assert get_widths(num_devices) == {num_devices}  # at least one run per device


@parametrize_execution
@pytest.mark.slow
def test_resumed_sweep_repeats_no_step_and_accepts_more_seeds(make, bits, tmp_path, execution):
    steps = []

    def make_with_callback(key, rate):
        return *make(key, rate), {"callbacks": [lambda run: steps.append(run.step)]}

    sweep = partial(
        ebm.sweep,
        make_with_callback,
        bits,
        RATES,
        num_epochs=6,
        validation=0.2,
        patience=2,
        **execution,
    )
    stopped = sweep(2, folder=tmp_path, should_stop=lambda: len(steps) >= 5)
    assert "pending" in {row["status"] for row in stopped.rows}
    resumed = sweep(3, folder=tmp_path, resume=True)
    assert len(steps) == sum(len(run.history) for run in resumed.outcomes)
    expected = sweep(3)
    for index in range(6):
        cases.assert_trees_close(resumed.model(index), expected.model(index))
    stored = read_table(tmp_path / "results.csv")
    scores = [row["validation_log_likelihood"] for row in resumed.rows]
    assert [float(row["validation_log_likelihood"]) for row in stored] == scores
    assert (tmp_path / stored[0]["folder"] / "metrics.jsonl").exists()


@pytest.mark.slow
def test_vectorized_runs_keep_their_own_plans(make, bits):
    def make_with_validation(key, fraction):
        return *make(key, method="cd"), {"validation": fraction}

    def score(*_, **__):
        return {"num_dead_units": 3, "converged": False}

    options = {"num_epochs": 2, "batch_size": 13, "runs_at_once": 2, "score": score}
    results = ebm.sweep(make_with_validation, bits, {"fraction": [0.5, 0.1]}, 1, **options)
    assert [[x["step"] for x in run.history] for run in results.outcomes] == [[5, 10], [9, 18]]
    summary = results.summary()[0]
    assert (summary["validation_num_dead_units"], summary["not_converged"]) == (3, 1)


def test_invalid_float_setting_is_rejected_before_any_training(bits):
    def make(key, dropout):
        return ebm.autoencoder.trainer(input_dropout=dropout), ebm.autoencoder.init(key, bits, [2])

    with pytest.raises(ebm.InputError, match="input_dropout"):
        ebm.sweep(make, bits, {"dropout": [0.1, 1.5]}, on_run=pytest.fail)


@pytest.mark.slow
def test_shards_share_one_table_and_mismatched_sweeps_are_rejected(make, bits, tmp_path):
    sweep = partial(ebm.sweep, make, settings=RATES, seeds=2, folder=tmp_path, num_epochs=1)
    first = sweep(bits, shard=(1, 2))
    assert [row["status"] for row in first.rows] == ["pending", "finished"] * 2
    sweep(bits, shard=(0, 2), settings={"rate": [0.2]})
    rows = read_table(tmp_path / "results.csv")
    assert sorted((row["rate"], row["seed"]) for row in rows) == [
        ("0.05", "1"),
        ("0.2", "0"),
        ("0.2", "1"),
    ]
    for message, call in {
        "already holds a sweep": lambda: sweep(bits),
        "its data is": lambda: sweep(bits[::-1], resume=True),
        "its num_epochs is 1, not 2": lambda: sweep(bits, resume=True, num_epochs=2),
        "its score is": lambda: sweep(bits, resume=True, score=partial(ebm.evaluate, num_draws=9)),
        "list of settings": lambda: sweep(bits, resume=True, settings={"hidden": [2]}),
    }.items():
        with pytest.raises(ebm.InputError, match=message):
            call()


@pytest.mark.slow
def test_summary_plots_and_csv_match_the_runs(bits, tmp_path):
    def make(key, name):
        return ebm.cd(), ebm.rbm.init(key, bits, 2)

    settings = [{"name": "=1+1"}, {"name": "$\\bad$"}]
    results = ebm.sweep(
        make, bits, settings, 3, test=bits[:9], validation=0.2, num_epochs=3, folder=tmp_path
    )
    values = [row["test_log_likelihood"] for row in results.where(name="=1+1").rows]
    low, high = stats.t.interval(0.95, 2, np.mean(values), stats.sem(values))
    summary = results.summary()[0]
    assert summary["test_log_likelihood"] == pytest.approx((high + low) / 2)
    assert summary["test_log_likelihood_ci"] == pytest.approx((high - low) / 2)
    assert read_table(tmp_path / "results.csv")[0]["name"] == "'=1+1"

    axes = ebm.plots.curves(results, against="sweeps")
    histories = [
        [x["validation_log_likelihood"] for x in run.history] for run in results.outcomes[:3]
    ]
    np.testing.assert_allclose(axes.lines[0].get_xydata().T, [[2, 4, 6], np.mean(histories, 0)])
    for suffix, magic in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}.items():
        ebm.plots.save(
            tmp_path / f"a.{suffix}", axes if suffix == "png" else ebm.plots.summary(results)
        )
        assert (tmp_path / f"a.{suffix}").read_bytes().startswith(magic)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"rte": [0.1]}, {}, "cannot take the settings"),
        ({"rate": 0.1}, {}, "list of values"),
        ({"rate": [0, 0.0]}, {}, "listed twice"),
        ({"rate": [math.nan]}, {}, "must be a number"),
        ({"rate": range(10**9)}, {}, "10,000 runs"),
        ({"hidden": [2, 0]}, {}, "hidden units"),
        (RATES, {"test": [[1, 0]]}, "in the test data"),
        (RATES, {"epochs": 3}, "option of fit"),
        (RATES, {"shard": (2, 2)}, "numbered from 0"),
        (RATES, {"devices": 99}, "JAX sees"),
    ],
)
def test_invalid_sweep_is_rejected_before_anything_is_written(
    make, bits, tmp_path, settings, options, message
):
    with pytest.raises(ebm.InputError, match=message):
        ebm.sweep(make, bits, settings, folder=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
