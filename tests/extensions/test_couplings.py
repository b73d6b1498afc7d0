"""A user's `Coupling` behaves like the dense matrix that it represents."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ebm_jax as ebm
from tests import cases, oracle
from tests.extensions import plugins
from tests.extensions.plugins import BIASES, ROWS, LowRank, Ring, as_arrays

slow = pytest.mark.slow

FACTORS = {"left": np.array([[1.0], [-0.7], [-1.2]]), "right": np.array([[1.3], [-0.9]])}
RING_WEIGHTS = np.array([1.0, -1.3, 0.7])
NAMES = ["low_rank", pytest.param("transposed", marks=slow), pytest.param("ring", marks=slow)]


def make_couplings(name, factors, ring_weights):
    if name == "transposed":
        return [LowRank({"left": factors["right"], "right": factors["left"]}, (1, 0))]
    return [LowRank(factors), *([Ring(ring_weights, (0, 0))] if name == "ring" else [])]


def make_matrices(name, factors, ring_weights):
    matrices = {(0, 1): factors["left"] @ factors["right"].T}
    if name == "ring":
        first, second, third = ring_weights
        matrices[0, 0] = np.array([[0, first, third], [0, 0, second], [0, 0, 0]])
    return matrices


def make_case(name):
    dense = plugins.make_stack_case(BIASES, make_matrices(name, FACTORS, RING_WEIGHTS))
    couplings = as_arrays(make_couplings(name, FACTORS, RING_WEIGHTS))
    return dense._replace(model=ebm.network.connect(dense.model.layers, couplings))


@pytest.mark.parametrize("name", NAMES)
def test_likelihood_and_gradient_match_the_dense_matrix(key, name):
    case = make_case(name)
    result = ebm.log_likelihood(key, case.model, ROWS)
    assert result.log_partition == pytest.approx(case.log_partition, abs=1e-5)
    np.testing.assert_allclose(result.per_row, case.log_probabilities, atol=1e-5)

    matrices = make_matrices(name, FACTORS, RING_WEIGHTS)
    dense = jax.device_get(plugins.compute_exact_gradient(BIASES, matrices, ROWS[2:], None))
    matrix = dense.couplings[0].weights
    factors = {"left": matrix @ FACTORS["right"], "right": matrix.T @ FACTORS["left"]}
    ring_weights = dense.couplings[1].weights[[0, 1, 0], [1, 2, 2]] if name == "ring" else None
    expected = dense.layers, make_couplings(name, factors, ring_weights)
    negative = ebm.Batch(ROWS, case.probabilities)
    gradient = jax.jit(ebm.likelihood_gradient)(case.model, ROWS[2:], negative)
    assert plugins.compute_distance(gradient, expected) < 1e-5


@slow
@pytest.mark.parametrize("name", ["transposed", "ring"])
def test_samples_and_ais_match_the_dense_matrix(key, name):
    case = make_case(name)
    for options in {}, {"num_sweeps": 30}:
        samples = ebm.sample(key, case.model, 2000, **options)
        assert oracle.follows(samples, ROWS, case.probabilities)
    estimate = ebm.ais(key, case.model, num_temperatures=101)
    assert abs(estimate.value - case.log_partition) < 0.05


@slow
@pytest.mark.optimized
@pytest.mark.parametrize(("name", "make_trainer"), [("ring", ebm.pcd), ("low_rank", ebm.ptt)])
def test_centered_training_saving_and_loading(key, rng, tmp_path, name, make_trainer):
    case = make_case(name)
    rows = ROWS[rng.choice(len(ROWS), 1000, p=case.probabilities)]
    start = jax.tree.map(lambda x: jnp.asarray(np.float32(-0.3 * np.asarray(x))), case.model)
    trainer = make_trainer(ebm.default_optimizer(0.03), num_sweeps=2, centered=True)
    run = ebm.fit(key, trainer, start, rows, num_epochs=80, callbacks=[ebm.RunFolder(tmp_path)])
    model = ebm.load(tmp_path, unit_types=[LowRank, Ring])
    cases.assert_trees_equal(model, run.model)
    result = ebm.log_likelihood(key, model, ROWS)
    assert case.probabilities @ (case.log_probabilities - result.per_row) < 0.03
    if make_trainer is ebm.ptt:
        assert abs(run.history[-1]["log_partition"] - result.log_partition) < 0.3
        ladder = ebm.load_ladder(tmp_path, unit_types=[LowRank])
        options = {"method": "annealing", "max_temperatures": 101, "num_reverse_rows": 64}
        annealed = ebm.log_likelihood(key, model, ROWS, ladder=ladder, **options)
        assert abs(annealed.log_partition - result.log_partition) < 0.1


def test_loading_requires_the_coupling_class(tmp_path):
    model = make_case("ring").model
    ebm.save(path := tmp_path / "model.safetensors", model)
    cases.assert_trees_equal(ebm.load(path, unit_types=[LowRank, Ring]), model)
    with pytest.raises(ebm.InputError, match="LowRank"):
        ebm.load(path)


def test_standardized_gradient_rejects_a_user_coupling(key):
    trainer = ebm.pcd(optax.sgd(0.1), standardized=True)
    with pytest.raises(ebm.InputError, match="standardized=True requires"):
        plugins.run_steps(trainer, key, make_case("low_rank").model, ROWS, 1)


class Permutation(ebm.Coupling):
    """Joins the hidden unit j to the visible unit `indices[j]`, an integer constant."""

    shape = (3, 2)

    def compute_field(self, x, target):
        matrix = jax.nn.one_hot(self.weights["indices"].value, 3).T * self.weights["values"]
        return x @ (matrix if target == 1 else matrix.T)


@slow
@pytest.mark.parametrize("make_trainer", [ebm.exact, ebm.cd, ebm.pcd])
def test_centered_update_with_frozen_integer_indices(key, make_trainer):
    weights = {"indices": ebm.units.Frozen(np.int32([2, 0])), "values": np.float32([1, -1])}
    dense = plugins.make_network(BIASES, {(0, 1): np.array([[0, -1], [0, 0], [1, 0]])})
    model = ebm.network.connect(dense.layers, [Permutation(weights)])
    trainer = make_trainer(plugins.RECORDER, centered=True)
    gradient, expected = (
        jax.device_get(
            plugins.get_recorded_gradient(plugins.run_steps(trainer, key, x, ROWS, 2)[0])
        )
        for x in (model, dense)
    )
    values = expected.couplings[0].weights[[2, 0], [0, 1]]
    assert plugins.compute_distance(gradient, (expected.layers, values)) < 1e-5
