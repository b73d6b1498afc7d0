"""Training and inference give the same results on several devices as on one."""

import re
from functools import partial

import jax
import numpy as np
import optax
import pytest

import ebm_jax as ebm
from ebm_jax.fitting import batches, executors
from ebm_jax.fitting.context import prepare_fit
from ebm_jax.inference import annealing
from ebm_jax.runtime.devices import DeviceMesh, shard_inputs
from ebm_jax.sampling.kernels import DEFAULT_KERNEL
from ebm_jax.sampling.paths import path_to
from tests import cases, oracle

SGD = optax.sgd(0.1)
PCD = ebm.pcd(SGD, num_sweeps=1, num_chains=10)
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices of the default kind"),
]


def make_training_case(name, key, rows, kinds):
    """Return a trainer, a model and extra options of `fit`."""
    if name == "deep":
        network = ebm.dbn.init(key, rows, [4, 3], labels=kinds)
        stages = ebm.greedy_stages(network, ebm.pt(SGD, num_rungs=3, num_chains=6))
        return [*stages, ebm.Stage("up-down", ebm.up_down(SGD))], network, {"labels": kinds}
    if name == "vae":
        return ebm.vae.trainer(SGD), ebm.vae.init(key, rows, [4, 2]), {}
    if name == "machine":
        return ebm.pcd(SGD, num_sweeps=1, num_chains=6), ebm.boltzmann.init(key, rows, 2), {}
    trainer = PCD if name == "pcd" else ebm.ptt(SGD, num_sweeps=1, num_chains=10, reservoir_size=50)
    return trainer, ebm.rbm.init(key, rows, 4), {}


@pytest.mark.parametrize("name", ["pcd", "ptt", "machine", "deep", "vae"])
def test_unevenly_sharded_batches_and_chains_match_one_device(key, rng, bits, kinds, name):
    trainer, model, extra_options = make_training_case(name, key, bits, kinds)
    options = {"num_epochs": 1, "batch_size": 27, "weights": rng.random(130), "validation": 0.1}
    single, sharded = (
        ebm.fit(key, trainer, model, bits, devices=n, **options, **extra_options) for n in (None, 4)
    )
    cases.assert_trees_close(sharded.model, single.model, 1e-4)


def test_run_resumes_with_other_devices_and_streamed_rows(key, bits, tmp_path, monkeypatch):
    fit = partial(ebm.fit, key, PCD, ebm.rbm.init(key, bits, 4), bits, num_epochs=3, batch_size=50)
    expected = fit()
    for epoch, devices in enumerate([4, jax.devices()[1:4], None], start=1):
        directory = ebm.RunFolder(tmp_path, resume=True)
        run = fit(devices=devices, callbacks=[directory, lambda run: True])
        assert run.step == 3 * epoch
        monkeypatch.setattr(batches, "_MAX_RESIDENT_BYTES", 0)
    cases.assert_trees_close(run.model, expected.model)


def get_matrix_row_counts(compiled):
    return {int(x) for x in re.findall(r"f32\[(\d+),(?:12|5)\]", compiled.as_text())}


def test_each_of_four_devices_gets_a_quarter_of_the_rows_and_chains(key, bits):
    model = ebm.rbm.init(key, bits, 5)
    device_mesh = DeviceMesh.create(4)
    context = prepare_fit(
        key, ebm.pcd(num_chains=400), model, bits, device_mesh, batch_size=88, num_epochs=1
    )
    inputs = context.make_inputs(0, context.init_stage(0, model), 0, 1)
    inputs = device_mesh.replicate_to_devices(inputs)
    with device_mesh.use_mesh():
        assert {100, 22} <= get_matrix_row_counts(
            executors._train_one.lower(None, inputs).compile()
        )
    with shard_inputs(4, key, path_to(model)) as (key, path):
        betas = np.zeros(3, np.float32)
        position = annealing._sample_base(path, key, 400)
        chains = annealing._init_chains(key, DEFAULT_KERNEL, path, betas[0], position)
        lowered = annealing._anneal_segment.lower(key, DEFAULT_KERNEL, path, chains, betas)
        assert 100 in get_matrix_row_counts(lowered.compile())


def test_sharded_sampling_and_annealing_match_enumeration(key):
    model, truth = cases.model_r()
    estimate = ebm.ais(key, model, num_temperatures=3, num_chains=100_001, devices=4)
    assert (
        abs(estimate.value - cases.R_LOG_PARTITION)
        < oracle.STANDARD_ERRORS * estimate.standard_error
    )
    score = ebm.log_likelihood(key, model, truth.visible.states, method="annealing", devices=3)
    np.testing.assert_allclose(score.per_row, truth.log_likelihoods(), atol=0.05)
    for options in ({"num_sweeps": 30}, {"method": "annealing"}):
        samples = ebm.sample(key, model, 1001, devices="all", **options)
        assert oracle.follows(samples, truth.visible.states, truth.marginal())


@pytest.mark.parametrize(
    ("devices", "message"), [(99, "JAX sees"), (0, "at least 1"), ("gpu", "'all'"), ([], "list")]
)
def test_invalid_devices_are_rejected(key, bits, devices, message):
    model = ebm.rbm.init(key, bits, 2)
    for call in (partial(ebm.fit, key, ebm.cd(), model, bits), partial(ebm.sample, key, model)):
        with pytest.raises(ebm.InputError, match=message):
            call(devices=devices)


def test_fit_rejects_a_trainer_with_axis_name(key, bits):
    with pytest.raises(ebm.InputError, match="fit takes devices="):
        ebm.fit(key, ebm.cd(axis_name="rows"), ebm.rbm.init(key, bits, 2), bits)
