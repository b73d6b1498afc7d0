"""Small models, each paired with the same model in the enumeration oracle."""

import jax
import jax.numpy as jnp
import numpy as np

import ebm_jax as ebm
from ebm_jax.units import Bernoulli, Categorical, Frozen, Gaussian, Groups, Spin, Units
from tests import oracle


class Ternary(Units):
    """A user-defined unit type with values −1, 0 and 1. It uses only the public API."""

    bias: jax.Array
    cost: jax.Array

    width = property(lambda self: len(self.bias))
    site_sizes = property(lambda self: np.full(self.width, 3))

    def from_indices(self, indices):
        return indices - 1.0

    def _compute_logits(self, field):
        return jnp.stack([field * x - self.energy(x) for x in (-1, 0, 1)], axis=-1)

    def energy(self, x):
        return self.cost * x**2 - self.bias * x

    def log_partition(self, field, x=None):
        return jax.nn.logsumexp(self._compute_logits(field), axis=-1)

    def sample(self, key, field, x=None):
        return self.from_indices(jax.random.categorical(key, self._compute_logits(field)))

    def mode(self, field, x=None):
        return self.from_indices(self._compute_logits(field).argmax(-1))

    def shifted(self, field):
        return self.replace(bias=self.bias + field)

    def tempered(self, beta):
        return Ternary(beta * self.bias, beta * self.cost)

    def matched_to(self, moments):
        square = moments.variance + moments.mean**2
        frequencies = (square - moments.mean) / 2, 1 - square, (square + moments.mean) / 2
        low, zero, high = (jnp.log1p(moments.num_rows * x) for x in frequencies)
        return Ternary((high - low) / 2, zero - (high + low) / 2)

    def in_support(self, x):
        return (x == -1) | (x == 0) | (x == 1)


def _to_arrays(*values):
    return (jnp.asarray(value, float) for value in values)


def layer(kind, rng, size=2):
    """Return random units of `size` sites, and their `oracle.Layer`."""
    bias = rng.uniform(-0.7, 0.7, size)
    if kind == "bernoulli":
        return Bernoulli(*_to_arrays(bias)), oracle.levels((0, 1), bias)
    if kind == "spin":
        return Spin(*_to_arrays(bias)), oracle.levels((-1, 1), bias)
    if kind == "ternary":
        cost = rng.uniform(-0.5, 0.5, size)
        return Ternary(*_to_arrays(bias, cost)), oracle.levels((-1, 0, 1), bias, cost)
    if kind == "categorical":
        bias = rng.uniform(-0.7, 0.7, (size, 3))
        return Categorical(*_to_arrays(bias.ravel()), 3), oracle.categorical(bias)
    if kind == "gaussian":
        variance = rng.uniform(0.4, 0.8, size)
        location = bias + 3
        scale = rng.uniform(2, 4, size)
        standardization = map(Frozen, _to_arrays(location, scale))
        units = Gaussian(*_to_arrays(bias, np.log(variance)), *standardization)
        return units, oracle.gaussian(bias, variance, location, scale)
    parts = ("spin", "categorical", "gaussian" if kind == "mixed" else "bernoulli")
    units, tables = zip(*(layer(part, rng, 1) for part in parts), strict=True)
    return Groups.create(*units), oracle.side_by_side(*tables)


FINITE = ["bernoulli", "spin", "categorical", "groups", "ternary"]
KINDS = [*FINITE, "gaussian", "mixed"]
# (visible, hidden) kinds. Every kind occurs once in each role.
PAIRS = [
    ("bernoulli", "gaussian"),
    ("spin", "categorical"),
    ("categorical", "bernoulli"),
    ("groups", "mixed"),
    ("ternary", "spin"),
    ("gaussian", "ternary"),
    ("mixed", "groups"),
]


def _sample_weights(rng, shape, strength):
    return strength * rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape)


def rbm(rng, visible="bernoulli", hidden="bernoulli", sizes=(2, 2), strength=0.7):
    """Return a random RBM, and its `oracle.Rbm`."""
    visible_units, visible_table = layer(visible, rng, sizes[0])
    hidden_units, hidden_table = layer(hidden, rng, sizes[1])
    weights = _sample_weights(rng, (visible_units.width, hidden_units.width), strength)
    model = ebm.rbm.create(visible_units, hidden_units, weights)
    return model, oracle.Rbm(visible_table, hidden_table, weights)


def machine(rng, kind="bernoulli", sizes=(3, 0), sparse=False, strength=0.7):
    """Return a random Boltzmann machine and its `oracle.Machine`. `sparse` omits one edge."""
    parts = [layer(kind, rng, size) for size in sizes if size]
    (visible, *hidden), tables = zip(*parts, strict=True)
    widths = np.concatenate([units.site_widths for units in (visible, *hidden)])
    sites = np.repeat(np.arange(len(widths)), widths)
    edges = np.argwhere(np.tri(len(widths), k=-1))[int(sparse) :]  # the higher site comes first
    weights = np.zeros((len(sites), len(sites)))
    blocks = [np.ix_(sites == i, sites == j) for i, j in edges]
    for block in blocks:
        weights[block] = _sample_weights(rng, weights[block].shape, strength)
    weights = weights + weights.T
    options = {"hidden": hidden[0] if hidden else None}
    reference = oracle.Machine(oracle.side_by_side(*tables), weights, visible.width)
    if not sparse:
        return ebm.boltzmann.create(visible, weights, **options), reference
    edge_weights = [weights[block] for block in blocks]
    return ebm.boltzmann.from_edges(visible, edges, edge_weights, **options), reference


# The arguments `kind`, `sizes` and `sparse` of `machine`.
MACHINES = [
    ("bernoulli", (3, 2), False),
    ("spin", (5, 0), False),
    ("categorical", (2, 1), False),
    ("groups", (1, 0), False),
    ("ternary", (3, 0), False),
    ("spin", (3, 2), True),
    ("bernoulli", (5, 0), True),
    ("categorical", (4, 0), True),
]


def by_layer(model, joint):
    """Split joint states into the visible layer and, if there is one, the hidden layer."""
    return tuple(
        jnp.asarray(x, float) for x in np.split(joint, [model.visible.width], -1) if x.size
    )


def bernoulli_rbm(weights, visible_bias, hidden_bias):
    layers = (oracle.levels((0, 1), np.array(bias)) for bias in (visible_bias, hidden_bias))
    model = ebm.rbm.from_arrays(weights, visible_bias, hidden_bias)
    return model, oracle.Rbm(*layers, np.array(weights))


def model_r():
    """Return a fixed RBM and its oracle. Its reference values were computed independently."""
    return bernoulli_rbm([[1, -1], [0.5, 2], [-1.5, 0.5]], [0.1, -0.2, 0.3], [-0.5, 0.25])


R_LOG_PARTITION = 4.435780


def two_modes(size=8, coupling=0.7, share=0.8):
    """Return a spin RBM with a mode of probability `share` at all +1, and another at all −1."""
    bias = np.full(size, np.log(share / (1 - share)) / (2 * size))
    layers = Spin(jnp.asarray(bias, float)), Spin.create(size)
    return ebm.rbm.create(*layers, np.full((size, size), coupling))


def assert_trees_equal(first, second):
    def unwrap_key(x):
        return jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x

    def assert_equal(a, b):
        np.testing.assert_array_equal(unwrap_key(a), unwrap_key(b))

    jax.tree.map(assert_equal, first, second)


def assert_trees_close(first, second, tolerance=1e-5):
    def assert_close(a, b):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)

    jax.tree.map(assert_close, first, second)
