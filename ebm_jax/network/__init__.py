"""Layers of units, the couplings between them, and the energy that they define.

    p(x) ∝ exp(−E(x)),    E(x) = Σ_layers energy(x_i) − Σ_couplings x_iᵀ W x_j

A state is a tuple with one `(..., width)` array per layer. None marks a layer that is marginalized
in closed form, which requires that no coupling joins two such layers or lies within one.
"""

from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from ebm_jax.base import State
from ebm_jax.errors import InputError, check_shape
from ebm_jax.network.couplings import Coupling, Dense
from ebm_jax.units import Units


class Network(struct.PyTreeNode):
    """An undirected model, such as an RBM, a DBM or a general Boltzmann machine.

    Attributes:
        layers: The unit type and parameters of each layer. Layer 0 is visible.
        couplings: The interactions between and within layers.
    """

    layers: tuple[Units, ...]
    couplings: tuple[Coupling, ...]

    @property
    def visible(self) -> Units:
        return self.layers[0]

    def compute_free_energy(self, state: State) -> Array:
        """Return the free energy of `state`, of shape `(...)`. See `network.free_energy`."""
        return free_energy(self, state)

    def lateral(self, layer: int) -> Coupling | None:
        """Return the coupling within the layer with index `layer`, or None."""
        return next((x for x in self.couplings if x.ends == (layer, layer)), None)

    @property
    def is_bipartite(self) -> bool:
        """Whether every coupling joins an even layer to an odd one, as in an RBM or a DBM."""
        return len(self.layers) > 1 and all(sum(x.ends) % 2 for x in self.couplings)

    def state(self, x: ArrayLike, layer: int = 0) -> State:
        """Return the state with `x`, `(..., width)`, in `layer` and the others marginalized."""
        x = jnp.asarray(x, float)
        check_shape(f"the values of layer {layer}", x, (..., self.layers[layer].width))
        return tuple(x if index == layer else None for index in range(len(self.layers)))

    def tempered(self, beta: ArrayLike) -> Self:
        """Return the model with its energy multiplied by the scalar `beta`."""
        return self.replace(
            layers=tuple(layer.tempered(beta) for layer in self.layers),
            couplings=tuple(coupling.scaled(beta) for coupling in self.couplings),
        )

    def with_counts_of(self, visible: Array) -> Self:
        """Return the model whose multinomial sites have the counts of `visible`, `(..., width)`."""
        units = self.visible.with_counts(self.visible.counts(visible))
        return self.replace(layers=(units, *self.layers[1:]))

    def rounded(self) -> Self:
        """Return the model with bfloat16 dense weights, for training. Sums stay in float32."""
        return self.replace(couplings=tuple(coupling.rounded() for coupling in self.couplings))


def require_network(name: str, model: object) -> None:
    if not isinstance(model, Network):
        raise InputError(
            f"{name} requires an undirected model (a Network), got {type(model).__name__}. Pass "
            "the `top` of a belief network, or the `machine()` of a Hopfield network"
        )


def connect(layers: Sequence[Units], couplings: Sequence[Coupling]) -> Network:
    """Build a network with any topology.

    Args:
        layers: The units of each layer, visible layer first.
        couplings: Couplings whose `shape` matches the widths of their `ends`.

    Returns:
        The validated network.

    Examples:
        >>> layers = [ebm.units.Bernoulli.create(3), ebm.units.Spin.create(2)]
        >>> model = ebm.network.connect(layers, [ebm.couplings.Dense(jnp.ones((3, 2)), (0, 1))])
        >>> ebm.network.field(model, model.state(jnp.ones(3)), 1).tolist()
        [3.0, 3.0]
    """
    for index, layer in enumerate(layers):
        if layer.width < 1 or layer.site_widths.sum() != layer.width:
            raise InputError(f"layer {index} has width {layer.width}, which its sites do not fill")
    for coupling in couplings:
        ends = coupling.ends
        if not set(ends) <= set(range(len(layers))):
            raise InputError(f"a coupling joins layers {ends}, but there are {len(layers)} layers")
        if isinstance(coupling, Dense) and coupling.is_lateral:
            raise InputError("Dense joins two different layers; use Lateral within one layer")
        if coupling.is_lateral and [x.ends for x in couplings].count(ends) > 1:
            raise InputError(f"layer {ends[0]} has more than one lateral coupling")
        check_shape(f"the weights between layers {ends}", coupling, [layers[i].width for i in ends])
    return Network(tuple(layers), tuple(couplings))


