"""`likelihood_gradient` for hidden units that are not conditionally independent."""

import jax
import numpy as np
import pytest

import ebm_jax as ebm
from tests import oracle
from tests.extensions import plugins
from tests.extensions.plugins import ROWS, compute_distance

slow = pytest.mark.slow

# The layer widths, and the pairs of layers that are coupled.
TOPOLOGIES = {
    "dbm": ((3, 2, 2), [(0, 1), (1, 2)]),
    "lateral": ((3, 3), [(0, 1), (0, 0), (1, 1)]),
    "four_layers": ((3, 2, 2, 2), [(0, 1), (1, 2), (2, 3)]),
    "skip_connection": ((3, 2, 2), [(0, 1), (1, 2), (0, 2)]),
}
compute_gradient = jax.jit(ebm.likelihood_gradient)


def make_parameters(rng, name):
    widths, pairs = TOPOLOGIES[name]
    matrices = {(i, j): rng.uniform(-1.5, 1.5, (widths[i], widths[j])) for i, j in pairs}
    matrices = {(i, j): np.triu(x, 1) if i == j else x for (i, j), x in matrices.items()}
    return [rng.uniform(-1, 1, width) for width in widths], matrices


@pytest.mark.parametrize(
    "name", [x if x in ("dbm", "lateral") else pytest.param(x, marks=slow) for x in TOPOLOGIES]
)
def test_weighted_rows_and_states_give_the_exact_gradient(rng, name):
    parameters = make_parameters(rng, name)
    model = plugins.make_network(*parameters)
    machine = plugins.make_machine(*parameters)
    weights = rng.uniform(0, 5, len(ROWS))
    expected = plugins.compute_exact_gradient(*parameters, ROWS, weights)

    rows = ebm.Batch(ROWS, weights), ebm.Batch(*machine.marginal())
    joint = tuple(np.split(np.float32(machine.states), np.cumsum(TOPOLOGIES[name][0])[:-1], 1))
    posterior = weights @ [machine.given(row) for row in ROWS]
    states = ebm.Batch(joint, posterior), ebm.Batch(joint, 3 * machine.probabilities())
    for positive, negative in (rows[0], states[1]), (states[0], rows[1]):
        assert compute_distance(compute_gradient(model, positive, negative), expected) < 1e-5


@slow
@pytest.mark.optimized
@pytest.mark.parametrize("name", ["dbm", "lateral"])
def test_model_too_large_to_enumerate_matches_its_independent_blocks(key, rng, name):
    """The model is 10 uncoupled copies of a small one, so its exact gradient is known."""
    num_copies = 10
    num_rows = 400
    biases, matrices = make_parameters(rng, name)
    machine = plugins.make_machine(biases, matrices)
    model = plugins.make_network(
        [np.tile(bias, num_copies) for bias in biases],
        {ends: np.kron(np.eye(num_copies), matrix) for ends, matrix in matrices.items()},
    )

    def average_blocks(x):
        if x.ndim == 1:
            return x.reshape(num_copies, -1).mean(0)
        blocks = x.reshape(num_copies, len(x) // num_copies, num_copies, -1)
        return np.einsum("iaib->ab", blocks) / num_copies

    def sample_state(probabilities):
        states = machine.states[
            rng.choice(len(machine.states), num_rows * num_copies, p=probabilities)
        ]
        layers = np.split(np.float32(states), np.cumsum(TOPOLOGIES[name][0])[:-1], 1)
        return tuple(layer.reshape(num_rows, -1) for layer in layers)

    data = sample_state(machine.given(ROWS[5]))
    samples = sample_state(machine.probabilities())
    expected = plugins.compute_exact_gradient(biases, matrices, ROWS[5:6], None)
    tolerance = oracle.STANDARD_ERRORS * np.sqrt(0.5 / (num_rows * num_copies))
    for positive, negative, gradient_key in (data, samples[0], None), (data[0], samples, key):
        gradient = jax.device_get(compute_gradient(model, positive, negative, key=gradient_key))
        # From rows, the positive phase of a DBM is mean field, which is biased.
        bias = 0.05 if name == "dbm" and positive is data[0] else 0
        assert compute_distance(jax.tree.map(average_blocks, gradient), expected) < tolerance + bias
