"""Parallel trajectory tempering as a trainer.

A reservoir holds weighted samples of a recent checkpoint of the run. Swaps with it move the chains
between modes that no local kernel connects. Every 100 updates it is annealed to a new checkpoint,
which also tracks log Z. No decision is made on the host.
"""

from typing import Any, Unpack

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network
from ebm_jax.base import Kernel, KernelState, State
from ebm_jax.errors import require_count
from ebm_jax.network import Network
from ebm_jax.sampling.kernels import validate_kernel
from ebm_jax.training import phases, reservoir
from ebm_jax.training.batch import Batch
from ebm_jax.training.gradient import infer_clamped_state
from ebm_jax.training.optimizers import IterateState, validate_optimizer
from ebm_jax.training.phases import NumSweeps
from ebm_jax.training.reservoir import Reservoir
from ebm_jax.training.state import KeyStream, Trainer, TrainState, get_stream_keys
from ebm_jax.training.trainer import TrainerOptions, make_trainer
from ebm_jax.trees import map_learned

_CHECKPOINT_PERIOD = 100
_AVERAGING_RATE = 0.03
_TARGET_SWAP_RATE = 0.75
_CONTROLLER_GAIN = 0.02
_FULL_STEP_WEIGHTS = 500  # a model with more weights starts with proportionally smaller steps
_PROBE_ROWS = 16
_MAX_DRIFT = 1.5  # nats
_MAX_DRIFT_PER_SITE = 0.002


class TrajectoryState(struct.PyTreeNode):
    iterate: Network  # the optimizer's parameters; the run's model is their moving average
    reservoir: Reservoir
    chains: KernelState


