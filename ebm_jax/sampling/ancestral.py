"""Ancestral sampling through a stack of layers, each of which depends on one neighbor."""

from collections.abc import Sequence
from itertools import pairwise

import jax
from jax import Array

from ebm_jax import network
from ebm_jax.network import Network
from ebm_jax.sampling import gibbs


def compute_field(stack: Network, x: Array, source: int, target: int) -> Array:
    """Return the input to layer `target` from `x` in the adjacent layer `source` alone."""
    link = stack.replace(couplings=(stack.couplings[min(source, target)],))
    return network.field(link, stack.state(x, source), target)


def propagate(
    key: Array | None, stack: Network, x: Array, route: Sequence[int], last: gibbs.Rule = "sample"
) -> list[Array]:
    """Return the values of the layers in `route`, starting from `x` in the first.

    Without a key each layer takes its mean. With one each is sampled, and the last uses the update
    rule `last`.
    """
    values = [x]
    for source, target in pairwise(route):
        units = stack.layers[target]
        field = compute_field(stack, values[-1], source, target)
        if key is None:
            values.append(units.mean(field))
        else:
            update = gibbs.RULES[last if target == route[-1] else "sample"]
            values.append(update(units, jax.random.fold_in(key, target), field, None))
    return values


def compute_log_probability(
    stack: Network, values: Sequence[Array], route: Sequence[int]
) -> Array | float:
    """Return log p(later layers of `route` | its first layer). `values` is indexed by layer."""
    return sum(
        stack.layers[target].log_probability(
            compute_field(stack, values[source], source, target), values[target]
        )
        for source, target in pairwise(route)
    )
