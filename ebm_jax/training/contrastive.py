"""Contrastive divergence."""

from typing import Any, Unpack

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ebm_jax.base import Kernel
from ebm_jax.errors import InputError, require_choice
from ebm_jax.network import Network
from ebm_jax.sampling import gibbs
from ebm_jax.sampling.kernels import DEFAULT_KERNEL, validate_kernel
from ebm_jax.training import phases
from ebm_jax.training.batch import Batch
from ebm_jax.training.gradient import (
    compute_free_energy_gradient,
    infer_clamped_state,
    subtract_gradients,
)
from ebm_jax.training.phases import NumSweeps
from ebm_jax.training.state import Trainer
from ebm_jax.training.trainer import Estimator, InitEstimator, TrainerOptions, make_trainer


def compute_cd_gradient(
    key: Array,
    model: Any,
    batch: Batch,
    num_sweeps: int | Array,
    rule: gibbs.Rule = "sample",
    mixed_precision: bool = False,
    kernel: Kernel = DEFAULT_KERNEL,
) -> tuple[Any, Array, dict[str, Any]]:
    """Return the CD gradient, the chains' final visible values, and the info."""
    init_key, chain_key = jax.random.split(key)
    chain_model = model.rounded() if mixed_precision else model
    if isinstance(model, Network):
        chain_model = chain_model.with_counts_of(batch.values)
    if kernel is DEFAULT_KERNEL:
        start = model.state(batch.values)
        positive, fields = compute_free_energy_gradient(model, start, batch.weights)
        hidden = gibbs.sample_marginalized_layers(init_key, model, start, fields)
        end = gibbs.run_from_odd_layers(chain_key, chain_model, hidden, num_sweeps, rule)
        info = {"sweeps": num_sweeps}
    else:
        positive_key, init_key = jax.random.split(init_key)
        start = infer_clamped_state(positive_key, model, batch.values)
        positive, _ = compute_free_energy_gradient(model, start, batch.weights)
        chains = phases.init_chains(init_key, kernel, chain_model, start)
        chains, info = phases.advance_chains(chain_key, kernel, chain_model, chains, num_sweeps)
        end = chains.position
    negative, _ = compute_free_energy_gradient(model, end, batch.weights)
    return subtract_gradients(positive, negative), jnp.asarray(end[0]), info


def check_reconstruction(reconstruction: str, kernel: Kernel = DEFAULT_KERNEL) -> None:
    require_choice("reconstruction", reconstruction, ("sample", "mean"))
    if reconstruction == "mean" and kernel is not DEFAULT_KERNEL:
        raise InputError('reconstruction="mean" requires the default kernel, block Gibbs')


def make_cd_estimator(
    num_sweeps: NumSweeps, reconstruction: str = "sample", kernel: Kernel | None = None
) -> tuple[InitEstimator, Estimator]:
    phases.check_num_sweeps(num_sweeps)
    kernel = validate_kernel(kernel)
    check_reconstruction(reconstruction, kernel)
    rule: gibbs.Rule = "reconstruct" if reconstruction == "mean" else "sample"

    def check_model(key: Array, model: Any, batch: Batch) -> None:
        if kernel is not DEFAULT_KERNEL:
            phases.check_energy_model("cd", model, allow_counts=True)
        elif not isinstance(model, Network) or len(model.layers) != 2 or not model.is_bipartite:
            raise InputError(
                "cd with block Gibbs requires an RBM. Use pcd for other networks, kernel= for "
                "other energy models, and greedy for a belief network"
            )

    def estimate(key: Array, model: Any, batch: Batch, _: None) -> tuple[Any, None, Any]:
        count = phases.get_num_sweeps(num_sweeps, batch, model)
        grads, end, info = compute_cd_gradient(key, model, batch, count, rule, kernel=kernel)
        distance = batch.average(jnp.square(end - batch.values).sum(-1))
        return grads, None, {"chain_distance": distance} | info

    return check_model, estimate


def cd(
    optimizer: optax.GradientTransformation | None = None,
    *,
    num_sweeps: NumSweeps = 1,
    reconstruction: str = "sample",
    kernel: Kernel | None = None,
    **options: Unpack[TrainerOptions],
) -> Trainer:
    """Build a CD-k trainer (Hinton 2002), whose negative samples are k steps from the data.

    The gradient is biased: it learns good features, but poor likelihoods.

    Args:
        optimizer: Any optax optimizer. The default is `default_optimizer()`.
        num_sweeps: k, or a schedule that maps the update's index to k.
        reconstruction: "sample", or "mean" for Hinton's variant, in which visible units take their
            means. Gaussian units are still sampled, since their variance would otherwise collapse.
        kernel: The transition. The default, block Gibbs, requires an RBM; with another kernel any
            `EnergyModel` can be trained.
        **options: Those of `make_trainer`.

    Returns:
        The trainer. Its info has `sweeps`, the kernel's diagnostics, and `chain_distance`, the mean
        squared distance from an example to its negative sample.
    """
    init, estimate = make_cd_estimator(num_sweeps, reconstruction, kernel)
    return make_trainer(estimate, optimizer, init_estimator=init, **options)
