from functools import partial

import jax
import numpy as np
import optax
import pytest

import ebm_jax as ebm
from tests import cases
from tests.fitting.test_fit import drop_seconds

pytestmark = pytest.mark.slow

CD = ebm.cd()
map_over_devices = partial(jax.pmap, axis_name="devices")


class StopAtStep(ebm.Callback):
    def __init__(self, step):
        self.step = step

    def on_progress(self, run):
        return run.step >= self.step


def test_resume_from_any_stage_is_bitwise_identical(key, bits, kinds, tmp_path):
    model = ebm.dbn.init(key, bits, [5, 4])
    stages = [
        *ebm.greedy_stages(model, [CD, ebm.pcd()], for_dbm=True),
        ebm.Stage("joint", ebm.pcd(), convert=ebm.dbm.from_stack),
        ebm.Stage("labels", ebm.backprop(), 3, partial(ebm.feedforward.unroll, labels=kinds)),
    ]
    options = {"labels": kinds, "num_epochs": 2, "batch_size": 20, "validation": 0.2}
    fit = partial(ebm.fit, key, stages, model, bits, **options)
    expected = fit()
    stage_indices = []
    for step in (4, 12, 16, 24, 32, 42, 99):
        run = fit(callbacks=[ebm.RunFolder(tmp_path, resume=True), StopAtStep(step)])
        stage_indices.append(run.stage)
    assert stage_indices == [0, 0, 1, 1, 2, 3, 3]
    cases.assert_trees_equal((run.state, ebm.load(tmp_path)), (expected.state, expected.model))
    assert drop_seconds(run.history) == drop_seconds(expected.history)
    last_keys = [list(record)[-1] for record in expected.history[5:7]]
    assert last_keys == ["validation_log_likelihood_bound", "validation_accuracy"]


def test_early_stopped_stage_passes_its_best_model_to_the_next(key, bits):
    scores = iter([5, 1, 0, 0])
    inherited = []
    models = []
    monitor = ebm.Monitor("scripted", lambda model, rows, _: np.full(len(rows), next(scores)))
    second = ebm.Stage("b", CD, 2, lambda model: inherited.append(model) or model)
    options = {"validation": bits, "monitor": monitor, "patience": 1}
    callbacks = [lambda run: models.append(run.state.model)]
    stages = [ebm.Stage("a", CD, 9), second]
    run = ebm.fit(key, stages, ebm.rbm.init(key, bits, 4), bits, callbacks=callbacks, **options)
    assert [(x["stage"], x["epoch"]) for x in run.history] == [
        ("a", 1),
        ("a", 2),
        ("b", 1),
        ("b", 2),
    ]
    cases.assert_trees_equal(inherited[-1], models[0])


def test_invalid_later_stage_fails_before_any_training(key, bits, kinds):
    model = ebm.dbn.init(key, bits, [5, 4])
    runs = []
    last = ebm.Stage(
        "labels", ebm.backprop(), convert=partial(ebm.feedforward.unroll, labels=kinds)
    )
    stages = [*ebm.greedy_stages(model, CD), last]
    for labels, message in ((None, "and labels"), (kinds[:5], "130 rows need 130 labels")):
        with pytest.raises(ebm.InputError, match=message):
            ebm.fit(key, stages, model, bits, labels=labels, num_epochs=1, callbacks=[runs.append])
    assert not runs


def test_gaussian_network_regresses_targets_far_from_zero(key, rng):
    rows = rng.normal(100, 20, (600, 3))
    targets = 5000 + 30 * np.abs(rows[:, 0] - 100) + rng.normal(0, 10, 600)
    model = ebm.dbn.init(key, rows, [16, 16])
    unroll = partial(ebm.feedforward.unroll, targets=targets[:500])
    stages = [*ebm.greedy_stages(model, CD), ebm.Stage("fit", ebm.backprop(), convert=unroll)]
    run = ebm.fit(key, stages, model, rows[:500], labels=targets[:500])
    errors = ebm.predict(run.model, rows[500:])[:, 0] - targets[500:]
    assert np.median(np.abs(errors)) < 0.1 * targets.std()
    with pytest.raises(ebm.InputError, match="cannot be sampled"):
        ebm.sample(key, run.model)


def test_strengthen_lets_a_network_with_small_weights_learn_xor(key, rng):
    rows = rng.normal(size=(700, 3))
    labels = rows[:, 0] * rows[:, 1] > 0
    model = ebm.dbn.init(key, rows, [16, 16])
    attenuated = jax.tree.map(lambda x: x / 100 if x.ndim == 2 else x, model)

    def compute_error(strengthen):
        network = ebm.feedforward.unroll(attenuated, labels=labels, strengthen=strengthen)
        run = ebm.fit(
            key, ebm.backprop(), network, rows[:500], labels=labels[:500], num_epochs=1000
        )
        return ebm.error_rate(run.model, rows[500:], labels[500:])

    assert compute_error(True) < 0.15 < compute_error(False)


def test_dropout_applies_only_during_training(key, bits, kinds):
    network = ebm.feedforward.unroll(ebm.dbn.init(key, bits, [16, 16]), labels=kinds)
    run = ebm.fit(key, ebm.backprop(dropout=0.5), network, bits, labels=kinds, num_epochs=500)
    loss = -np.log(ebm.class_probabilities(run.model, bits)[np.arange(130), kinds]).mean()
    assert loss < min(0.1, run.history[-1]["label_loss"])


DEEP_CASES = {
    "greedy": lambda network, **options: (
        network,
        ebm.greedy(ebm.pcd(optax.sgd(0.1), **options), 1, **options),
    ),
    "up-down": lambda network, **options: (network, ebm.up_down(optax.sgd(0.1), **options)),
    "hybrid": lambda network, **options: (
        ebm.dbn.from_rbms([network.top], classes=network.classes),
        ebm.classifier.hybrid(optax.sgd(0.1), persistent=True, **options),
    ),
    "dbm": lambda network, **options: (
        ebm.dbm.create([network.visible] * 3, [network.couplings[0].weights] * 2),
        ebm.pcd(optax.sgd(0.1), **options),
    ),
    "backprop": lambda network, **options: (
        ebm.feedforward.unroll(network, labels=network.classes),
        ebm.backprop(optax.sgd(0.1), dropout=0.1, **options),
    ),
}


@pytest.mark.parametrize("make", DEEP_CASES.values(), ids=DEEP_CASES)
def test_deep_trainers_keep_replicas_identical_under_pmap(key, bits, kinds, make):
    model, trainer = make(ebm.dbn.init(key, bits, [12, 4], labels=kinds), axis_name="devices")
    shards = ebm.Batch(
        bits[:40].reshape(4, 10, 12), np.ones((4, 10)), labels=kinds[:40].reshape(4, 10)
    )
    state = map_over_devices(lambda shard: trainer.init(key, model, shard))(shards)
    leaves = jax.device_get(jax.tree.leaves(map_over_devices(trainer.step)(state, shards)[0].model))
    assert all((leaf == leaf[0]).all() for leaf in leaves)
    assert any(
        (new[0] != old).any() for new, old in zip(leaves, jax.tree.leaves(model), strict=True)
    )
