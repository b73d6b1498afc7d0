"""The trainers that models define accept a schedule for `num_sweeps`."""

from functools import partial

import jax
import numpy as np
import optax
import pytest

import ebm_jax as ebm
from tests import cases

SCHEDULE = optax.linear_schedule(1, 5, transition_steps=2)


def run_updates(key, trainer, model, batch):
    """Return the state before, and the info of, each of three updates."""
    states = [jax.jit(trainer.init)(key, model, batch)]
    step = jax.jit(trainer.step)
    infos = []
    for _ in range(3):
        state, info = step(states[-1], batch)
        states.append(state)
        infos.append(info)
    return states, infos


@pytest.mark.parametrize("persistent", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_hybrid_follows_a_sweep_schedule(key, bits, kinds, persistent):
    model = ebm.classifier.init(key, 12, 3, labels=kinds)
    trainer = ebm.classifier.hybrid(num_sweeps=SCHEDULE, persistent=persistent)
    _, infos = run_updates(key, trainer, model, ebm.Batch.of(bits).replace(labels=kinds))
    assert [info["sweeps"] for info in infos] == [1, 3, 5]


def test_unlearning_follows_a_sweep_schedule(key, rng):
    patterns = rng.choice([-1.0, 1.0], (20, 100))
    make_trainer = partial(ebm.hopfield.unlearning, optax.sgd(0.1), noise=0.5)
    model = ebm.hopfield.store(patterns)
    states, _ = run_updates(key, make_trainer(num_sweeps=SCHEDULE), model, patterns)
    step = jax.jit(make_trainer(num_sweeps=3).step)
    cases.assert_trees_close(step(states[1], patterns)[0].model, states[2].model)
    assert not np.allclose(step(states[0], patterns)[0].model.weights, states[1].model.weights)


@pytest.mark.parametrize("make_trainer", [ebm.classifier.hybrid, ebm.hopfield.unlearning])
def test_zero_sweeps_are_rejected(make_trainer):
    with pytest.raises(ebm.InputError, match="num_sweeps"):
        make_trainer(num_sweeps=0)
