"""Reference results by enumeration in float64 NumPy, independent of the package.

A layer is a table of all its states. A real-valued unit is discretized on a grid that is fine
enough for sums to equal integrals to many digits.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import logsumexp, softmax

# A correct implementation fails about one comparison in a million.
P_VALUE = 1e-6
STANDARD_ERRORS = 5


class Layer(NamedTuple):
    states: np.ndarray
    coupled: np.ndarray  # the standardized states, which the weights multiply
    energies: np.ndarray
    log_cell: float = 0.0  # the log volume of a grid cell


def side_by_side(*layers):
    """Return the Cartesian product of independent layers."""
    indices = np.array(list(itertools.product(*(range(len(x.states)) for x in layers)))).T
    parts = list(zip(layers, indices, strict=True))
    return Layer(
        np.hstack([layer.states[index] for layer, index in parts]),
        np.hstack([layer.coupled[index] for layer, index in parts]),
        sum(layer.energies[index] for layer, index in parts),
        sum(layer.log_cell for layer in layers),
    )


def levels(values, bias, curvature=0.0):
    """Return a layer of units that take `values`, with energy curvature · x² − bias · x."""
    states = np.array(list(itertools.product(values, repeat=len(bias))), float)
    return Layer(states, states, (curvature * states**2 - states * bias).sum(1))


def categorical(bias):
    return side_by_side(*(Layer(np.eye(len(b)), np.eye(len(b)), -np.asarray(b)) for b in bias))


def gaussian(bias, variance, location, scale):
    z = np.arange(-12, 12.1, 0.4)[:, None]
    columns = zip(bias, variance, location, scale, strict=True)
    return side_by_side(
        *(
            Layer(m + s * z, z, (z**2 / (2 * v) - b * z)[:, 0], np.log(0.4 * s))
            for b, v, m, s in columns
        )
    )


class Rbm(NamedTuple):
    visible: Layer
    hidden: Layer
    weights: np.ndarray

    def energies(self):
        coupling = self.visible.coupled @ self.weights @ self.hidden.coupled.T
        return self.visible.energies[:, None] + self.hidden.energies - coupling

    def free_energies(self):
        return -logsumexp(-self.energies(), axis=1) - self.hidden.log_cell

    def log_partition(self):
        return logsumexp(-self.free_energies()) + self.visible.log_cell

    def log_likelihoods(self):
        return -self.free_energies() - self.log_partition()

    def marginal(self, temperature=1.0):
        return softmax(logsumexp(-self.energies() / temperature, axis=1))

    def hidden_given_visible(self):
        return softmax(-self.energies(), axis=1)

    def visible_given_hidden(self):
        return softmax(-self.energies(), axis=0).T

    def draw(self, rng, count, temperature=1.0):
        states = self.visible.states
        return states[rng.choice(len(states), count, p=self.marginal(temperature))]

    def moments(self, probabilities):
        """Return ⟨v⟩, ⟨h⟩ and ⟨v hᵀ⟩ when the visible states have `probabilities`."""
        v = self.visible.coupled
        h = self.hidden_given_visible() @ self.hidden.coupled
        return probabilities @ v, probabilities @ h, (v.T * probabilities) @ h


class Machine(NamedTuple):
    """A Boltzmann machine: one layer of all joint states, and a symmetric weight matrix."""

    layer: Layer
    weights: np.ndarray
    num_visible: int

    @property
    def states(self):
        return self.layer.states

    def energies(self):
        z = self.layer.coupled
        return self.layer.energies - ((z @ self.weights) * z).sum(1) / 2

    def log_partition(self, temperature=1.0):
        return logsumexp(-self.energies() / temperature) + self.layer.log_cell

    def probabilities(self, temperature=1.0):
        return softmax(-self.energies() / temperature)

    def draw(self, rng, count, temperature=1.0):
        return self.states[rng.choice(len(self.states), count, p=self.probabilities(temperature))]

    def marginal(self):
        """Return the visible states and their probabilities."""
        rows, inverse = np.unique(self.states[:, : self.num_visible], axis=0, return_inverse=True)
        return rows, np.bincount(inverse.ravel(), self.probabilities())

    def given(self, row):
        """Return the probability of each joint state, given that its first columns equal `row`."""
        unnormalized = self.probabilities() * (self.states[:, : len(row)] == row).all(1)
        return unnormalized / unnormalized.sum()

    def correlations(self, probabilities):
        return (self.layer.coupled.T * probabilities) @ self.layer.coupled


def follows(samples, states, probabilities):
    """Test goodness of fit: by chi-square for discrete states, and by moments for a grid."""
    samples = np.asarray(samples, float)
    if len(np.unique(states)) > 3:
        center = probabilities @ states

        def compute_monomials(x):
            x = x - center
            return np.hstack([x, x**3, (x[:, :, None] * x[:, None]).reshape(len(x), -1)])

        return averages_to(compute_monomials(samples), probabilities @ compute_monomials(states))
    counts = (samples[:, None] == states).all(-1).sum(0)
    expected = probabilities * len(samples)
    if counts.sum() < len(samples) or counts[expected == 0].any():
        return False
    is_common = expected >= 20
    counts, expected = (np.append(x[is_common], x[~is_common].sum()) for x in (counts, expected))
    if expected[-1] < 20:  # pool further, since the chi-square approximation needs large counts
        counts, expected = (np.append(x[:-2], x[-2:].sum()) for x in (counts, expected))
    return stats.chisquare(counts, expected).pvalue > P_VALUE


def averages_to(values, expected):
    """Test whether the mean over axis 0 is within `STANDARD_ERRORS` of `expected`."""
    values = np.asarray(values, float)
    standard_error = values.std(0) / np.sqrt(len(values))
    tolerance = STANDARD_ERRORS * standard_error + 1e-5 * (1 + np.abs(expected))
    return bool((np.abs(values.mean(0) - expected) <= tolerance).all())


def bits_table(width):
    return np.array(list(itertools.product((0.0, 1.0), repeat=width)))


def conditional(source, weights, bias):
    """Return the matrix of p(binary state | row of `source`) for a layer of logistic units."""
    logits = (source @ weights + bias) @ bits_table(len(bias)).T
    return softmax(logits, axis=1)


def stack_joint(weights, biases):
    """Return the unnormalized joint distribution of stacked 0/1 layers, with one axis per layer."""
    tables = [bits_table(len(bias)) for bias in biases]
    joint = 1.0
    for index, (table, bias) in enumerate(zip(tables, biases, strict=True)):
        joint = np.multiply.outer(joint, np.exp(table @ bias))
        if index:
            joint = joint * np.exp(tables[index - 1] @ weights[index - 1] @ table.T)
    return joint


def has_shares(samples, states, probabilities):
    """Apply a binomial test to each state's count. Unlike `follows`, it suits rare states."""
    counts = (np.asarray(samples)[:, None] == states).all(-1).sum(0)
    binomial = stats.binom(len(samples), np.clip(probabilities, 0, 1))
    tails = np.minimum(binomial.cdf(counts), binomial.sf(counts - 1))
    return counts.sum() == len(samples) and tails.min() > P_VALUE / (2 * len(states))
