"""Persistent contrastive divergence."""

from typing import Any, Unpack

import jax
import optax
from jax import Array

from ebm_jax.base import Kernel, KernelState, State
from ebm_jax.network import Network
from ebm_jax.sampling import gibbs, mean_field
from ebm_jax.sampling.kernels import DEFAULT_KERNEL, validate_kernel
from ebm_jax.training import phases
from ebm_jax.training.batch import Batch
from ebm_jax.training.gradient import infer_clamped_state
from ebm_jax.training.phases import NumSweeps
from ebm_jax.training.state import Trainer
from ebm_jax.training.trainer import Estimator, InitEstimator, TrainerOptions, make_trainer


def make_pcd_estimator(
    num_sweeps: NumSweeps | None,
    num_chains: int | None = None,
    clamped_sweeps: int = mean_field.DEFAULT_SWEEPS,
    kernel: Kernel | None = None,
) -> tuple[InitEstimator, Estimator]:
    phases.check_num_sweeps(num_sweeps, num_chains)
    kernel = validate_kernel(kernel)

    def reuses_fields(model: Any) -> bool:
        """Bipartite Gibbs chains persist their odd layers, sampled from the gradient's fields."""
        return kernel is DEFAULT_KERNEL and isinstance(model, Network) and model.is_bipartite

    def init(key: Array, model: Any, batch: Batch) -> KernelState:
        phases.check_energy_model("pcd", model)
        position = phases.init_chain_positions(key, model, batch, num_chains)
        if reuses_fields(model):
            return KernelState(gibbs.sample_marginalized_layers(key, model, position))
        return phases.init_chains(key, kernel, model, position)

    def sample(key: Array, model: Any, batch: Batch, chains: KernelState) -> tuple[State, Any, Any]:
        count = phases.get_num_sweeps(num_sweeps, batch, model)
        chains, info = phases.advance_chains(key, kernel, model, chains, count)
        return chains.position, chains, info

    def estimate(key: Array, model: Any, batch: Batch, chains: KernelState) -> tuple[Any, Any, Any]:
        if not reuses_fields(model):
            return phases.make_two_phase_estimator(sample, clamped_sweeps)(
                key, model, batch, chains
            )
        chain_key, last_key = jax.random.split(key)
        count = phases.get_num_sweeps(num_sweeps, batch, model)
        samples = gibbs.run_from_odd_layers(chain_key, model, chains.position, count)
        clamped = infer_clamped_state(key, model, batch.values, clamped_sweeps)
        grads, fields = phases.compute_phase_gradient(model, clamped, batch, samples)
        odd_layers = gibbs.sample_marginalized_layers(last_key, model, samples, fields)
        return grads, KernelState(odd_layers), {"sweeps": count}

    return init, estimate


def pcd(
    optimizer: optax.GradientTransformation | None = None,
    *,
    num_sweeps: NumSweeps | None = None,
    num_chains: int | None = None,
    clamped_sweeps: int = mean_field.DEFAULT_SWEEPS,
    kernel: Kernel | None = None,
    **options: Unpack[TrainerOptions],
) -> Trainer:
    """Build a PCD-k trainer (Tieleman 2008), whose chains persist between updates.

    Args:
        optimizer: Any optax optimizer. The default is `default_optimizer()`.
        num_sweeps: The kernel steps per update, or a schedule that maps the update's index to them.
            The default is 3 to 10, fewer for a larger model.
        num_chains: The default is the batch size, and at least 100.
        clamped_sweeps: The mean-field iterations of a DBM's positive phase (Salakhutdinov and
            Hinton 2009). If hidden units are laterally coupled, as many Gibbs sweeps follow.
        kernel: The transition. The default, block Gibbs, requires a `Network`; with another kernel
            any `EnergyModel` can be trained.
        **options: Those of `make_trainer`.

    Returns:
        The trainer. Its info has `sweeps` and the kernel's diagnostics.

    Examples:
        >>> key = jax.random.key(0)
        >>> rows = ebm.datasets.bars_and_stripes(3).train
        >>> trainer = ebm.pcd(optax.sgd(0.1), num_sweeps=optax.linear_schedule(2, 10, 1000))
        >>> state = trainer.init(key, ebm.rbm.init(key, rows, 4), rows)
        >>> state, info = jax.jit(trainer.step)(state, rows)
        >>> int(info["sweeps"])
        2
    """
    init, estimate = make_pcd_estimator(num_sweeps, num_chains, clamped_sweeps, kernel)
    return make_trainer(estimate, optimizer, init_estimator=init, **options)
