"""Every trainer's step under the caller's pmap and shard_map, and lowered for accelerators."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import PartitionSpec as P

import ebm_jax as ebm
from tests import cases

SGD = optax.sgd(0.1)  # Adam would hide an incorrect gradient scale
init_rbm = partial(ebm.rbm.init, num_hidden=3)
init_dbn = partial(ebm.dbn.init, hidden=[3, 2])
STOCHASTIC_CASES = {
    "cd": (ebm.cd, init_rbm),
    "counts": (ebm.cd, partial(init_rbm, visible="multinomial")),
    "pcd": (partial(ebm.pcd, num_sweeps=2), init_rbm),
    "pt": (partial(ebm.pt, num_rungs=3), init_rbm),
    "ptt": (partial(ebm.ptt, num_sweeps=2, reservoir_size=50), init_rbm),
    "dbm": (partial(ebm.pcd, num_sweeps=2), partial(ebm.dbm.init, hidden=[3, 2])),
    "machine": (partial(ebm.pcd, num_sweeps=1), partial(ebm.boltzmann.init, num_hidden=2)),
    "up-down": (ebm.up_down, partial(init_dbn, labels=[0, 1, 2])),
    "classifier": (
        ebm.classifier.hybrid,
        partial(ebm.classifier.init, num_hidden=3, labels=[0, 1, 2]),
    ),
    "backprop": (
        partial(ebm.backprop, dropout=0.1),
        lambda key, rows: ebm.feedforward.unroll(init_dbn(key, rows), labels=[0, 1, 2]),
    ),
    "autoencoder": (
        partial(ebm.autoencoder.trainer, mixed_precision=True),
        partial(ebm.autoencoder.init, hidden=[3, 2]),
    ),
    "vae": (ebm.vae.trainer, partial(ebm.vae.init, hidden=[3, 2])),
}
DETERMINISTIC_CASES = {
    "exact": (partial(ebm.exact, penalties=[ebm.penalties.Sparsity(2.0, 0.1)]), init_rbm),
    "exact machine": (ebm.exact, partial(ebm.boltzmann.init, num_hidden=2)),
    "mple": (ebm.mple, ebm.boltzmann.init),
    "autoencoder": (ebm.autoencoder.trainer, partial(ebm.autoencoder.init, hidden=[3, 2])),
}


def parametrize_cases(table):
    return pytest.mark.parametrize(("make_trainer", "init_model"), table.values(), ids=table)


@pytest.fixture
def batch(rng, bits, kinds):
    """Rows with unequal weights. Those of the first device all have weight zero."""
    weights = rng.random(40) * (np.arange(40) >= 10)
    return ebm.Batch(bits[:40].astype("f"), weights.astype("f"), labels=kinds[:40])


def run_with_shard_map(trainer, state, batch, num_steps):
    mesh = jax.make_mesh((4,), ("rows",), devices=jax.devices("cpu"))
    specs = ebm.state_specs(state, "rows")
    in_specs = specs, P("rows")
    step = jax.shard_map(trainer.step, mesh=mesh, in_specs=in_specs, out_specs=(specs, P()))
    step = jax.jit(step)
    shardings = jax.tree.map(partial(jax.NamedSharding, mesh), in_specs)
    state, batch = jax.device_put((state, batch), shardings)
    for _ in range(num_steps):
        state, info = step(state, batch)
    return jax.device_get((state.replace(key=None), info))


def run_with_pmap(trainer, state, batch, num_steps):
    def stack_shards(spec, x):
        return np.stack(np.split(np.asarray(x), 4, len(spec) - 1) if len(spec) else [x] * 4)

    keys = jnp.stack([state.key] * 4)
    state = state.replace(key=None)
    specs = ebm.state_specs(state, "rows"), jax.tree.map(lambda _: P("rows"), batch)
    state, batch = jax.tree.map(stack_shards, specs, (state, batch))
    state = state.replace(key=keys)
    step = jax.pmap(trainer.step, axis_name="rows", devices=jax.devices("cpu"))
    for _ in range(num_steps):
        state, info = step(state, batch)
    return jax.device_get((state.replace(key=None), info))


def unreplicate(tree):
    """Return the first device's values, after checking that all devices have the same."""
    assert all((leaf == leaf[0]).all() for leaf in jax.tree.leaves(tree))
    return jax.tree.map(lambda leaf: leaf[0], tree)


