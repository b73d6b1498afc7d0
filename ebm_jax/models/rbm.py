"""The restricted Boltzmann machine: a `Network` of one visible and one hidden layer.

    E(v, h) = −a·v − b·h − vᵀWh    for Bernoulli units, with W of shape (visible, hidden)

Given a data set, `init` and `units_for` read it on the host. Everything else is pure, accepts any
leading axes, and works under `jit`, `vmap` and `grad`. Pure functions check shapes but not values.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network
from ebm_jax.data import Data
from ebm_jax.errors import InputError
from ebm_jax.evaluation.exact import log_partition
from ebm_jax.evaluation.pseudo_likelihood import pseudo_likelihood
from ebm_jax.models.initialization import (
    WEIGHT_SCALE,
    fit_units,
    init_weights,
    make_hidden_layer,
    make_layer,
    units_for,
)
from ebm_jax.network import Network
from ebm_jax.sampling import chains, gibbs
from ebm_jax.units import Bernoulli, Units

__all__ = [
    "create",
    "energy",
    "free_energy",
    "from_arrays",
    "gibbs_chain",
    "gibbs_sweep",
    "hidden_mean",
    "init",
    "layer",
    "log_partition",
    "pseudo_likelihood",
    "reconstruct",
    "sample_hidden",
    "sample_visible",
    "units_for",
    "visible_mean",
    "weights",
]


def create(visible: Units, hidden: Units, weights: ArrayLike) -> Network:
    """Return the RBM with these layers, and `weights` of shape `(visible.width, hidden.width)`."""
    return network.stack((visible, hidden), (weights,))


def from_arrays(weights: Any, visible_bias: Any, hidden_bias: Any) -> Network:
    """Return the Bernoulli RBM with these parameters.

    Args:
        weights: W, of shape `(num_visible, num_hidden)`.
        visible_bias: a, of shape `(num_visible,)`, or a matrix with one row or one column.
        hidden_bias: b, of shape `(num_hidden,)`, or a matrix with one row or one column.

    Examples:
        >>> model = ebm.rbm.from_arrays([[2.0], [-1.0]], [0.5, 0.0], [0.0])
        >>> float(ebm.rbm.energy(model, [1, 1], [1]))
        -1.5
    """
    biases = [jnp.atleast_1d(jnp.asarray(b, float).squeeze()) for b in (visible_bias, hidden_bias)]
    if any(bias.ndim > 1 for bias in biases):
        raise InputError(f"biases must be vectors, got shapes {[bias.shape for bias in biases]}")
    return create(Bernoulli(biases[0]), Bernoulli(biases[1]), weights)


def init(
    key: Array,
    data: Data,
    num_hidden: int | None = None,
    *,
    visible: str | Units | None = None,
    hidden: str | Units = "bernoulli",
    weights: Any = None,
    weight_scale: float = WEIGHT_SCALE,
) -> Network:
    """Initialize an RBM with small random weights.

    Args:
        key: The PRNG key.
        data: An array of shape `(num_rows, width)`, whose column moments set the parameters of
            the visible units. Or the number of visible sites, or a visible layer: then the layer
            is not fitted, and the call works under `jit`.
        num_hidden: The number of hidden units. Optional if `hidden` is a layer.
        visible: "bernoulli", "spin", "gaussian", "isotropic", "multinomial" or a layer. See
            `units_for` for the default.
        hidden: "bernoulli", "spin", "gaussian", "relu", "double-relu" or a layer.
        weights: The sample weights of `data`, `(num_rows,)`.
        weight_scale: The standard deviation of the initial entries of W.

    Returns:
        A `Network` with two layers.

    Examples:
        >>> model = jax.jit(lambda key: ebm.rbm.init(key, 784, 500))(jax.random.key(0))
        >>> ebm.rbm.weights(model).shape
        (784, 500)
    """
    visible = fit_units(data, visible, weights)
    hidden = make_hidden_layer(hidden, num_hidden)
    matrix = init_weights(key, visible.width, hidden.width, scale=weight_scale)
    return create(visible, hidden, matrix)


def choose_num_hidden(visible: Units) -> int:
    """Return one hidden unit per variable of the data, clipped to [16, 500]."""
    return min(max(visible.width if visible.has_counts else visible.num_sites, 16), 500)


def init_stack(
    key: Array, data: Data, hidden: Sequence[int | Units], **options: Any
) -> list[Network]:
    """Initialize RBMs whose visible layer is the hidden layer of the previous one."""
    if not isinstance(hidden, Sequence) or not hidden:
        raise InputError(f"hidden must list at least one layer, such as [500, 500], got {hidden!r}")
    layers = [x if isinstance(x, Units) else make_hidden_layer("bernoulli", x) for x in hidden]
    rbms = [init(key, data, hidden=layers[0], **options)]
    for index, (lower, upper) in enumerate(pairwise(layers)):
        matrix = init_weights(jax.random.fold_in(key, index), lower.width, upper.width)
        rbms.append(create(lower, upper, matrix))
    return rbms


def layer(kind: str, num_sites: int) -> Units:
    """Return a layer with default parameters.

    Args:
        kind: "bernoulli", "spin", "gaussian", "isotropic", "multinomial", "relu" or "double-relu".
        num_sites: The number of sites; for "multinomial", the number of categories of one site.
    """
    return make_layer("layer", kind, num_sites)


def weights(model: Network) -> Array:
    """Return W, `(visible width, hidden width)`. It multiplies standardized Gaussian values."""
    return model.couplings[0].matrix


def energy(model: Network, visible: ArrayLike, hidden: ArrayLike) -> Array:
    """Return E(v, h), of shape `(...)`, for `visible` and `hidden` of shape `(..., width)`."""
    return network.free_energy(model, (model.state(visible)[0], model.state(hidden, 1)[1]))


def free_energy(model: Network, visible: ArrayLike) -> Array:
    """Return F(v) = −log Σₕ exp(−E(v, h)), of shape `(...)`, for `visible` of `(..., width)`.

    log p(v) = −F(v) − log Z. With multinomial units, Z is that of `model.with_counts_of(v)`.
    """
    return network.free_energy(model, model.state(visible))


def hidden_mean(model: Network, visible: ArrayLike) -> Array:
    """Return E[h | v], `(..., hidden width)`, for `visible` of shape `(..., visible width)`."""
    return model.layers[1].mean(network.field(model, model.state(visible), 1))


def visible_mean(model: Network, hidden: ArrayLike) -> Array:
    """Return E[v | h], `(..., visible width)`, for `hidden` of shape `(..., hidden width)`."""
    return model.visible.mean(network.field(model, model.state(hidden, 1), 0))


def sample_hidden(key: Array, model: Network, visible: ArrayLike) -> Array:
    """Draw from p(h | v), `(..., hidden width)`, for `visible` of shape `(..., visible width)`."""
    return gibbs.update_layer(key, model, model.state(visible), 1)


def sample_visible(key: Array, model: Network, hidden: ArrayLike) -> Array:
    """Draw from p(v | h), `(..., visible width)`, for `hidden` of shape `(..., hidden width)`."""
    return gibbs.update_layer(key, model, model.state(hidden, 1), 0)


def reconstruct(model: Network, visible: ArrayLike) -> Array:
    """Return E[v | h] at h = E[h | `visible`], with the shape `(..., width)` of `visible`."""
    rows = jnp.asarray(visible, float)
    return visible_mean(model.with_counts_of(rows), hidden_mean(model, rows))


def gibbs_sweep(
    key: Array,
    model: Network,
    visible: ArrayLike,
    *,
    temperature: ArrayLike | None = None,
    clamp: ArrayLike | None = None,
) -> Array:
    """Draw h given v, and then v given h.

    Args:
        key: The PRNG key.
        model: The RBM.
        visible: The current states, `(..., width)`.
        temperature: The scalar that divides the energy; 1 if None.
        clamp: A boolean mask, `(..., num_sites)`, of the visible sites that keep their values.

    Returns:
        The new visible states, `(..., width)`.
    """
    state = model.state(visible)
    state, _ = gibbs.sweep(key, model, state, temperature=temperature, clamp=(clamp, None))
    return jnp.asarray(state[0])


def gibbs_chain(
    key: Array,
    model: Network,
    visible: ArrayLike,
    *,
    num_samples: int = 1,
    burn_in: int = 0,
    thinning: int = 1,
    temperature: ArrayLike | None = None,
    clamp: ArrayLike | None = None,
    observer: chains.Observer | None = None,
) -> Any:
    """Run one Gibbs chain from each row of `visible`.

    Args:
        key: The PRNG key.
        model: The RBM.
        visible: The initial states, `(..., width)`.
        num_samples: The number of states to observe.
        burn_in: The number of initial sweeps that are discarded.
        thinning: The number of sweeps per observed state.
        temperature: As in `gibbs_sweep`.
        clamp: As in `gibbs_sweep`.
        observer: Reduces the observed states, as `chains.average` does.

    Returns:
        The observed visible states, `(num_samples, ..., width)`, or the result of `observer`.
    """
    sweep = partial(gibbs_sweep, temperature=temperature, clamp=clamp)
    return chains.run_chain(
        key,
        lambda key, model, visible: (sweep(key, model, visible), {}),
        model,
        jnp.asarray(visible, float),
        num_samples=num_samples,
        burn_in=burn_in,
        thinning=thinning,
        observer=observer,
    )[1]
