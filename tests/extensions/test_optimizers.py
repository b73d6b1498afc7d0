"""Optimizers that need more than gradients give the results of a plain optax loop."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ebm_jax as ebm
from tests import cases
from tests.extensions import plugins
from tests.extensions.plugins import ROWS, compute_distance, run_steps

slow = pytest.mark.slow

START = {"matrix": np.float32([[1, -1], [0.5, 2], [0, 1]]), "bias": np.float32([0.5, -0.5])}
WEIGHTS = np.float32([9, 1, 1, 3, 2, 1, 1, 7])
BATCH = ebm.Batch(ROWS, WEIGHTS)
SCHEDULE_FREE = {
    "adamw": optax.contrib.schedule_free_adamw(0.05, warmup_steps=3, weight_decay=0.1),
    "sgd": optax.contrib.schedule_free_sgd(0.2),
}
LOOKAHEAD = optax.lookahead(optax.adam(0.05), sync_period=3, slow_step_size=0.5)


def compute_loss(key, parameters, batch):
    outputs = jnp.tanh(batch.values @ parameters["matrix"] + parameters["bias"])
    return jnp.square(outputs - batch.values[:, 1:] / 2).sum(-1)


def compute_mean_loss(parameters):
    return BATCH.average(compute_loss(None, parameters, BATCH))


def run_optax_loop(optimizer, parameters, num_steps, loss=compute_mean_loss):
    """Return the final parameters and optimizer state."""

    def step(carry, _):
        parameters, state = carry
        value, grads = jax.value_and_grad(loss)(getattr(parameters, "fast", parameters))
        update = optax.with_extra_args_support(optimizer).update
        updates, state = update(grads, state, parameters, value=value)
        return (optax.apply_updates(parameters, updates), state), None

    def run(parameters):
        return jax.lax.scan(step, (parameters, optimizer.init(parameters)), length=num_steps)[0]

    return jax.jit(run)(parameters)


def compute_excess_loss(model):
    """Return the Kullback-Leibler divergence from `BATCH` to a Bernoulli RBM."""
    arrays = jax.device_get((ebm.rbm.weights(model), *(layer.bias for layer in model.layers)))
    probabilities = WEIGHTS / WEIGHTS.sum()
    log_likelihoods = cases.bernoulli_rbm(*arrays)[1].log_likelihoods()
    return probabilities @ (np.log(probabilities) - log_likelihoods)


@pytest.mark.parametrize(
    "optimizer",
    [optax.adam(0.1), pytest.param(ebm.default_optimizer(0.1, 0.1), marks=slow)],
    ids=["adam", "default"],
)
def test_multi_steps_equals_the_larger_batch(key, optimizer):
    def train(optimizer, batches):
        trainer = ebm.descent(compute_loss, optimizer)
        state = trainer.init(key, START, batches[0], len(batches))
        return jax.lax.scan(trainer.step, state, batches)[0].model

    batches = np.tile(ROWS, (6, 1, 1))
    expected = jax.jit(partial(train, optimizer))(batches)
    accumulating = optax.MultiSteps(optimizer, 2)
    cases.assert_trees_close(
        jax.jit(partial(train, accumulating))(batches.reshape(12, 4, 3)), expected
    )


@slow
def test_multi_steps_equals_the_larger_batch_in_a_weighted_fit(key):
    def fit(optimizer, batch_size):
        options = {"weights": WEIGHTS, "batch_size": batch_size, "num_epochs": 5}
        return ebm.fit(key, ebm.descent(compute_loss, optimizer), START, ROWS, **options).model

    optimizer = optax.adam(0.1)
    cases.assert_trees_close(fit(optax.MultiSteps(optimizer, 2), 4), fit(optimizer, 8))


def test_lookahead_gives_the_slow_parameters(key):
    state, _ = run_steps(ebm.descent(compute_loss, LOOKAHEAD), key, START, BATCH, 20)
    expected, _ = run_optax_loop(LOOKAHEAD, optax.LookaheadParams.init_synced(START), 20)
    cases.assert_trees_close(state.model, expected.slow)
    assert compute_distance(expected.slow, expected.fast) > 0.01


@pytest.mark.parametrize("name", [pytest.param("adamw", marks=slow), "sgd"])
def test_schedule_free_gives_the_evaluation_parameters(key, name):
    optimizer = SCHEDULE_FREE[name]
    state, _ = run_steps(ebm.descent(compute_loss, optimizer), key, START, BATCH, 20)
    iterate, optimizer_state = run_optax_loop(optimizer, START, 20)
    expected = jax.jit(optax.contrib.schedule_free_eval_params)(optimizer_state, iterate)
    cases.assert_trees_close(state.model, expected)
    assert compute_distance(expected, iterate) > 1e-3


@slow
def test_schedule_free_fit_of_an_uncentered_rbm_matches_optax(key):
    def compute_negative_log_likelihood(model):
        energies = ebm.rbm.free_energy(model, ROWS)
        return BATCH.average(energies) + jax.nn.logsumexp(-energies)

    optimizer = SCHEDULE_FREE["adamw"]
    model = plugins.make_rbm_case().model
    trainer = ebm.exact(optimizer, centered=False)
    run = ebm.fit(key, trainer, model, ROWS, weights=WEIGHTS, num_epochs=30)
    iterate, state = run_optax_loop(optimizer, model, 30, compute_negative_log_likelihood)
    expected = jax.jit(optax.contrib.schedule_free_eval_params)(state, iterate)
    cases.assert_trees_close(run.model, expected, 1e-4)


@slow
@pytest.mark.parametrize(
    ("name", "optimizer_name"),
    [("pcd", "lookahead"), ("greedy", "schedule_free"), ("ptt", "schedule_free")],
)
def test_optimizer_with_evaluation_parameters_learns_centered(key, name, optimizer_name):
    optimizer = {"lookahead": LOOKAHEAD, "schedule_free": optax.contrib.schedule_free_adamw(0.1)}
    make_trainer = partial(ebm.ptt, reservoir_size=200) if name == "ptt" else ebm.pcd
    trainer = make_trainer(optimizer[optimizer_name], num_sweeps=2, centered=True)
    model = plugins.make_rbm_case().model
    if name == "greedy":
        top = plugins.make_network([[0, 0]] * 2, {(0, 1): np.eye(2)})
        state, _ = run_steps(
            ebm.greedy(trainer, 0), key, ebm.dbn.from_rbms([model, top]), BATCH, 600
        )
        model = ebm.dbn.to_rbms(state.model)[0]
    else:
        model = run_steps(trainer, key, model, BATCH, 600)[0].model
    assert compute_excess_loss(model) < 0.05  # independent units reach 0.3


def test_reduce_on_plateau_monitors_the_loss_of_descent(key):
    plateau = optax.contrib.reduce_on_plateau(factor=0.5, patience=2, rtol=0.1)
    optimizer = optax.chain(optax.sgd(0.3), plateau)
    state, _ = run_steps(ebm.descent(compute_loss, optimizer), key, START, BATCH, 20)
    expected = run_optax_loop(optimizer, START, 20)
    cases.assert_trees_close((state.model, state.optimizer_state), expected)
    assert optax.tree.get(state.optimizer_state, "scale") < 0.5


@slow
def test_reduce_on_plateau_reduces_the_learning_rate_of_pcd_after_learning(key):
    plateau = optax.contrib.reduce_on_plateau(factor=0.5, patience=3, accumulation_size=30)
    trainer = ebm.pcd(optax.chain(optax.adam(0.05), plateau), num_sweeps=2)
    state, _ = run_steps(trainer, key, plugins.make_rbm_case().model, BATCH, 1500)
    assert optax.tree.get(state.optimizer_state, "scale") < 1
    assert compute_excess_loss(state.model) < 0.05


@pytest.mark.parametrize("make_trainer", [ebm.mple, pytest.param(ebm.exact, marks=slow)])
def test_lbfgs_recovers_the_generating_model(key, make_trainer):
    parameters = plugins.BIASES[:1], {(0, 0): np.array([[0, 1, -0.7], [0, 0, 1.4], [0, 0, 0]])}
    case = plugins.make_stack_case(*parameters)
    start = jax.tree.map(np.zeros_like, case.model)
    batch = ebm.Batch(ROWS, case.probabilities)
    state, _ = run_steps(make_trainer(optax.lbfgs()), key, start, batch, 30)
    assert compute_distance(state.model, case.model) < 0.02


@slow
def test_lbfgs_fit_of_an_rbm_stays_at_the_optimum(key):
    model = plugins.make_rbm_case().model
    trainer = ebm.exact(optax.lbfgs())
    run = ebm.fit(key, trainer, model, ROWS, weights=WEIGHTS, num_epochs=200)
    assert compute_excess_loss(run.model) < 0.01


@pytest.mark.parametrize("make_trainer", [ebm.cd, ebm.pcd, ebm.ptt])
def test_lbfgs_is_rejected_without_a_loss(key, make_trainer):
    with pytest.raises(ebm.InputError, match="line search"):
        jax.eval_shape(make_trainer(optax.lbfgs()).init, key, plugins.make_rbm_case().model, ROWS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [
        optax.contrib.sophia(0.05),
        optax.contrib.sam(optax.adam(0.1), optax.chain(optax.contrib.normalize(), optax.sgd(0.01))),
    ],
    ids=["sophia", "sam"],
)
def test_optimizer_with_its_own_keyword_arguments_learns(key, bits, optimizer):
    model = ebm.rbm.init(key, bits, 4)
    run = ebm.fit(key, ebm.exact(optimizer), model, bits, num_epochs=300)
    baseline = ebm.independent_log_likelihood(model, bits)
    assert float(ebm.log_likelihood(key, run.model, bits)) > baseline + 1.5
