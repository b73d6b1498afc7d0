"""Lookup of the optional protocols of `ebm_jax.base` on a model."""

from itertools import count, pairwise, takewhile
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from ebm_jax import network
from ebm_jax.base import (
    DirectedModel,
    EnergyModel,
    FeatureModel,
    LayeredModel,
    Model,
    ModelWrapper,
    Predictor,
    Reconstructor,
    State,
    UnnormalizedModel,
)
from ebm_jax.data.labels import Classes
from ebm_jax.errors import InputError
from ebm_jax.evaluation import score
from ebm_jax.network import Network
from ebm_jax.sampling import gibbs, mean_field
from ebm_jax.trees import TypedNode
from ebm_jax.units import Units

_DESCRIPTIONS: dict[type, str] = {
    UnnormalizedModel: "defines no likelihood and cannot be sampled",
    Reconstructor: "cannot reconstruct its input",
    Predictor: "was not trained with labels",
}


class EnergyAdapter(TypedNode):
    """Presents an `EnergyModel` as an `UnnormalizedModel`."""

    energy_model: Any

    is_stochastic = False

    @property
    def visible(self) -> Units:
        return self.energy_model.visible

    @property
    def is_bound(self) -> bool:
        return False

    def with_energy_model(self, energy_model: Any) -> Self:
        return self.replace(energy_model=energy_model)

    def compute_log_score(self, key: Array, x: Array) -> Array:
        return -self.energy_model.compute_free_energy((x,))

    def sample_energy_input(self, key: Array, x: Array) -> Array:
        return x

    def sample_data(self, key: Array, energy_input: Array) -> Array:
        return energy_input


class _NetworkAdapter(EnergyAdapter):
    """The protocols of a `Network` that need inference, which is a layer above that class."""

    @property
    def is_bound(self) -> bool:
        return not score.is_exact(self.energy_model)

    def compute_log_score(self, key: Array, x: Array) -> Array:
        return score.compute_log_score(self.energy_model, x)

    def compute_features(self, x: Array) -> list[Any]:
        return list(mean_field.infer(self.energy_model, x, score.MEAN_FIELD_SWEEPS)[1:])

    def compute_reconstruction_field(self, x: Array) -> Array:
        return network.field(self.energy_model, (x, *self.compute_features(x)), 0)

    def get_upward_weights(self) -> list[Array]:
        matrices = {coupling.ends: coupling.matrix for coupling in self.energy_model.couplings}
        matrices |= {ends[::-1]: matrix.T for ends, matrix in matrices.items()}
        return [matrices[ends] for ends in takewhile(matrices.__contains__, pairwise(count()))]


def find_capability(model: Model, protocol: type) -> Any:
    """Return the object that implements `protocol` for `model`, or None."""
    if isinstance(model, protocol):
        return model
    if isinstance(model, ModelWrapper):
        return find_capability(model.get_generative_model(), protocol)
    if isinstance(model, EnergyModel):
        adapter = (_NetworkAdapter if isinstance(model, Network) else EnergyAdapter)(model)
        return adapter if isinstance(adapter, protocol) else None
    return None


def require_capability(model: Model, protocol: type) -> Any:
    """Return the object that implements `protocol` for `model`, or raise `InputError`."""
    if (implementation := find_capability(model, protocol)) is None:
        raise InputError(f"this {type(model).__name__} model {_DESCRIPTIONS[protocol]}")
    return implementation


def get_classes(model: Model) -> Classes | None:
    """Return the class labels of a classifier, or None for any other model."""
    return model.classes if isinstance(model, Predictor) else None


def get_visible_units(model: Model) -> Units | None:
    """Return the unit type of the model's data, or None if it declares none."""
    units = getattr(model, "visible", None)
    return units if isinstance(units, Units) else None


def is_regressor(model: Model) -> bool:
    """Return whether `model` predicts real-valued targets."""
    is_generative = isinstance(model, UnnormalizedModel)
    return isinstance(model, Predictor) and model.classes is None and not is_generative


def has_likelihood(model: Model) -> bool:
    """Return whether `sample` and `log_likelihood` accept `model`."""
    return any(find_capability(model, x) is not None for x in (DirectedModel, UnnormalizedModel))


def is_autoencoder(model: Model) -> bool:
    """Return whether `model` reconstructs its input and defines no likelihood."""
    return isinstance(model, Reconstructor) and not has_likelihood(model)


def get_energy_model(model: Model) -> Any:
    """Return the `EnergyModel` whose Z normalizes `model`, or None if it has none."""
    unnormalized = find_capability(model, UnnormalizedModel)
    return None if unnormalized is None else unnormalized.energy_model


def compute_features(model: Model, x: Array) -> list[Array]:
    """Return the mean of each hidden layer, lowest first. The list may be empty."""
    encoder = find_capability(model, FeatureModel)
    return [] if encoder is None else encoder.compute_features(x)


def get_upward_weights(model: Model) -> list[Array]:
    """Return the weight matrix into each hidden layer, lowest first. The list may be empty."""
    layered = find_capability(model, LayeredModel)
    return [] if layered is None else layered.get_upward_weights()


def sample_energy_state(key: Array, model: Model, x: Array) -> State:
    """Draw a state of the model's energy model given the data `x`."""
    unnormalized = require_capability(model, UnnormalizedModel)
    energy_model = unnormalized.energy_model
    visible = unnormalized.sample_energy_input(key, jnp.asarray(x))
    if not isinstance(energy_model, Network):
        return (visible,)
    hidden_layers = range(1, len(energy_model.layers))
    means = mean_field.infer(energy_model, visible)
    _, hidden_key = jax.random.split(key)
    state, _ = gibbs.sweep(hidden_key, energy_model, means, layers=hidden_layers)
    return network.marginal(energy_model, state)