class EstimatorState(NamedTuple):
    chains: object
    covariance: object


MATRIX = np.zeros((8, 8))
SHARDED = P("rows")


@pytest.mark.parametrize(
    ("estimator_state", "expected"),
    [
        (MATRIX, SHARDED),
        (np.zeros(8), P()),
        ((MATRIX, np.zeros((3, 8, 8))), (SHARDED, P(None, "rows"))),
        (EstimatorState((MATRIX, None), MATRIX), EstimatorState((SHARDED, None), P())),
        ({"chains": MATRIX, "other": (MATRIX,)}, {"chains": SHARDED, "other": (P(),)}),
        ({"inner": EstimatorState(MATRIX, MATRIX)}, {"inner": EstimatorState(SHARDED, P())}),
    ],
    ids=["matrix", "vector", "tuple", "named tuple", "dict", "nested"],
)
def test_state_specs_shards_only_chains(key, estimator_state, expected):
    trainer = ebm.make_trainer(None, optax.adam(0.1), init_estimator=lambda *_: estimator_state)
    specs = ebm.state_specs(jax.eval_shape(trainer.init, key, MATRIX, MATRIX), "rows")
    assert specs.estimator_state == expected
    assert set(jax.tree.leaves(specs.replace(estimator_state=None))) == {P()}


@pytest.mark.slow
@parametrize_cases(STOCHASTIC_CASES)
def test_pmap_matches_shard_map_with_identical_replicas(key, batch, make_trainer, init_model):
    trainer = make_trainer(SGD, axis_name="rows")
    model = init_model(key, batch.values)
    state = jax.jit(trainer.init)(key, model, batch, 2)
    mapped, _ = run_with_pmap(trainer, state, batch, 2)
    sharded, _ = run_with_shard_map(trainer, state, batch, 2)
    cases.assert_trees_close(
        unreplicate((mapped.model, mapped.offsets)), (sharded.model, sharded.offsets)
    )
    assert not jax.tree.all(jax.tree.map(np.array_equal, sharded.model, model))


@pytest.mark.slow
@parametrize_cases(DETERMINISTIC_CASES)
def test_four_devices_compute_the_same_update_as_one(key, batch, make_trainer, init_model):
    init, step = map(jax.jit, make_trainer(SGD))
    initial = init(key, init_model(key, batch.values), batch)
    state, info = step(step(initial, batch)[0], batch)
    expected = state.replace(key=None), info
    trainer = make_trainer(SGD, axis_name="rows")
    cases.assert_trees_close(run_with_shard_map(trainer, initial, batch, 2), expected)
    cases.assert_trees_close(unreplicate(run_with_pmap(trainer, initial, batch, 2)), expected)


@pytest.mark.slow
@pytest.mark.parametrize("run", [run_with_pmap, run_with_shard_map])
def test_identical_chains_diverge_on_different_devices(key, batch, run):
    trainer = ebm.pcd(SGD, num_sweeps=2, axis_name="rows")
    state = jax.jit(trainer.init)(key, init_rbm(key, batch.values), batch, 2)
    state = state.replace(estimator_state=jax.tree.map(np.zeros_like, state.estimator_state))
    hidden = run(trainer, state, batch, 1)[0].estimator_state.position[1]
    assert len(np.unique(hidden.reshape(4, 25, 3), axis=0)) == 4


@pytest.mark.slow
@parametrize_cases(DETERMINISTIC_CASES | STOCHASTIC_CASES)
def test_step_lowers_for_accelerators_without_callbacks(key, batch, make_trainer, init_model):
    trainer = make_trainer()
    state = jax.eval_shape(trainer.init, key, init_model(key, batch.values), batch)
    exported = jax.export.export(jax.jit(trainer.step), platforms=["tpu", "cuda"])(state, batch)
    program = exported.mlir_module()
    assert "stablehlo.dot_general" in program
    assert "callback" not in program
