"""`num_sweeps` takes a schedule in every trainer that has Markov chains."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ebm_jax as ebm
from tests import cases
from tests.extensions import plugins
from tests.extensions.plugins import ROWS

slow = pytest.mark.slow

TRAINERS = {
    "cd": partial(ebm.cd, centered=False),
    "pcd": partial(ebm.pcd, centered=False),
    "pt": partial(ebm.pt, centered=False, num_rungs=2),
    "ptt": partial(ebm.ptt, centered=False, reservoir_size=16),
    "up_down": ebm.up_down,
}


@pytest.mark.parametrize(
    "name", [x if x == "cd" else pytest.param(x, marks=slow) for x in TRAINERS]
)
def test_schedule_gives_the_update_of_its_current_value(key, name):
    model = plugins.make_rbm_case().model
    if name == "up_down":
        model = ebm.dbn.from_rbms([plugins.make_network([[0] * 3] * 2, {(0, 1): np.eye(3)}), model])
    rows = np.tile(ROWS, (8, 1))
    make_trainer = partial(TRAINERS[name], plugins.RECORDER)
    constant = make_trainer(num_sweeps=3)
    scheduled = make_trainer(num_sweeps=optax.piecewise_constant_schedule(3, {2: 2}))
    state = jax.jit(constant.init)(key, model, rows)
    steps = [jax.jit(trainer.step) for trainer in (constant, scheduled)]

    def step_both(index):
        return [step(state.replace(step=np.int32(index)), rows) for step in steps]

    for index in (0, 1):
        # `pt` averages its swap rates, and division by a constant count rounds differently.
        results = [(x.replace(key=None), info) for x, info in step_both(index)]
        cases.assert_trees_close(*results, 1e-6 if name == "pt" else 0)
    (first, first_info), (second, second_info) = step_both(2)
    assert second_info["sweeps"] - first_info["sweeps"] == pytest.approx(6 if name == "pt" else 3)
    assert plugins.compute_distance(first.optimizer_state, second.optimizer_state) > 0


@pytest.mark.parametrize("name", ["pcd", pytest.param("pt", marks=slow)])
def test_kernel_takes_the_scheduled_number_of_steps(key, name):
    def get_count(step):
        return jnp.array([0.0, 1.8, 4.2])[step]  # rounded, and at least 1

    trainer = TRAINERS[name](optax.sgd(0.1), num_sweeps=get_count, kernel=plugins.Metropolis())
    state, info = plugins.run_steps(trainer, key, plugins.make_neural_case().model, ROWS, 3)
    step_counts = np.asarray(optax.tree.get(state.estimator_state, "step_count"))
    assert (step_counts == 7).all()
    np.testing.assert_array_equal(info["sweeps"], step_counts.size * np.array([1, 2, 4]))


@slow
def test_constant_schedule_gives_the_run_of_its_number(key):
    model = plugins.make_rbm_case().model
    first, second = (
        ebm.fit(key, ebm.pcd(optax.sgd(0.1), num_sweeps=count), model, ROWS, num_epochs=4)
        for count in (1, optax.constant_schedule(1))
    )
    cases.assert_trees_equal(first.state, second.state)
    assert [record["sweeps"] for record in second.history] == [1, 2, 3, 4]
