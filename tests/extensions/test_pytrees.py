"""`make_trainer`, `descent`, `fit` and `sweep` train any pytree of parameters."""

from typing import NamedTuple

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ebm_jax as ebm
from ebm_jax.units import Frozen
from tests import cases
from tests.extensions import plugins
from tests.extensions.plugins import run_steps

slow = pytest.mark.slow


class Affine(NamedTuple):
    matrix: object
    bias: object


class NonNegative(NamedTuple):
    value: object

    def projected(self):
        return NonNegative(jnp.maximum(self.value, 0))


DENSE = flax.linen.Dense(1)
# The initial parameters, and the function (parameters, rows) -> (rows,) that they define.
REGRESSORS = {
    "array": (np.zeros(3, "f"), lambda p, x: x @ p[:2] + p[2]),
    "dict": ({"w": [0.0, 0.0], "b": 0.0}, lambda p, x: x @ jnp.stack(p["w"]) + p["b"]),
    "named_tuple": (Affine(np.zeros(2), np.zeros(())), lambda p, x: x @ p.matrix + p.bias),
    "linen": (
        {"params": {"kernel": np.zeros((2, 1), "f"), "bias": np.zeros(1, "f")}},
        lambda p, x: DENSE.apply(p, x)[:, 0],
    ),
    "frozen_float": (
        {"w": np.zeros(3, "f"), "scale": Frozen(np.float32(1.25))},
        lambda p, x: p["scale"].value * (x @ p["w"][:2] + p["w"][2]),
    ),
    "frozen_integer": (
        {"w": np.zeros(3, "f"), "order": Frozen(np.int32([1, 0]))},
        lambda p, x: x[:, p["order"].value] @ p["w"][:2] + p["w"][2],
    ),
}
OPTIMIZER = optax.sgd(0.2, momentum=0.8)


@pytest.fixture
def regression(rng):
    """Rows in (0, 1), which must not be binarized, their targets, and sample weights."""
    rows = rng.uniform(0.01, 0.99, (40, 2))
    return rows, rows @ [2, -1] + 0.5 + 0.3 * rng.normal(size=40), rng.uniform(0.1, 2, 40)


def solve_least_squares(rows, targets, weights):
    """Return the predictions of the weighted least-squares fit."""
    design = np.column_stack([rows, np.ones(len(rows))])
    roots = np.sqrt(weights)
    return design @ np.linalg.lstsq(design * roots[:, None], targets * roots)[0]


def make_loss(predict):
    return lambda key, parameters, batch: (predict(parameters, batch.values) - batch.labels) ** 2


@pytest.mark.parametrize("name", REGRESSORS)
def test_descent_reaches_weighted_least_squares(key, regression, name):
    rows, targets, weights = regression
    parameters, predict = REGRESSORS[name]
    batch = ebm.Batch(rows, weights, labels=targets)
    state, _ = run_steps(ebm.descent(make_loss(predict), OPTIMIZER), key, parameters, batch, 400)
    assert jax.tree.structure(state.model) == jax.tree.structure(parameters)
    predictions = jax.jit(predict)(state.model, rows)
    np.testing.assert_allclose(predictions, solve_least_squares(*regression), atol=1e-3)
    if name == "frozen_float":
        assert state.model["scale"].value == 1.25


def test_make_trainer_projects_freezes_and_carries_the_estimator_state(key):
    def estimate(key, model, batch, count):
        return jax.tree.map(lambda x: x - batch.average(batch.values), model), count + 1, {}

    model = {"free": np.ones(2), "nested": [NonNegative(np.ones(2))], "fixed": Frozen(np.ones(2))}
    optimizer = optax.chain(optax.add_decayed_weights(1.0), optax.sgd(0.25))
    trainer = ebm.make_trainer(estimate, optimizer, init_estimator=lambda *_: jnp.zeros(()))
    state, _ = run_steps(trainer, key, model, np.array([[-4.0, 6.0]]), 30)
    np.testing.assert_allclose(state.model["free"], [-2, 3], rtol=1e-5)
    np.testing.assert_allclose(state.model["nested"][0].value, [0, 3], rtol=1e-5)
    np.testing.assert_array_equal(state.model["fixed"].value, 1)
    assert state.estimator_state == 30


