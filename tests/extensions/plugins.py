"""Extensions as a user would write them, with public names only, and their float64 references."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.linalg import block_diag
from scipy.special import logsumexp

import ebm_jax as ebm
from tests import oracle


@dataclass
class Metropolis:
    """Proposes random bit flips. It targets p^`exponent`, so it is valid only for `exponent=1`."""

    exponent: float = 1.0
    flip_probability: float = 0.3

    def init(self, key, model, position):
        parameters = {"flip_probability": self.flip_probability, "step_count": 0}
        return ebm.KernelState(position, optax.tree.cast(jax.tree.map(jnp.array, parameters), "f"))

    def step(self, key, model, state, num_steps):
        layers, structure = jax.tree.flatten(state.position)
        boundaries = np.cumsum([layer.shape[1] for layer in layers])[:-1]

        def split_layers(x):
            return structure.unflatten(jnp.split(x, boundaries, 1))

        def update(index, carry):
            x, total = carry
            noise = jax.random.uniform(jax.random.fold_in(key, index), (len(x), x.shape[1] + 1))
            proposal = jnp.where(noise[:, 1:] < state.parameters["flip_probability"], 1 - x, x)
            old, new = (model.compute_free_energy(split_layers(y)) for y in (x, proposal))
            acceptance = jnp.exp(jnp.minimum(self.exponent * (old - new), 0))
            return jnp.where(noise[:, :1] < acceptance[:, None], proposal, x), total + acceptance

        start = jnp.concatenate(layers, 1)
        end, total = jax.lax.fori_loop(0, num_steps, update, (start, 0 * start[:, 0]))
        parameters = state.parameters | {"step_count": state.parameters["step_count"] + num_steps}
        info = ebm.KernelInfo(total.mean() / num_steps)
        return ebm.KernelState(split_layers(end), parameters), info


class NeuralEnergy(NamedTuple):
    """F(x) = −b·x − tanh(x W)·v. The field `layers` has another meaning in a `Network`."""

    bias: jax.Array
    layers: tuple[jax.Array, jax.Array]

    @property
    def visible(self):
        return ebm.units.Bernoulli.create(self.bias.shape[-1])

    def compute_free_energy(self, state):
        (x,) = state
        return -x @ self.bias - jnp.tanh(x @ self.layers[0]) @ self.layers[1]


class LowRank(ebm.Coupling):
    """W = left · rightᵀ."""

    @property
    def shape(self):
        return len(self.weights["left"]), len(self.weights["right"])

    def compute_field(self, x, target):
        names = ("left", "right") if target == self.ends[1] else ("right", "left")
        return x @ self.weights[names[0]] @ self.weights[names[1]].T


class Ring(ebm.Coupling):
    """A lateral coupling in which `weights[i]` joins the sites i and i + 1, cyclically."""

    @property
    def shape(self):
        return 2 * self.weights.shape

    def compute_field(self, x, target):
        return self.weights * jnp.roll(x, -1, -1) + jnp.roll(self.weights * x, 1, -1)


class Case(NamedTuple):
    """A model of 3 bits, its log Z, and the log probability of each row of `ROWS`."""

    model: object
    log_partition: float
    log_probabilities: np.ndarray

    @property
    def probabilities(self):
        return np.exp(self.log_probabilities)


ROWS = oracle.bits_table(3)


def make_case(model, log_scores):
    return Case(model, logsumexp(log_scores), log_scores - logsumexp(log_scores))


def as_arrays(tree):
    return jax.tree.map(lambda x: jnp.asarray(np.float32(x)), tree)


def make_machine(biases, matrices):
    """Return the oracle of Bernoulli layers with `matrices[i, j]`, upper triangular if i = j."""
    starts = np.cumsum([0, *map(len, biases)])
    upper = block_diag(*(np.zeros((len(bias),) * 2) for bias in biases))
    for (i, j), matrix in matrices.items():
        upper[starts[i] : starts[i + 1], starts[j] : starts[j + 1]] += np.asarray(matrix)
    layer = oracle.levels((0, 1), np.concatenate(biases, dtype=float))
    return oracle.Machine(layer, upper + upper.T, len(biases[0]))


def make_network(biases, matrices):
    """Return the `Network` of the same arguments as `make_machine`."""
    layers = [ebm.units.Bernoulli(as_arrays(np.asarray(bias))) for bias in biases]
    couplings = [
        (ebm.couplings.Lateral if i == j else ebm.couplings.Dense)(as_arrays(matrix), (i, j))
        for (i, j), matrix in matrices.items()
    ]
    return ebm.network.connect(layers, couplings)


def compute_exact_gradient(biases, matrices, rows, weights):
    """Return the gradient of the weighted negative log-likelihood, as a `Network`."""
    machine = make_machine(biases, matrices)
    clamped = np.average([machine.given(row) for row in rows], 0, weights)
    difference = machine.correlations(machine.probabilities() - clamped)
    indices = np.split(np.arange(len(difference)), np.cumsum(list(map(len, biases)))[:-1])
    blocks = {(i, j): np.triu(difference, 1)[np.ix_(indices[i], indices[j])] for i, j in matrices}
    return make_network([difference.diagonal()[x] for x in indices], blocks)


def make_stack_case(biases, matrices):
    machine = make_machine(biases, matrices)
    log_scores = np.log(machine.marginal()[1]) + machine.log_partition()
    return make_case(make_network(biases, matrices), log_scores)


BIASES = [[1.0, -1.2, 0.3], [-0.5, 0.25]]
MATRICES = {(0, 1): np.array([[1, -1], [0.5, -1], [-1.5, 0.5]])}


def make_rbm_case():
    return make_stack_case(BIASES, MATRICES)


def make_dbm_case():
    top_matrix = np.array([[1.0, -0.8], [0.6, 1.2]])
    return make_stack_case([*BIASES, [0.4, -0.3]], MATRICES | {(1, 2): top_matrix})


def make_neural_case():
    bias = np.array(BIASES[0])
    layers = MATRICES[0, 1], np.array([0.8, -0.6])
    log_scores = ROWS @ bias + np.tanh(ROWS @ layers[0]) @ layers[1]
    return make_case(as_arrays(NeuralEnergy(bias, layers)), log_scores)


CASES = {"rbm": make_rbm_case, "dbm": make_dbm_case, "neural": make_neural_case}

# Leaves the model unchanged, and keeps the latest gradient in its state.
RECORDER = optax.chain(optax.trace(0.0), optax.scale(0.0))


def get_recorded_gradient(state):
    return optax.tree.get(state.optimizer_state, "trace")


def compute_distance(first, second):
    """Return the largest absolute difference between the leaves of two pytrees."""
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return max(np.abs(np.asarray(a) - np.asarray(b)).max() for a, b in pairs)


def run_steps(trainer, key, model, batch, num_steps):
    """Return the state after `num_steps` updates on one batch, and the stacked info."""

    def run(key, model, batch):
        state = trainer.init(key, model, batch, num_steps)
        return jax.lax.scan(lambda state, _: trainer.step(state, batch), state, length=num_steps)

    return jax.jit(run)(key, model, batch)
