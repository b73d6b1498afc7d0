"""The deep Boltzmann machine: a `Network` whose layers form a stack. `pcd` trains it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network
from ebm_jax.data import Data
from ebm_jax.errors import InputError
from ebm_jax.models import dbn, rbm
from ebm_jax.network import Network
from ebm_jax.sampling.mean_field import infer, log_score
from ebm_jax.sampling.search import fill_in
from ebm_jax.units import LinearUnits, Units

__all__ = ["create", "fill_in", "from_stack", "infer", "init", "log_score"]


def create(layers: Sequence[Units], weights: Sequence[ArrayLike]) -> Network:
    """Return the DBM with these parameters.

    Args:
        layers: The layers, visible first. With several hidden layers, those must be `LinearUnits`.
        weights: For each i, a matrix of shape `(layers[i].width, layers[i + 1].width)`.
    """
    if len(layers) > 2 and not all(isinstance(units, LinearUnits) for units in layers[1:]):
        raise InputError("mean field requires hidden units with a linear energy, such as Bernoulli")
    return network.stack(layers, weights)


def init(
    key: Array,
    data: Data,
    hidden: Sequence[int | Units],
    *,
    visible: str | Units | None = None,
    weights: Any = None,
) -> Network:
    """Initialize a DBM with small random weights, to be trained without pretraining.

    The arguments are those of `dbn.init`.

    Examples:
        >>> [units.width for units in ebm.dbm.init(jax.random.key(0), 6, [4, 2]).layers]
        [6, 4, 2]
    """
    rbms = rbm.init_stack(key, data, hidden, visible=visible, weights=weights)
    return create([rbms[0].visible, *(x.layers[1] for x in rbms)], [rbm.weights(x) for x in rbms])


def from_stack(stack: dbn.BeliefNet) -> Network:
    """Return the DBM of a `stack` of RBMs that `greedy(..., for_dbm=True)` pretrained.

    All weights are halved, so an inner layer gets half its input from each adjacent RBM.
    """
    rbms = dbn.to_rbms(stack)
    if len(rbms) < 2 or stack.classes is not None:
        raise InputError("`stack` must have at least two RBMs and no label units")
    inner_layers = [
        jax.tree.map(lambda a, b: (a + b) / 2, lower.layers[1], upper.visible)
        for lower, upper in pairwise(rbms)
    ]
    layers = [rbms[0].visible, *inner_layers, rbms[-1].layers[1]]
    return create(layers, [rbm.weights(model) / 2 for model in rbms])