def _scale_steps(optimizer: Any) -> optax.GradientTransformationExtraArgs:
    """Scale the optimizer's steps by a factor that is the second item of the state.

    Biases get its square root: they must keep the mode weights correct while the modes separate.
    """

    def init(model: Network) -> tuple[Any, Array]:
        size = sum(x.size for x in jax.tree.leaves([x.weights for x in model.couplings]))
        return optimizer.init(model), jnp.full((), min(_FULL_STEP_WEIGHTS / max(size, 1), 1), float)

    def update(grads: Network, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        inner_state, factor = state

        def scale(step: Network) -> Network:
            layers = optax.tree.scale(jnp.sqrt(factor), step.layers)
            return Network(layers, optax.tree.scale(factor, step.couplings))

        updates, inner_state = optimizer.update(grads, inner_state, params, **extra)
        if isinstance(inner_state, IterateState):
            inner_state = inner_state.replace(iterate_offset=scale(inner_state.iterate_offset))
        return scale(updates), (inner_state, factor)

    return optax.GradientTransformationExtraArgs(init, update)


def _measure_drift(key: Array, model: Network, state: TrajectoryState, batch: Batch) -> Array:
    """Return how much more log probability the data has gained than the chains, over its limit.

    The swap rate cannot detect a mode that grows where there is no chain, but data in it can.
    """
    data = infer_clamped_state(key, model, batch.values[:_PROBE_ROWS])
    chains = jax.tree.map(lambda x: x[:_PROBE_ROWS], state.chains.position)
    data_gain, chain_gain = (
        (state.reservoir.model.compute_free_energy(x) - model.compute_free_energy(x)).mean()
        for x in (data, chains)
    )
    return (data_gain - chain_gain) / max(_MAX_DRIFT, _MAX_DRIFT_PER_SITE * model.visible.num_sites)


def ptt(
    optimizer: optax.GradientTransformation | None = None,
    *,
    num_sweeps: NumSweeps | None = None,
    num_chains: int | None = None,
    reservoir_size: int = 1000,
    kernel: Kernel | None = None,
    **options: Unpack[TrainerOptions],
) -> Trainer:
    """Build a trainer whose persistent chains swap with samples of a recent checkpoint.

    It suits clustered data. The optimizer's steps are scaled down as needed for the chains to stay
    in equilibrium, and `run.ladder` holds the checkpoints for later sampling and scoring.

    Args:
        optimizer: Any optax optimizer. The default is `default_optimizer()`.
        num_sweeps: As in `pcd`.
        num_chains: As in `pcd`.
        reservoir_size: The number of samples in the reservoir.
        kernel: The transition of the chains and the reservoir. The default is block Gibbs.
        **options: Those of `make_trainer`.

    Returns:
        A trainer of a `Network`. Its info has the step scale `pace`, `swap_rate`, `log_partition`
        and `sweeps`.
    """
    phases.check_num_sweeps(num_sweeps, num_chains)
    require_count("reservoir_size", reservoir_size, minimum=2)
    kernel = validate_kernel(kernel)
    axis_name = options.get("axis_name")

    def init_chains(key: Array, model: Network, batch: Batch) -> TrajectoryState:
        samples = reservoir.init(key, kernel, model, reservoir_size)
        count = num_chains or phases.choose_num_chains(len(batch.values))
        indices = jnp.arange(count) % reservoir_size
        position = jax.tree.map(lambda x: x[indices], samples.proposal_population.states)
        return TrajectoryState(model, samples, kernel.init(key, model, position))

    def sample(key: Array, model: Network, batch: Batch, state: Any) -> tuple[State, Any, Any]:
        swap_key, step_key = jax.random.split(key)
        position, rate = reservoir.swap(swap_key, state.reservoir, model, state.chains.position)
        count = phases.get_num_sweeps(num_sweeps, batch, model)
        chains = state.chains.replace(position=position)
        chains, info = phases.advance_chains(step_key, kernel, model, chains, count)
        chain_steps = _CHECKPOINT_PERIOD * network.get_batch_shape(position)[0]
        info["sweeps"] += reservoir.SWEEPS_PER_CHECKPOINT * reservoir_size / chain_steps
        return chains.position, state.replace(chains=chains), {"swap_rate": rate} | info

    inner = make_trainer(
        phases.make_two_phase_estimator(sample),
        _scale_steps(validate_optimizer(optimizer)),
        init_estimator=init_chains,
        **options,
    )

    def init(
        key: Array, model: Any, batch: Batch | ArrayLike, num_steps: ArrayLike = jnp.inf
    ) -> TrainState:
        phases.check_energy_model("ptt", model)
        network.require_network("ptt", model)
        return inner.init(key, model, batch, num_steps)

    def step(state: TrainState, batch: Batch | ArrayLike) -> tuple[TrainState, Any]:
        new, info = inner.step(state.replace(model=state.estimator_state.iterate), batch)
        optimizer_state, scale = new.optimizer_state
        probe_key = get_stream_keys(state, axis_name)[KeyStream.DRIFT_PROBE]
        drift = _measure_drift(probe_key, new.model, new.estimator_state, Batch.of(batch))
        drift = drift if axis_name is None else jax.lax.pmean(drift, axis_name)
        swap_margin = info["swap_rate"] - _TARGET_SWAP_RATE
        margin = jnp.clip((1 - _TARGET_SWAP_RATE) * (1 - drift), -1, swap_margin)
        scale = jnp.minimum(scale * jnp.exp(_CONTROLLER_GAIN * margin), 1)
        # Gradient noise makes the mode weights oscillate between updates, but not their average.
        average = map_learned(lambda a, b: a + _AVERAGING_RATE * (b - a), state.model, new.model)

        reservoir_key = get_stream_keys(state, None)[KeyStream.RESERVOIR]  # equal on all devices
        is_due = (new.step % _CHECKPOINT_PERIOD == 0) | (new.step == new.num_steps)
        # A loop of zero or one iterations updates in place, whereas `cond` copies the checkpoints.
        samples = jax.lax.fori_loop(
            0,
            is_due.astype(int),
            lambda _, old: reservoir.add_checkpoint(reservoir_key, kernel, old, average),
            new.estimator_state.reservoir,
        )
        new = new.replace(
            model=average,
            optimizer_state=(optimizer_state, scale),
            estimator_state=new.estimator_state.replace(iterate=new.model, reservoir=samples),
        )
        return new, info | {"pace": scale, "log_partition": samples.log_partition}

    return Trainer(init, step)


def get_ladder(state: TrainState) -> list[Network] | None:
    """Return the checkpoints of `ptt`, oldest first, or None for any other trainer."""
    if not isinstance(state.estimator_state, TrajectoryState):
        return None
    return reservoir.get_checkpoints(state.estimator_state.reservoir)