def stack(layers: Sequence[Units], weights: Sequence[ArrayLike]) -> Network:
    """Build a network in which each layer is densely coupled to the next.

    Args:
        layers: The units of each layer, visible layer first.
        weights: For each i, a matrix of shape `(layers[i].width, layers[i + 1].width)`.

    Returns:
        The validated network.
    """
    if len(weights) != len(layers) - 1:
        raise InputError(
            f"{len(layers)} layers need {len(layers) - 1} matrices, got {len(weights)}"
        )
    couplings = [Dense(jnp.asarray(matrix, float), (i, i + 1)) for i, matrix in enumerate(weights)]
    return connect(layers, couplings)


def marginal(model: Network, state: State) -> State:
    """Return `state` with None for each odd layer of `model` that has no lateral coupling."""
    return tuple(None if i % 2 and model.lateral(i) is None else x for i, x in enumerate(state))


def independent_state(key: Array, layers: Sequence[Units], num_chains: int) -> State:
    """Sample uncoupled `layers`, returning one `(num_chains, width)` array for each."""
    pairs = zip(layers, jax.random.split(key, len(layers)), strict=True)
    return tuple(units.sample(key, jnp.zeros((num_chains, units.width))) for units, key in pairs)


def get_batch_shape(state: State) -> tuple[int, ...]:
    return jnp.broadcast_shapes(*(x.shape[:-1] for x in state if x is not None))


def _standardize_layer(model: Network, state: State, layer: int) -> Array:
    if (x := state[layer]) is None:
        raise InputError(f"layer {layer} needs a value: two coupled layers cannot both be None")
    return model.layers[layer].standardize(x)


def field(model: Network, state: State, layer: int) -> Array:
    """Compute the total input to a layer from all couplings, excluding its bias.

    Args:
        model: The network.
        state: Values `(..., width)` for at least the layers coupled to `layer`.
        layer: The layer's index.

    Returns:
        The field, of shape `(..., width of the layer)`.
    """
    total = jnp.zeros((*get_batch_shape(state), model.layers[layer].width))
    for coupling in model.couplings:
        if layer in coupling.ends:
            source = _standardize_layer(model, state, coupling.source(layer))
            total += coupling.compute_scaled_field(source, layer)
    return total


def free_energy_and_fields(model: Network, state: State) -> tuple[Array, State]:
    """Compute `free_energy`, and also return its intermediate fields for a sweep to reuse.

    Args:
        model: The network.
        state: One `(..., width)` array or None per layer.

    Returns:
        The free energy `(...)`, and a tuple with the field on each marginalized layer.
    """
    fields = tuple(field(model, state, i) if x is None else None for i, x in enumerate(state))
    total = jnp.zeros(())
    for index, (units, x) in enumerate(zip(model.layers, state, strict=True)):
        if x is None:
            total -= units.log_partition(jnp.asarray(fields[index])).sum(-1)
        else:
            check_shape(f"the values of layer {index}", x, (..., units.width))
            total += units.energy(x).sum(-1)
    for coupling in model.couplings:
        if all(state[end] is not None for end in coupling.ends):
            values = (_standardize_layer(model, state, end) for end in coupling.ends)
            total += coupling.compute_scaled_energy(*values)
    return total, fields


def free_energy(model: Network, state: State) -> Array:
    """Compute F = −log Σ exp(−E), summed over the layers that are None.

    Args:
        model: The network.
        state: One `(..., width)` array or None per layer. Without None, the result is the energy.

    Returns:
        The free energy, of shape `(...)`.
    """
    return free_energy_and_fields(model, state)[0]


def has_finite_partition(model: Network) -> Array:
    """Return whether Z is finite, which strong couplings between unbounded units can prevent."""
    deviations = [jnp.sqrt(layer.tail_variance()) for layer in model.layers]
    blocks = [[jnp.zeros((len(a), len(b))) for b in deviations] for a in deviations]
    for coupling in model.couplings:
        i, j = coupling.ends
        scaled = deviations[i][:, None] * coupling.matrix * deviations[j]
        blocks[i][j] += scaled
        if i != j:
            blocks[j][i] += scaled.T
    interaction = jnp.block(blocks)
    return jnp.isfinite(jnp.linalg.cholesky(jnp.eye(len(interaction)) - interaction)).all()
