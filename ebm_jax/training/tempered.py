"""Training with parallel tempering in the negative phase."""

from functools import partial
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ebm_jax.base import Kernel, State
from ebm_jax.errors import require_count
from ebm_jax.sampling import chains, tempering
from ebm_jax.sampling.kernels import validate_kernel
from ebm_jax.sampling.paths import path_to
from ebm_jax.sampling.tempering import Replicas
from ebm_jax.training import phases
from ebm_jax.training.batch import Batch
from ebm_jax.training.phases import NumSweeps
from ebm_jax.training.state import Trainer
from ebm_jax.training.trainer import TrainerOptions, make_trainer

DEFAULT_NUM_REPLICAS = 10
_ADAPTATION_RATE = 0.01


def pt(
    optimizer: optax.GradientTransformation | None = None,
    *,
    num_rungs: int = DEFAULT_NUM_REPLICAS,
    num_sweeps: NumSweeps = 1,
    num_chains: int | None = None,
    kernel: Kernel | None = None,
    **options: Unpack[TrainerOptions],
) -> Trainer:
    """Build a trainer whose persistent chains use parallel tempering (Desjardins et al. 2010).

    The temperatures run from the uniform base distribution to the model, and adapt so that all
    adjacent pairs swap equally often.

    Args:
        optimizer: Any optax optimizer. The default is `default_optimizer()`.
        num_rungs: The number of temperatures.
        num_sweeps: The rounds of steps and swaps per update, or a schedule of them.
        num_chains: The chains per temperature. The default is the batch size, and at least 100.
        kernel: The transition at each temperature, as in `pcd`.
        **options: Those of `make_trainer`.

    Returns:
        The trainer. Its info has `swap_rate`, `lowest_swap_rate` and `sweeps`.
    """
    require_count("num_rungs", num_rungs, minimum=2)
    phases.check_num_sweeps(num_sweeps, num_chains)
    kernel = validate_kernel(kernel)

    def init(key: Array, model: Any, batch: Batch) -> Replicas:
        phases.check_energy_model("pt", model)
        count = num_chains or phases.choose_num_chains(len(batch.values))
        return tempering.init(key, path_to(model), num_rungs, count, kernel)

    def sample(key: Array, model: Any, batch: Batch, replicas: Replicas) -> tuple[State, Any, Any]:
        count = phases.get_num_sweeps(num_sweeps, batch, model)
        replicas, rates = chains.run_chain(
            key,
            partial(tempering.sweep, kernel=kernel),
            path_to(model),
            replicas,
            num_samples=count,
            observer=chains.average(lambda state, info: info["swap_rates"]),
        )
        if batch.axis_name is not None:
            rates = jax.lax.pmean(rates, batch.axis_name)
        change = tempering.respaced(replicas.betas, rates, num_rungs) - replicas.betas
        replicas = replicas.replace(betas=replicas.betas + _ADAPTATION_RATE * change)
        info = {"swap_rate": rates.mean(), "lowest_swap_rate": jnp.min(rates)}
        return replicas.top, replicas, info | {"sweeps": num_rungs * count}

    estimate = phases.make_two_phase_estimator(sample)
    return make_trainer(estimate, optimizer, init_estimator=init, **options)
