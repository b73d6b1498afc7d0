"""Recall from cues, by deterministic energy descent or by annealing with state averaging."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ebm_jax.errors import InputError, is_traced, require_count, require_positive
from ebm_jax.models.hopfield.memories import Mask, Memory, is_close
from ebm_jax.sampling import gibbs

_DEFAULT_SWEEPS = 100


class RecallInfo(NamedTuple):
    """Diagnostics of `recall`. The first four have one entry per cue, of shape `(...)`.

    Attributes:
        converged: Whether the result is a fixed point.
        cycle_length: 2 if synchronous updates alternate between two states, and otherwise 0.
        num_sweeps: The number of sweeps that changed the state.
        energy: The energy of the result.
        trajectory: If requested, the cues and each later state, `(1 + sweeps, ..., num_units)`.
        energies: If requested, the energies of `trajectory`, `(1 + sweeps, ...)`.
    """

    converged: Array
    cycle_length: Array
    num_sweeps: Array
    energy: Array
    trajectory: Array | None = None
    energies: Array | None = None


def cooling(start: float, end: float, num_sweeps: int = _DEFAULT_SWEEPS) -> np.ndarray:
    """Return a geometric temperature schedule from `start` to `end`, `(num_sweeps,)`."""
    require_positive("start", start)
    require_positive("end", end)
    require_count("num_sweeps", num_sweeps)
    return np.geomspace(start, end, num_sweeps)


def require_memory(model: object) -> None:
    if not isinstance(model, Memory):
        raise InputError(f"model must be a memory from hopfield.store, got {type(model).__name__}")


def recall(
    key: Array,
    model: Memory,
    cues: ArrayLike,
    *,
    synchronous: bool = False,
    temperature: ArrayLike = 0.0,
    num_sweeps: int | None = None,
    num_averaged: int | None = None,
    clamp: ArrayLike | None = None,
    trajectory: bool = False,
) -> tuple[Array, RecallInfo]:
    """Run the memory's dynamics from each cue.

    Args:
        key: The PRNG key.
        model: A memory from `store`.
        cues: The initial states, `(..., num_units)`, coded like the stored patterns.
        synchronous: Update all units in parallel, and not sequentially in a random order.
        temperature: A scalar, or one value per sweep (see `cooling`). At 0, the energy descends to
            a fixed point, and a tie keeps the current value. Above 0, units are sampled, which
            escapes shallow spurious minima, and the result is the sign of the last states' mean.
        num_sweeps: By default 100, or the length of `temperature`. At 0 it is an upper limit.
        num_averaged: The number of last states in that mean; by default a tenth of the sweeps.
        clamp: A boolean mask, `(..., num_units)`, of the units that keep their values.
        trajectory: Also return the state and the energy after each sweep.

    Returns:
        The recalled states, with the shape and coding of `cues`, and a `RecallInfo`.

    Examples:
        >>> memory = ebm.hopfield.store([1, 1, 0, 0, 1])
        >>> ebm.hopfield.recall(jax.random.key(0), memory, [1, 1, 0, 0, 0])[0].tolist()
        [1.0, 1.0, 0.0, 0.0, 1.0]
    """
    require_memory(model)
    if not is_traced(cues):
        model.check_cues(cues)
    gibbs.check_temperature(temperature)
    is_greedy = not is_traced(temperature) and not np.any(temperature)
    if not (is_greedy or model.has_temperature):
        raise InputError("temperature must be 0 for a modern memory; set beta in hopfield.store")
    schedule = jnp.asarray(temperature, float)
    if num_sweeps is None:
        num_sweeps = len(schedule) if schedule.ndim else _DEFAULT_SWEEPS
    require_count("num_sweeps", num_sweeps)
    if schedule.shape not in ((), (num_sweeps,)):
        raise InputError(f"temperature must have shape () or ({num_sweeps},), got {schedule.shape}")
    num_averaged = max(num_sweeps // 10, 1) if num_averaged is None else num_averaged
    require_count("num_averaged", num_averaged)

    spins = model.encode(cues)
    mask = None if clamp is None else model.visible.per_column(clamp).astype(bool)
    schedule = jnp.broadcast_to(schedule, (num_sweeps,))
    model = model.drop_unused_patterns()  # so that storing more patterns causes no recompilation
    flags = is_greedy, synchronous, trajectory
    return _run_recall(key, model, spins, mask, schedule, num_averaged, *flags)


class _LoopState(NamedTuple):
    step: Array
    spins: Array
    previous_spins: Array
    spin_sum: Array  # over the states that are averaged
    is_done: Array
    num_changes: Array
    history: Array | None


@partial(jax.jit, static_argnums=(6, 7, 8))
def _run_recall(
    key: Array,
    model: Memory,
    cues: Array,
    clamp: Mask,
    schedule: Array,
    num_averaged: int,
    is_greedy: bool,
    synchronous: bool,
    keeps_history: bool,
) -> tuple[Array, RecallInfo]:
    def run_sweep(state: _LoopState) -> _LoopState:
        step, old, previous, spin_sum, is_done, num_changes, history = state
        temperature = 0.0 if is_greedy else schedule[step]
        new = model.sweep(jax.random.fold_in(key, step), old, temperature, clamp, synchronous)
        new = jnp.where(is_done[..., None], old, new)  # so that cues are independent of each other
        is_done = is_greedy & (is_close(new, old) | synchronous & is_close(new, previous))
        spin_sum += (step >= len(schedule) - num_averaged) * new
        num_changes += ~is_close(new, old)
        history = None if history is None else history.at[step + 1].set(new)
        return _LoopState(step + 1, new, old, spin_sum, is_done, num_changes, history)

    zeros = jnp.zeros(cues.shape[:-1], int)
    history = jnp.broadcast_to(cues, (1 + len(schedule), *cues.shape)) if keeps_history else None
    _, spins, _, spin_sum, _, num_changes, history = jax.lax.while_loop(
        lambda state: (state.step < len(schedule)) & (keeps_history | ~state.is_done.all()),
        run_sweep,
        _LoopState(jnp.array(0, int), cues, cues, jnp.zeros_like(cues), zeros > 0, zeros, history),
    )
    result = spins if is_greedy else jnp.where(spin_sum == 0, spins, jnp.sign(spin_sum))
    successor = model.sweep(key, result, 0.0, clamp, True)
    converged = is_close(successor, result)

    def detect_cycle() -> Array:
        return ~converged & is_close(model.sweep(key, successor, 0.0, clamp, True), result)

    is_cycle = synchronous and jax.lax.cond(converged.all(), lambda: ~converged, detect_cycle)
    info = RecallInfo(converged, zeros + 2 * is_cycle, num_changes, model.spin_energy(result))
    if history is not None:
        info = info._replace(trajectory=model.decode(history), energies=model.spin_energy(history))
    return model.decode(result), info
