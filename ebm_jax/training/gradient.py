"""The likelihood gradient: the free energy's gradient on the data minus that under the model."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network, noise
from ebm_jax.base import EnergyModel, State
from ebm_jax.evaluation import exact
from ebm_jax.network import Network
from ebm_jax.sampling import gibbs, mean_field
from ebm_jax.training.batch import Batch

_MAX_ENUMERATED_ELEMENTS = 2**16  # per row
_POSTERIOR_SWEEPS = 50


def infer_clamped_state(
    key: Array, model: EnergyModel, rows: Array, num_sweeps: int = mean_field.DEFAULT_SWEEPS
) -> State:
    """Return the positive-phase state: marginalized, mean-field, or sampled if lateral."""
    if not isinstance(model, Network):
        return (rows,)
    state = mean_field.infer(model, rows, num_sweeps)
    hidden_layers = range(1, len(model.layers))
    if any(model.lateral(layer) is not None for layer in hidden_layers):
        state = gibbs.run(key, model, state, num_sweeps, layers=hidden_layers)
    return network.marginal(model, state)


def compute_free_energy_gradient(model: Any, state: State, weights: Array) -> tuple[Any, State]:
    """Return the gradient of Σ weights · F(state), and the fields on marginalized layers."""

    def compute_weighted_sum(model: Any) -> tuple[Array, State]:
        if not isinstance(model, Network):
            return (weights * model.compute_free_energy(state)).sum(), ()
        energies, fields = network.free_energy_and_fields(model, state)
        return (weights * energies).sum(), fields

    return jax.grad(compute_weighted_sum, has_aux=True, allow_int=True)(model)


def subtract_gradients(first: Any, second: Any) -> Any:
    """Subtract, skipping the float0 gradients of integer constants."""
    return jax.tree.map(lambda a, b: a if a.dtype == jax.dtypes.float0 else a - b, first, second)


def compute_phase_difference(
    model: Any, positive: State, weights: Array, negative: State, negative_weights: Array
) -> tuple[Any, State]:
    """Return positive minus negative phase, in one product, and the negative states' fields."""
    state = jax.tree.map(lambda *phases: jnp.concatenate(phases), positive, negative)
    signed_weights = jnp.concatenate([weights, -negative_weights])
    gradient, fields = compute_free_energy_gradient(model, state, signed_weights)
    return gradient, jax.tree.map(lambda field: field[len(weights) :], fields)


def _is_state(phase: Any) -> bool:
    return type(phase) is tuple and jnp.ndim(jax.tree.leaves(phase)[0]) == 2


def _compute_phase_gradient(key: Array | None, model: Any, phase: Any, is_data: bool) -> Any:
    state: Any = phase.values if isinstance(phase, Batch) else phase
    if _is_state(state):
        weights = jnp.ones(network.get_batch_shape(state)) if state is phase else phase.weights
        return compute_free_energy_gradient(model, state, weights / jnp.sum(weights))[0]
    batch = Batch.of(phase).normalized()
    if not isinstance(model, Network):
        return compute_free_energy_gradient(model, (batch.values,), batch.weights)[0]
    hidden_layers = range(1, len(model.layers))
    latent_layers = [i for i in hidden_layers if i % 2 == 0 or model.lateral(i) is not None]
    num_states = exact.count_states(model, latent_layers)
    if num_states * sum(x.width for x in model.layers) <= _MAX_ENUMERATED_ELEMENTS:
        latent = exact.decode_layers(model, latent_layers, jnp.arange(int(num_states)))
        state = batch.values[:, None], *latent[1:]
        return jax.grad(
            lambda x: -batch.average(jax.nn.logsumexp(-x.compute_free_energy(state), axis=1)),
            allow_int=True,
        )(model)
    if key is None:
        key = jax.random.fold_in(jax.random.key(0), noise.fingerprint(batch.values).sum())
    if is_data:
        state = infer_clamped_state(key, model, batch.values)
    else:  # mean field would bias the gradient of log Z
        means = mean_field.infer(model, batch.values)
        state = gibbs.run(key, model, means, _POSTERIOR_SWEEPS, layers=hidden_layers)
    return compute_free_energy_gradient(model, network.marginal(model, state), batch.weights)[0]


def likelihood_gradient(
    model: Any,
    positive: Batch | ArrayLike | State,
    negative: Batch | ArrayLike | State,
    *,
    key: Array | None = None,
) -> Any:
    """Estimate the gradient of the mean negative log-likelihood, ⟨∂F⟩_positive − ⟨∂F⟩_negative.

    Each phase is visible rows `(rows, width)` or a state tuple, optionally weighted in a `Batch`.
    Given rows, hidden layers are marginalized exactly if they are conditionally independent or
    small. Otherwise the positive phase infers them as `pcd` does, by mean field in a DBM, and the
    negative phase samples them with 50 Gibbs sweeps; passing the chains' states avoids that cost.

    Args:
        model: Any `EnergyModel`, such as an RBM, a DBM or a Boltzmann machine with hidden units.
        positive: The data.
        negative: Samples from the model.
        key: PRNG key for sampling hidden layers. By default it is derived from the rows.

    Returns:
        A pytree with the structure of `model`.
    """
    values = (x.values if isinstance(x, Batch) else x for x in (positive, negative))
    if (
        isinstance(model, Network)
        and mean_field.is_exact(model)
        and not any(map(_is_state, values))
    ):
        data, samples = (Batch.of(x).normalized() for x in (positive, negative))  # type: ignore[arg-type]
        return compute_phase_difference(
            model,
            model.state(data.values),
            data.weights,
            model.state(samples.values),
            samples.weights,
        )[0]
    keys = (None, None) if key is None else jax.random.split(key)
    return subtract_gradients(
        _compute_phase_gradient(keys[0], model, positive, is_data=True),
        _compute_phase_gradient(keys[1], model, negative, is_data=False),
    )
