"""A 3-2-2 belief network with a top RBM of 3 hidden units, and its enumeration oracle."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import ebm_jax as ebm
from ebm_jax.units import Bernoulli, Categorical, Groups
from tests import oracle

SIZES = 3, 2, 2
V, H1, H2 = map(oracle.bits_table, SIZES)
CLASSES = "a", "b", "c"


class Truth(NamedTuple):
    down: list  # (weights, bias) for p(v | h1) and p(h1 | h2); weights are lower × upper
    up: list  # the same for q(h1 | v) and q(h2 | h1)
    top: oracle.Rbm | None
    prior: np.ndarray  # p(h2, label)

    def joint(self):
        """p(v, h1, h2, label)."""
        (w1, a), (w2, b) = self.down
        first = oracle.conditional(H1, w1.T, a)
        second = oracle.conditional(H2, w2.T, b)
        return np.einsum("jv,kj,ky->vjky", first, second, self.prior)

    def recognition(self):
        """q(h1, h2 | v)."""
        first = oracle.conditional(V, *self.up[0])
        second = oracle.conditional(H1, *self.up[1])
        return np.einsum("vj,jk->vjk", first, second)

    def log_likelihoods(self):
        return np.log(self.joint().sum((1, 2, 3)))

    def bounds(self):
        q = self.recognition()
        return (q * np.log(self.joint().sum(3) / q)).sum((1, 2))


def _make_stack(weights, biases):
    return ebm.network.stack([Bernoulli(jnp.asarray(b, float)) for b in biases], weights)


def build(rng, top="rbm"):
    """`top` is "rbm", "labelled" or "factorial". Recognition and generative weights differ."""
    down, up = ([rng.normal(0, 1, shape) for shape in ((3, 2), (2, 2))] for _ in range(2))
    down_biases, up_biases = ([rng.normal(0, 0.5, size) for size in SIZES] for _ in range(2))
    units, table = (
        Bernoulli(jnp.asarray(down_biases[2], float)),
        oracle.levels((0, 1), down_biases[2]),
    )
    if top == "labelled":
        bias = rng.normal(0, 0.5, (1, 3))
        units = Groups.create(units, Categorical(jnp.asarray(bias[0], float), 3))
        table = oracle.side_by_side(table, oracle.categorical(bias))
    if top == "factorial":
        network, rbm, prior = ebm.Network((units,), ()), None, np.exp(-table.energies)
    else:
        weights, bias = rng.normal(0, 0.8, (units.width, 3)), rng.normal(0, 0.5, 3)
        network = ebm.rbm.create(units, Bernoulli(jnp.asarray(bias, float)), weights)
        rbm = oracle.Rbm(table, oracle.levels((0, 1), bias), weights)
        prior = rbm.marginal()
    classes = CLASSES if top == "labelled" else None
    model = ebm.dbn.BeliefNet(
        _make_stack(down, down_biases), _make_stack(up, up_biases), network, classes
    )
    pairs = list(zip(down, down_biases[:2], strict=True)), list(zip(up, up_biases[1:], strict=True))
    return model, Truth(*pairs, rbm, (prior / prior.sum()).reshape(4, -1))
