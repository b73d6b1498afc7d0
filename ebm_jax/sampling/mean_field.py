"""Mean-field inference of a network's hidden layers given its visible layer."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network
from ebm_jax.base import State
from ebm_jax.errors import require_count
from ebm_jax.network import Network
from ebm_jax.sampling import gibbs

DEFAULT_SWEEPS = 10


def is_exact(model: Network) -> bool:
    """Return whether the hidden sites are conditionally independent given the visible ones."""
    return all(0 in coupling.ends for coupling in model.couplings)


def infer(model: Network, visible: ArrayLike, num_sweeps: int = DEFAULT_SWEEPS) -> State:
    """Approximate the posterior over the hidden layers by mean field. It is exact for an RBM.

    Args:
        model: The network.
        visible: The visible values, `(..., width)`.
        num_sweeps: The number of fixed-point iterations.

    Returns:
        A tuple of `visible` and the mean of each hidden layer, `(..., its width)`.
    """
    require_count("the number of mean-field sweeps", num_sweeps)
    state = model.state(visible)
    hidden_layers = range(1, len(model.layers))
    for index in hidden_layers:
        from_below = tuple(x for x in model.couplings if x.source(index) < index)
        field = network.field(model.replace(couplings=from_below), state, index)
        # Doubling compensates for the top-down input, which is not yet known.
        mean = model.layers[index].mean(field * (1 if index == hidden_layers[-1] else 2))
        state = (*state[:index], mean, *state[index + 1 :])
    if is_exact(model):
        return state

    def update_means(_: Array, hidden: State) -> State:
        unused_key = jax.random.key(0)
        current = (state[0], *hidden)
        return gibbs.sweep(unused_key, model, current, rule="mean", layers=hidden_layers)[0][1:]

    return (state[0], *jax.lax.fori_loop(0, num_sweeps, update_means, state[1:]))


def log_score(model: Network, visible: ArrayLike, num_sweeps: int = DEFAULT_SWEEPS) -> Array:
    """Compute a variational lower bound on log p(v) + log Z. It is exact for an RBM.

    Layers are marginalized where possible, and the others use the mean-field posterior.

    Args:
        model: The network.
        visible: The visible values, `(..., width)`.
        num_sweeps: The number of mean-field iterations.

    Returns:
        The bound, of shape `(...)`.
    """
    means = infer(model, visible, num_sweeps)
    state = list(network.marginal(model, means))
    entropy = jnp.zeros(())
    for index in (i for i in range(1, len(state)) if state[i] is not None):
        field = network.field(model, means, index)
        state[index] = mean = model.layers[index].mean(field)
        entropy -= model.layers[index].log_probability(field, mean)
    # The energy is linear in each factorial layer, so its expectation is its value at the means.
    return entropy - network.free_energy(model, tuple(state))
