"""Annealing paths: families of models from independent units (β = 0) to a model (β = 1).

AIS, RAISE and parallel tempering all run along one. Each implements `AnnealingPath`.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network
from ebm_jax.base import EnergyModel, State
from ebm_jax.errors import InputError, is_traced
from ebm_jax.network import Network
from ebm_jax.network.couplings import MatrixCoupling, require_matrix
from ebm_jax.trees import TypedNode, filter_learned, get_layout, map_learned, merge_learned
from ebm_jax.units import Units


def blend[Tree](start: Tree, end: Tree, share: ArrayLike) -> Tree:
    """Interpolate the learned parameters linearly from `start` (`share` = 0) to `end` (1)."""
    return map_learned(lambda last, first: share * last + (1 - share) * first, end, start)


class Path(TypedNode):
    """Linear interpolation of a network's parameters.

    Attributes:
        base: The uncoupled layers at β = 0.
        model: The model at β = 1.
    """

    base: tuple[Units, ...]
    model: Any

    def get_model(self, beta: ArrayLike) -> Any:
        return self.model.replace(
            layers=blend(self.base, self.model.layers, beta),
            couplings=tuple(coupling.scaled(beta) for coupling in self.model.couplings),
        )

    def compute_base_log_partition(self) -> Array:
        return jnp.stack([x.log_partition(jnp.zeros(x.width)).sum() for x in self.base]).sum()

    def sample_base(self, key: Array, num_chains: int) -> State:
        return network.marginal(self.model, network.independent_state(key, self.base, num_chains))


class _WeightedEnergy(TypedNode):
    """The energy `weight` · F(x) + `base_weight` · visible.energy(x)."""

    visible: Units
    model: EnergyModel
    weight: ArrayLike
    base_weight: ArrayLike

    def compute_free_energy(self, state: State) -> Array:
        energy = self.model.compute_free_energy(state)
        base_energy = self.visible.energy(jnp.asarray(state[0])).sum(-1)
        # The base includes states to which the model gives infinite energy.
        energy = jnp.where(self.weight == 0, 0, self.weight * energy)
        return energy + self.base_weight * base_energy


class GeometricPath(Path):
    """The path p_β ∝ p_base^(1 − β) · p^β, for any `EnergyModel`."""

    def get_model(self, beta: ArrayLike) -> EnergyModel:
        return _WeightedEnergy(self.base[0], self.model, beta, 1 - beta)


def temper_model(model: Any, beta: ArrayLike) -> Any:
    if isinstance(model, Network):
        return model.tempered(beta)
    return _WeightedEnergy(model.visible, model, beta, 0.0)


class Trajectory(Path):
    """Piecewise linear interpolation through the checkpoints of a training run.

    Modes separate gradually during training, whereas a temperature path can cross a first-order
    phase transition.

    Attributes:
        stops: The learned parameters of each checkpoint, stacked from the base to the model.
    """

    stops: Network

    def get_model(self, beta: ArrayLike) -> Network:
        last = len(jax.tree.leaves(self.stops)[0]) - 1
        position = jnp.asarray(beta * last, float)
        index = jnp.minimum(position.astype(int), last - 1)

        def get_checkpoint(index: Array) -> Network:
            return map_learned(lambda _, stacked: stacked[index], self.model, self.stops)

        return blend(get_checkpoint(index), get_checkpoint(index + 1), position - index)


def path_to(model: EnergyModel, base_visible: Units | None = None) -> Path:
    """Build the default annealing path to a model.

    Args:
        model: A `Network`, or any other `EnergyModel`.
        base_visible: The visible units at β = 0, usually fitted to data. By default they are
            uniform, as the hidden layers always are.

    Returns:
        A `Path` for a network, and otherwise a `GeometricPath`.
    """
    visible = model.visible.flat() if base_visible is None else base_visible
    if not isinstance(model, Network):
        return GeometricPath((visible,), model)
    return Path((visible, *(layer.flat() for layer in model.layers[1:])), model)


def zero_couplings(model: Network) -> Network:
    def zero_weights(coupling: Any) -> Any:
        zeros = map_learned(lambda x: np.zeros(x.shape, x.dtype), coupling.weights)
        coupling = coupling.replace(weights=zeros)
        if not isinstance(coupling, MatrixCoupling):
            with jax.ensure_compile_time_eval():
                field = coupling.compute_field(jnp.ones(coupling.shape[0]), coupling.ends[1])
                if not is_traced(field) and field.any():
                    raise InputError("ptt and ladder= require zero weights to give a zero field")
        return jax.tree.map(jnp.asarray, coupling)

    return model.replace(couplings=tuple(map(zero_weights, model.couplings)))


def folded(model: Network) -> Network:
    """Return an equivalent `model` with each coupling's strength multiplied into its weights."""

    def fold(coupling: Any) -> Any:
        if coupling.strength is None:
            return coupling
        weights = require_matrix("a tempered model with a ladder", coupling).weights
        return coupling.replace(weights=coupling.apply_strength(weights), strength=None)

    return model.replace(couplings=tuple(map(fold, model.couplings)))


def trajectory_to(model: Network, earlier: Sequence[Network]) -> Trajectory:
    """Build the path to a model through earlier checkpoints of its run.

    Args:
        model: The network at β = 1.
        earlier: Checkpoints, oldest first. Those after the one nearest to `model` are skipped,
            because the best model of a run may not be its last.

    Returns:
        The trajectory.
    """

    def compute_distance(other: Network) -> float:
        pairs = zip(*(jax.tree.leaves(filter_learned(x)) for x in (model, other)), strict=True)
        return sum(float(jnp.square(a - b).sum()) for a, b in pairs)

    network.require_network("ladder=", model)
    *earlier, model = (folded(x) if isinstance(x, Network) else x for x in (*earlier, model))
    if not earlier or any(get_layout(other) != get_layout(model) for other in earlier):
        raise InputError("ladder must list models with the same unit types and shapes as the model")
    distances = list(map(compute_distance, earlier))
    count = int(np.argmin(distances)) + (min(distances) > 0)
    stops = [zero_couplings(earlier[0]), *earlier[:count], model]
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *map(filter_learned, stops))
    return Trajectory(merge_learned(model.layers, stops[0].layers), model, stacked)
