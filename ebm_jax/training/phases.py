"""What the trainers with Markov chains share: chain sizes, and the two-phase estimator."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ebm_jax import network
from ebm_jax.base import EnergyModel, Kernel, KernelState, State
from ebm_jax.errors import InputError, require_count
from ebm_jax.network import Network
from ebm_jax.sampling import gibbs, mean_field
from ebm_jax.sampling.kernels import DEFAULT_KERNEL
from ebm_jax.training.batch import Batch
from ebm_jax.training.gradient import compute_phase_difference, infer_clamped_state
from ebm_jax.training.trainer import Estimator

# A number of kernel steps per update, or a schedule that maps the update's index to one.
type NumSweeps = int | Callable[[Array], Any]
# (key, model, batch, estimator state) -> (samples of the model, estimator state, info)
type NegativePhase = Callable[[Array, Any, Batch, Any], tuple[State, Any, Any]]


def choose_num_chains(batch_size: int) -> int:
    return max(batch_size, 100)


def choose_num_sweeps(num_weights: int) -> int:
    """From 10 for a small model, whose sweeps are nearly free, down to 3."""
    return min(max(400_000 // max(num_weights, 1), 3), 10)


def check_num_sweeps(num_sweeps: NumSweeps | None, num_chains: int | None = None) -> None:
    if num_sweeps is not None and not callable(num_sweeps):
        require_count("num_sweeps", num_sweeps)
    if num_chains is not None:
        require_count("num_chains", num_chains)


def get_num_sweeps(num_sweeps: NumSweeps | None, batch: Batch, model: Any = None) -> int | Array:
    """Evaluate a schedule at this update, rounded and at least 1. None is the model's default."""
    if callable(num_sweeps):
        return jnp.maximum(jnp.round(num_sweeps(jnp.asarray(batch.step))), 1).astype(int)
    weights = [x.weights for x in model.couplings] if isinstance(model, Network) else model
    return num_sweeps or choose_num_sweeps(sum(x.size for x in jax.tree.leaves(weights)))


def check_energy_model(name: str, model: Any, allow_counts: bool = False) -> None:
    if not isinstance(model, EnergyModel):
        raise InputError(
            f"{name} requires an undirected model (an EnergyModel), got {type(model).__name__}. "
            "For a belief network, wrap the trainer in greedy"
        )
    if model.visible.has_counts and not allow_counts:
        raise InputError(f"{name} does not support per-row counts; use cd or exact")


def init_chain_positions(key: Array, model: Any, batch: Batch, num_chains: int | None) -> State:
    """Start the chains at the rows of the batch."""
    indices = jnp.arange(num_chains or choose_num_chains(len(batch.values))) % len(batch.values)
    return infer_clamped_state(key, model, batch.values[indices])


def init_chains(key: Array, kernel: Kernel, model: Any, position: State) -> KernelState:
    """Initialize the kernel at positive-phase states."""
    sample_key, init_key = jax.random.split(jax.random.fold_in(key, 1))
    if kernel is not DEFAULT_KERNEL and isinstance(model, Network):
        # Unlike Gibbs sampling, another kernel may not accept mean-field means as a state.
        hidden_layers = range(1, len(model.layers))
        position, _ = gibbs.sweep(sample_key, model, position, layers=hidden_layers)
    return kernel.init(init_key, model, position)


def advance_chains(
    key: Array, kernel: Kernel, model: Any, chains: KernelState, num_sweeps: int | Array
) -> tuple[KernelState, dict[str, Any]]:
    """Step the kernel, and return its diagnostics as a trainer's info."""
    # Always an array, so that a constant schedule gives the same chain as its number.
    chains, info = kernel.step(key, model, chains, jnp.asarray(num_sweeps))
    diagnostics = {name: jnp.mean(x) for name, x in info._asdict().items() if x is not None}
    return chains, {"sweeps": num_sweeps} | diagnostics


def compute_phase_gradient(
    model: Any, clamped: State, batch: Batch, samples: State
) -> tuple[Any, State]:
    """Return the likelihood gradient, and the fields at the equally weighted `samples`."""
    (count,) = network.get_batch_shape(samples)
    return compute_phase_difference(model, clamped, batch.weights, samples, jnp.ones(count) / count)


def make_two_phase_estimator(
    negative_phase: NegativePhase, clamped_sweeps: int = mean_field.DEFAULT_SWEEPS
) -> Estimator:
    def estimate(key: Array, model: Any, batch: Batch, state: Any) -> tuple[Any, Any, Any]:
        positive_key, negative_key = jax.random.split(key)
        samples, state, info = negative_phase(negative_key, model, batch, state)
        clamped = infer_clamped_state(positive_key, model, batch.values, clamped_sweeps)
        return compute_phase_gradient(model, clamped, batch, samples)[0], state, info

    return estimate