def test_projected_parameter_leaves_its_boundary(key):
    def compute_loss(key, model, batch):
        return jnp.square(batch.values - model.value).sum(-1)

    trainer = ebm.descent(compute_loss, optax.sgd(0.25))
    state, _ = run_steps(trainer, key, NonNegative(np.float32([1, 0])), np.array([[-2, 3]]), 40)
    np.testing.assert_allclose(state.model.value, [0, 3], rtol=1e-5)


def test_learned_integer_is_rejected(key):
    with pytest.raises(ebm.InputError, match="Frozen"):
        ebm.descent(make_loss(None)).init(key, {"count": 1}, plugins.ROWS)


@pytest.mark.parametrize("name", ["linen", pytest.param("frozen_integer", marks=slow)])
def test_fit_uses_labels_and_weights_and_validates_by_the_loss(key, regression, name, tmp_path):
    rows, targets, weights = regression
    parameters, predict = REGRESSORS[name]
    run = ebm.fit(
        key,
        ebm.descent(make_loss(predict), OPTIMIZER),
        parameters,
        rows,
        labels=targets,
        weights=weights,
        num_epochs=400,
        validation=rows[:10],
        validation_labels=targets[:10],
        validation_weights=weights[:10],
        callbacks=[ebm.RunFolder(tmp_path)],
    )
    expected = solve_least_squares(*regression)
    np.testing.assert_allclose(jax.jit(predict)(run.state.model, rows), expected, atol=1e-3)
    scores = [record["validation_negative_loss"] for record in run.history]
    for model, score in (run.state.model, scores[-1]), (run.model, max(scores)):
        errors = np.square(np.asarray(jax.jit(predict)(model, rows)) - targets)
        assert score == pytest.approx(-np.average(errors[:10], weights=weights[:10]), rel=1e-4)
    cases.assert_trees_equal(ebm.load(tmp_path), run.model)


@slow
def test_fit_has_a_default_length_and_split(key, rng):
    rows = rng.normal(size=(400, 2))
    targets = rows @ [2, -1] + 0.3 * rng.normal(size=400)
    parameters, predict = REGRESSORS["dict"]
    trainer = ebm.descent(make_loss(predict), ebm.default_optimizer(0.02))
    run = ebm.fit(key, trainer, parameters, rows, labels=targets)
    assert run.is_done
    assert run.plan.num_rows < len(rows)
    assert "validation_negative_loss" in run.history[-1]
    assert run.history[-1]["loss"] < 0.25


@pytest.mark.parametrize("runs_at_once", [None, pytest.param(4, marks=slow)])
def test_sweep_reports_the_test_loss_of_each_run(regression, runs_at_once):
    rows, targets, weights = regression
    parameters, predict = REGRESSORS["named_tuple"]

    def make(key, rate):
        return ebm.descent(make_loss(predict), optax.sgd(rate)), parameters

    results = ebm.sweep(
        make,
        rows[:30],
        {"rate": [0.05, 0.2]},
        seeds=2,
        labels=targets[:30],
        weights=weights[:30],
        test=rows[30:],
        test_labels=targets[30:],
        num_epochs=5,
        runs_at_once=runs_at_once,
    )
    design = np.column_stack([rows, np.ones(len(rows))])
    assert len(results.rows) == 4
    for index, row in enumerate(results.rows):
        expected = np.zeros(3)
        for _ in range(5):
            gradients = 2 * design * (design @ expected - targets)[:, None]
            expected -= row["rate"] * np.average(gradients[:30], 0, weights[:30])
        np.testing.assert_allclose(np.hstack(results.model(index)), expected, atol=1e-5)
        test_loss = np.square(design @ expected - targets)[30:].mean()
        assert row["test_loss"] == pytest.approx(test_loss, rel=1e-4)


@slow
@pytest.mark.parametrize("runs_at_once", [None, 2])
def test_sweep_varies_a_setting_of_a_kernel(runs_at_once):
    def make(key, flip_probability):
        kernel = plugins.Metropolis(flip_probability=flip_probability)
        return ebm.pcd(optax.sgd(0.01), kernel=kernel), plugins.make_neural_case().model

    settings = {"flip_probability": [0.0, 0.5]}
    results = ebm.sweep(make, plugins.ROWS, settings, 1, num_epochs=2, runs_at_once=runs_at_once)
    idle, moving = (outcome.history[-1]["acceptance_rate"] for outcome in results.outcomes)
    assert idle == pytest.approx(1)
    assert moving < 0.9
