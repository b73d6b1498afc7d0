"""`kernel=` reaches every trainer, sampler and estimate, for networks and for a user's model."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import PartitionSpec

import ebm_jax as ebm
from tests import cases, oracle
from tests.extensions import plugins
from tests.extensions.plugins import CASES, RECORDER, ROWS, Metropolis, compute_distance

slow = pytest.mark.slow

NUM_CHAINS = 2000
# Each entry of a gradient is a mean of values in a range of at most 2.
TOLERANCE = oracle.STANDARD_ERRORS * 0.6 / np.sqrt(NUM_CHAINS)
DATA = np.tile(np.float32(ROWS), (NUM_CHAINS // len(ROWS), 1))
INVALID_EXPONENT = -1.0
TRAINERS = {
    "cd": partial(ebm.cd, num_sweeps=50),
    "pcd": partial(ebm.pcd, num_sweeps=50),
    "pt": partial(ebm.pt, num_sweeps=50, num_rungs=2),
    "ptt": partial(ebm.ptt, num_sweeps=50, reservoir_size=400),
}


def compute_gradient_error(name, case, gradient):
    if name == "dbm":  # the mean-field positive phase biases the other entries
        return compute_distance(gradient.visible.bias, case.probabilities @ ROWS - 0.5)
    if name == "rbm":
        expected = plugins.compute_exact_gradient(plugins.BIASES, plugins.MATRICES, ROWS, None)
        return compute_distance(gradient, expected)
    weights = case.probabilities - 1 / len(ROWS)
    matrix, outputs = map(np.asarray, case.model.layers)
    hidden = np.tanh(ROWS @ matrix)
    expected = weights @ ROWS, (ROWS.T * weights) @ (1 - hidden**2) * outputs, weights @ hidden
    return compute_distance(gradient, expected)


@pytest.mark.parametrize(
    ("trainer_name", "name"),
    [
        ("pcd", "neural"),
        *(pytest.param(x, "rbm", marks=slow) for x in TRAINERS),
        *(pytest.param(x, "neural", marks=slow) for x in ("cd", "pt")),
        *(pytest.param(x, "dbm", marks=slow) for x in ("cd", "pcd")),
    ],
)
def test_gradient_is_exact_only_with_a_valid_kernel(key, trainer_name, name):
    case = CASES[name]()

    @jax.jit
    def estimate_gradient(exponent):
        trainer = TRAINERS[trainer_name](RECORDER, kernel=Metropolis(exponent), centered=False)
        state, info = trainer.step(trainer.init(key, case.model, DATA), DATA)
        return plugins.get_recorded_gradient(state), info

    gradient, info = estimate_gradient(1.0)
    assert compute_gradient_error(name, case, gradient) < TOLERANCE
    assert trainer_name == "pt" or 0.4 < info["acceptance_rate"] < 0.95
    assert trainer_name != "ptt" or abs(info["log_partition"] - case.log_partition) < 0.25
    invalid_gradient, _ = estimate_gradient(INVALID_EXPONENT)
    assert compute_gradient_error(name, case, invalid_gradient) > 1.5 * TOLERANCE


@slow
@pytest.mark.parametrize(
    ("trainer_name", "name"), [("cd", "rbm"), ("pcd", "dbm"), ("pcd", "neural"), ("pt", "neural")]
)
def test_single_site_gibbs_gives_the_exact_gradient(key, trainer_name, name):
    case = CASES[name]()
    kernel = ebm.SingleSiteGibbs()
    trainer = TRAINERS[trainer_name](RECORDER, kernel=kernel, num_sweeps=10, centered=False)
    state, _ = plugins.run_steps(trainer, key, case.model, DATA, 1)
    assert compute_gradient_error(name, case, plugins.get_recorded_gradient(state)) < TOLERANCE


@slow
def test_up_down_runs_the_kernel_on_the_top_rbm(key):
    top = CASES["rbm"]()
    copy_rbm = ebm.rbm.from_arrays(40 * np.eye(3), np.full(3, -20), np.full(3, -20))
    model = ebm.dbn.from_rbms([copy_rbm, top.model])

    @jax.jit
    def estimate_gradient(exponent):
        trainer = ebm.up_down(RECORDER, num_sweeps=50, kernel=Metropolis(exponent))
        state, info = trainer.step(trainer.init(key, model, DATA), DATA)
        return plugins.get_recorded_gradient(state).top, info

    gradient, info = estimate_gradient(1.0)
    assert compute_gradient_error("rbm", top, gradient) < TOLERANCE
    assert 0.4 < info["acceptance_rate"] < 0.95
    invalid_gradient, _ = estimate_gradient(INVALID_EXPONENT)
    assert compute_gradient_error("rbm", top, invalid_gradient) > 1.5 * TOLERANCE


def is_close(estimate, expected):
    return abs(estimate.value - expected) < oracle.STANDARD_ERRORS * estimate.standard_error + 1e-3


@pytest.mark.parametrize(
    ("name", "kernel", "devices"),
    [
        ("neural", ebm.SingleSiteGibbs(), None),
        pytest.param("neural", Metropolis(), 4, marks=slow),
        pytest.param("dbm", Metropolis(), None, marks=slow),
    ],
)
def test_ais_estimates_log_partition(key, name, kernel, devices):
    case = CASES[name]()
    rows = ROWS[5:]  # the base distribution is then not uniform
    estimate = ebm.ais(key, case.model, rows, num_temperatures=101, kernel=kernel, devices=devices)
    assert is_close(estimate, case.log_partition)
    assert estimate.standard_error < 0.05


@slow
def test_ais_uses_a_kernel_that_was_modified_between_calls(key):
    case = CASES["rbm"]()
    kernel = Metropolis()
    estimate = partial(ebm.ais, key, case.model, num_temperatures=51, kernel=kernel)
    assert is_close(estimate(), case.log_partition)
    kernel.exponent = INVALID_EXPONENT
    assert estimate().value < case.log_partition - 0.3


@slow
@pytest.mark.parametrize(("name", "method"), [("neural", "auto"), ("dbm", "annealing")])
def test_log_likelihood_matches_enumeration(key, name, method):
    case = CASES[name]()
    options = {"method": method, "max_temperatures": 101, "num_reverse_rows": 64}
    result = ebm.log_likelihood(key, case.model, ROWS, kernel=Metropolis(), **options)
    assert result.converged
    assert result.method == "ais"
    np.testing.assert_allclose(result.per_row, case.log_probabilities, atol=0.15)
    assert abs(result.reverse.value - case.log_probabilities.mean()) < 0.15


@slow
def test_log_likelihood_is_wrong_with_an_invalid_kernel(key):
    case = CASES["neural"]()
    kernel = Metropolis(INVALID_EXPONENT)
    options = {"max_temperatures": 101, "num_reverse_rows": 64}
    result = ebm.log_likelihood(key, case.model, ROWS, kernel=kernel, **options)
    assert abs(result.forward.value - case.log_probabilities.mean()) > 0.3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("neural", {"num_sweeps": 60}),
        pytest.param("dbm", {"num_sweeps": 60, "devices": 4}, marks=slow),
        pytest.param("neural", {"temperature": 2.0, "max_temperatures": 101}, marks=slow),
        pytest.param("rbm", {"method": "annealing", "max_temperatures": 101}, marks=slow),
        pytest.param("neural", {"method": "pt", "max_temperatures": 800}, marks=slow),
    ],
    ids=str,
)
def test_samples_are_correct_only_with_a_valid_kernel(key, name, options):
    case = CASES[name]()
    probabilities = case.probabilities ** (1 / options.get("temperature", 1))

    def is_correct(kernel):
        samples = ebm.sample(key, case.model, 512, kernel=kernel, **options)
        return oracle.follows(samples, ROWS, probabilities / probabilities.sum())

    assert is_correct(Metropolis())
    try:
        is_invalid_kernel_correct = is_correct(Metropolis(INVALID_EXPONENT))
    except ebm.SamplingError:
        is_invalid_kernel_correct = False
    assert not is_invalid_kernel_correct


@slow
def test_parallel_tempering_samples_a_user_model(key):
    case = CASES["neural"]()
    result = ebm.parallel_tempering(key, case.model, 512, kernel=ebm.SingleSiteGibbs())
    assert oracle.follows(result.values, ROWS, case.probabilities)
    assert abs(result.log_partition - case.log_partition) < 0.05


@slow
def test_fit_with_a_kernel_learns_resumes_and_shards(key, rng, tmp_path):
    case = CASES["neural"]()
    rows = ROWS[rng.choice(len(ROWS), 400, p=case.probabilities[::-1])]
    trainer = ebm.pcd(optax.sgd(0.1), num_sweeps=3, kernel=Metropolis())
    fit = partial(ebm.fit, key, trainer, case.model, rows, num_epochs=60)
    run = fit()
    log_scores = -np.asarray(run.model.compute_free_energy((np.float32(ROWS),)))
    learned_means = plugins.make_case(None, log_scores).probabilities @ ROWS
    np.testing.assert_allclose(learned_means, rows.mean(0), atol=0.1)
    assert run.state.estimator_state.parameters["step_count"] == 3 * run.step
    assert 0 < run.history[-1]["acceptance_rate"] < 1

    stopped = fit(callbacks=[ebm.RunFolder(tmp_path), lambda run: run.step >= 8])
    assert stopped.step < run.step
    cases.assert_trees_equal(fit(callbacks=[ebm.RunFolder(tmp_path, resume=True)]).state, run.state)
    cases.assert_trees_equal(ebm.load(tmp_path, unit_types=[plugins.NeuralEnergy]), run.model)
    sharded = fit(devices=4, callbacks=[lambda run: run.step >= 8])
    assert sharded.step == stopped.step
    cases.assert_trees_close(sharded.model, stopped.model, 0.01)


@slow
@pytest.mark.parametrize(
    ("trainer_name", "name"), [("pcd", "neural"), ("pt", "neural"), ("ptt", "rbm")]
)
def test_shard_map_gives_the_exact_gradient(key, trainer_name, name):
    case = CASES[name]()
    trainer = TRAINERS[trainer_name](RECORDER, kernel=Metropolis(), centered=False, axis_name="x")
    state = jax.jit(trainer.init)(key, case.model, DATA)
    mesh = jax.make_mesh((4,), ("x",), devices=jax.devices("cpu"))
    specs = ebm.state_specs(state, "x")
    in_specs = specs, PartitionSpec("x")
    out_specs = specs, PartitionSpec()
    step = jax.jit(jax.shard_map(trainer.step, mesh=mesh, in_specs=in_specs, out_specs=out_specs))
    shardings = jax.tree.map(partial(jax.NamedSharding, mesh), in_specs)
    state, _ = step(*jax.device_put((state, DATA), shardings))
    assert compute_gradient_error(name, case, plugins.get_recorded_gradient(state)) < TOLERANCE


@pytest.mark.parametrize(
    "call",
    [
        lambda key, model: jax.eval_shape(ebm.cd().init, key, model, ROWS),
        lambda key, model: jax.eval_shape(ebm.pcd().init, key, model, ROWS),
        lambda key, model: jax.eval_shape(ebm.pt().init, key, model, ROWS),
        ebm.ais,
        ebm.sample,
        partial(ebm.sample, num_sweeps=2),
        ebm.parallel_tempering,
        pytest.param(partial(ebm.log_likelihood, data=ROWS), marks=slow),
    ],
    ids=["cd", "pcd", "pt", "ais", "sample", "sweeps", "parallel_tempering", "log_likelihood"],
)
def test_user_model_without_a_kernel_is_rejected(key, call):
    with pytest.raises(ebm.InputError, match="kernel="):
        call(key, CASES["neural"]().model)


@pytest.mark.parametrize("kernel", [Metropolis, jnp.sum, "gibbs"])
def test_object_that_is_not_a_kernel_is_rejected(kernel):
    with pytest.raises(ebm.InputError, match="kernel must"):
        ebm.pcd(kernel=kernel)


class QuarticEnergy(NamedTuple):
    """A double well over one real value. The field `couplings` is not that of a `Network`."""

    visible: ebm.units.Gaussian
    couplings: float

    def compute_free_energy(self, state):
        z = (state[0][..., 0] - 3) / 2
        return self.couplings * (z**2 - 1) ** 2 + z / 2


class RandomWalk:
    def init(self, key, model, position):
        return ebm.KernelState(position)

    def step(self, key, model, state, num_steps):
        def update(index, x):
            proposal_key, accept_key = jax.random.split(jax.random.fold_in(key, index))
            proposal = x + 2 * jax.random.normal(proposal_key, x.shape)
            change = model.compute_free_energy((proposal,)) - model.compute_free_energy((x,))
            return jnp.where(
                (jax.random.exponential(accept_key, len(x)) > change)[:, None], proposal, x
            )

        end = jax.lax.fori_loop(0, num_steps, update, state.position[0])
        return ebm.KernelState((end,)), ebm.KernelInfo()


@slow
def test_continuous_model_matches_quadrature(key, rng):
    model = QuarticEnergy(cases.layer("gaussian", rng, 1)[0], 1.5)
    grid, spacing = np.linspace(-5, 11, 801, retstep=True)
    case = plugins.make_case(model, -model.compute_free_energy((grid[:, None],)))
    rows = rng.choice(grid, (200, 1), p=case.probabilities)
    options = {"max_temperatures": 201, "kernel": RandomWalk()}
    result = ebm.log_likelihood(key, model, rows, **options)
    assert result.converged
    assert abs(result.log_partition - case.log_partition - np.log(spacing)) < 0.1
    samples = ebm.sample(key, model, 1000, num_sweeps=200, kernel=RandomWalk())
    assert oracle.follows(samples, grid[:, None], case.probabilities)
