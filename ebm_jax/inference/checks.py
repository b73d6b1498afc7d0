"""Host-side validation of models and data."""

from numbers import Number

import jax
import jax.numpy as jnp

from ebm_jax import network
from ebm_jax.base import EnergyModel, Model
from ebm_jax.data import Data, DataSummary, as_rows, summarize_rows
from ebm_jax.errors import InputError
from ebm_jax.models import capabilities
from ebm_jax.network import Network
from ebm_jax.trees import map_learned
from ebm_jax.units import Gaussian, Units

_MAX_PARAMETER = 2.0**24  # beyond it, float32 cannot resolve one nat of energy

_has_finite_partition = jax.jit(network.has_finite_partition)


@jax.jit
def check_finite_parameters(model: Model) -> tuple[jax.Array, jax.Array]:
    """Return whether the model is finite, and whether it couples unbounded units to each other."""
    in_range = map_learned(lambda x: jnp.where(jnp.abs(x) < _MAX_PARAMETER, x, jnp.nan), model)
    nodes = jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, Units))
    normalizers = [x.log_partition(jnp.zeros(x.width)) for x in nodes if isinstance(x, Units)]
    arrays = jax.tree.leaves((in_range, normalizers))
    is_finite = [jnp.isfinite(x).all() for x in arrays if jnp.issubdtype(x.dtype, jnp.inexact)]
    couples_unbounded = []
    if isinstance(energy_model := capabilities.get_energy_model(model), Network):
        is_unbounded = [layer.tail_variance().any() for layer in energy_model.layers]
        ends = (coupling.ends for coupling in energy_model.couplings)
        couples_unbounded = [is_unbounded[i] & is_unbounded[j] for i, j in ends]
    return jnp.array(is_finite).all(), jnp.array(couples_unbounded).any()


def find_model_error(model: Model) -> str | None:
    """Return why the model defines no distribution, or None. Sampling it would fail silently."""
    leaves = jax.tree.leaves(model)
    if not leaves or not all(isinstance(x, Number) or hasattr(x, "__dlpack__") for x in leaves):
        raise InputError(f"expected a model (a pytree of arrays), got {type(model).__name__}")
    is_finite, couples_unbounded = jax.device_get(check_finite_parameters(model))
    if not is_finite:
        return "its parameters are NaN, infinite or too large for float32"
    if couples_unbounded and not _has_finite_partition(capabilities.get_energy_model(model)):
        return "its unbounded units are coupled so strongly that Z is infinite"
    return None


def check_model(model: Model) -> None:
    if error := find_model_error(model):
        raise InputError(f"the model cannot be used: {error}")


def validate_rows(
    model: Model, data: Data, *, allows_missing: bool = False
) -> tuple[Data, DataSummary]:
    """Check the data against the model's units; a model without units takes any finite values.

    Missing values pass only if `allows_missing` and the model is a `Network`.
    """
    check_model(model)
    rows = as_rows(data)
    units = capabilities.get_visible_units(model) or Gaussian.create(rows.shape[1])
    allows_missing = allows_missing and isinstance(model, Network)
    return rows, summarize_rows(units, rows, allows_missing=allows_missing)


def validate_energy_model(name: str, model: Model) -> None:
    if not isinstance(model, EnergyModel):
        network.require_network(name, model)
    check_model(model)


def validate_network(name: str, model: Network) -> None:
    network.require_network(name, model)
    check_model(model)
