"""The zero-sum gauge of categorical sites."""

import jax
import jax.numpy as jnp
from jax import Array

from ebm_jax import network
from ebm_jax.network import Network
from ebm_jax.network.couplings import Coupling, Lateral, Sparse, require_matrix
from ebm_jax.units import Categorical, Units


def _compute_site_means(units: Units, x: Array, axis: int = -1) -> Array:
    """Replace each column by the mean over its site if that is categorical, and otherwise by 0."""
    x = jnp.moveaxis(x, axis, 0)
    means = []
    for start, part in units.parts():
        columns = x[start : start + part.width]
        if isinstance(part, Categorical):
            by_site = columns.reshape(part.num_sites, part.num_categories, *x.shape[1:])
            means.append(jnp.repeat(by_site.mean(1), part.num_categories, axis=0))
        else:
            means.append(jnp.zeros_like(columns))
    return jnp.moveaxis(jnp.concatenate(means), 0, axis)


def _make_uniform_state(units: Units) -> Array:
    """Give every category equal probability, and every other column a standardized value of 0."""
    is_categorical = _compute_site_means(units, jnp.ones(units.width))
    return units.unstandardize(is_categorical / units.per_column(units.site_widths))


def _center_coupling(coupling: Coupling, first: Units, second: Units) -> Coupling:
    if not any(isinstance(part, Categorical) for _, part in first.parts() + second.parts()):
        return coupling
    weights = require_matrix("zero_sum", coupling).weights
    if isinstance(coupling, Sparse):
        for axis in (axis for axis in range(1, weights.ndim) if weights.shape[axis] > 1):
            weights = weights - weights.mean(axis, keepdims=True)
        return coupling.replace(weights=weights)
    if isinstance(coupling, Lateral):
        weights = jnp.triu(coupling.compute_matrix())
    weights = weights - _compute_site_means(first, weights, 0)
    return coupling.replace(weights=weights - _compute_site_means(second, weights, 1))


def zero_sum(model: Network) -> Network:
    """Transform a model so that biases and weights sum to zero over each site's categories.

    A one-hot site has one more column than degrees of freedom, so many parameter values define the
    same distribution. This gauge selects one of them.

    Args:
        model: Any network. Only categorical sites are affected.

    Returns:
        A network with the same distribution. Its free energies and log Z shift by one constant.
    """
    network.require_network("zero_sum", model)
    uniform = tuple(map(_make_uniform_state, model.layers))
    layers = []
    for index, units in enumerate(model.layers):
        units = units.shifted(network.field(model, uniform, index))
        gradient = jax.grad(lambda x, units=units: units.energy(x).sum())(uniform[index])
        layers.append(units.shifted(_compute_site_means(units, gradient)))
    couplings = (_center_coupling(x, *(layers[end] for end in x.ends)) for x in model.couplings)
    return Network(tuple(layers), tuple(couplings))
