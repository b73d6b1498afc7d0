"""Parallel tempering (replica exchange) along any annealing path."""

from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from ebm_jax import noise
from ebm_jax.base import AnnealingPath, Kernel, KernelState, State
from ebm_jax.errors import require_count
from ebm_jax.sampling.gibbs import BLOCK_GIBBS


class Replicas(struct.PyTreeNode):
    """Independent sets of replicas, with one replica per temperature in each set.

    Attributes:
        states: One `(temperatures, sets, width)` array or None per layer.
        betas: The inverse temperatures, increasing from 0 to 1.
        parity: Whether even or odd pairs swap next. Alternating them makes the chain
            non-reversible (Syed et al. 2022).
        crossings: How often each state has traversed the temperatures, `(temperatures, sets, 1)`.
            It is odd while the state moves up from β = 0.
        kernel_parameters: The kernel's parameters at each temperature.
    """

    states: State
    betas: Array
    parity: Array
    crossings: Array
    kernel_parameters: Any = None

    chain_fields: ClassVar = ("states", "crossings")

    @property
    def top(self) -> State:
        """The chains at β = 1, with layers of shape `(sets, width)`."""
        return jax.tree.map(lambda x: x[-1], self.states)


def init(
    key: Array, path: AnnealingPath, num_rungs: int, num_ladders: int, kernel: Kernel = BLOCK_GIBBS
) -> Replicas:
    """Start all replicas from the base distribution.

    Args:
        key: PRNG key.
        path: The annealing path.
        num_rungs: The number of temperatures, evenly spaced in β.
        num_ladders: The number of independent sets of replicas.
        kernel: The transition at each temperature.

    Returns:
        The replicas.
    """
    require_count("num_rungs", num_rungs, minimum=2)
    require_count("num_ladders", num_ladders)
    samples = path.sample_base(key, num_rungs * num_ladders)
    positions = jax.tree.map(lambda x: x.reshape(num_rungs, num_ladders, -1), samples)
    betas = jnp.linspace(0, 1, num_rungs)
    keys = jax.random.split(jax.random.fold_in(key, 2**31), num_rungs)
    state = jax.vmap(lambda key, beta, x: kernel.init(key, path.get_model(beta), x))(
        keys, betas, positions
    )
    crossings = jnp.zeros((num_rungs, num_ladders, 1), jnp.int32)
    return Replicas(state.position, betas, jnp.zeros((), jnp.int32), crossings, state.parameters)


def sweep(
    key: Array, path: AnnealingPath, replicas: Replicas, kernel: Kernel = BLOCK_GIBBS
) -> tuple[Replicas, dict[str, Any]]:
    """Apply one kernel step at every temperature, then propose swaps for half of the pairs.

    Args:
        key: PRNG key.
        path: The annealing path.
        replicas: The current replicas.
        kernel: The transition at each temperature.

    Returns:
        The new replicas, and an info dict with two `(temperatures − 1,)` arrays for adjacent pairs:
        `swap_rates`, the mean acceptance probability, and `log_ratios`, the log of an estimate of
        the upper Z over the lower Z.
    """
    step_key, swap_key = jax.random.split(key)
    betas = replicas.betas

    def step(key: Array, state: KernelState, beta: Array, *neighbors: Array) -> tuple[Any, list]:
        state, _ = kernel.step(key, path.get_model(beta), state, 1)
        energy, *others = (
            path.get_model(x).compute_free_energy(state.position) for x in (beta, *neighbors)
        )
        return state, [energy - other for other in others]

    state, (log_up, log_down) = jax.vmap(step)(
        jax.random.split(step_key, len(betas)),
        KernelState(replicas.states, replicas.kernel_parameters),
        betas,
        jnp.roll(betas, -1),
        jnp.roll(betas, 1),
    )
    acceptance = jnp.exp(jnp.minimum(log_up[:-1] + log_down[1:], 0))
    indices = jnp.arange(len(betas))[:, None]
    is_proposed = indices[:-1] % 2 == replicas.parity
    is_accepted = noise.uniform(swap_key, acceptance.shape) < acceptance
    swaps = (is_accepted & is_proposed).astype(jnp.int32)
    sources = indices + jnp.pad(swaps, ((0, 1), (0, 0))) - jnp.pad(swaps, ((1, 0), (0, 0)))

    sets = jnp.arange(acceptance.shape[1])
    states, crossings = jax.tree.map(
        lambda x: x[sources, sets], (state.position, replicas.crossings)
    )
    crossings = crossings.at[0].add(1 - crossings[0] % 2).at[-1].add(crossings[-1] % 2)
    replicas = Replicas(states, betas, 1 - replicas.parity, crossings, state.parameters)
    log_ratios = jax.nn.logsumexp(log_up[:-1], axis=1) - jnp.log(len(sets))
    return replicas, {"swap_rates": acceptance.mean(1), "log_ratios": log_ratios}


@partial(jax.jit, static_argnums=2)
def respaced(betas: Array, swap_rates: Array, num_rungs: int) -> Array:
    """Space inverse temperatures so that all adjacent pairs reject swaps equally often.

    Args:
        betas: The current inverse temperatures, `(n,)`.
        swap_rates: Their measured acceptance rates, `(n − 1,)`.
        num_rungs: The number of inverse temperatures to return.
    """
    rejections = jnp.append(0, jnp.cumsum(1 - swap_rates + 1e-3))
    betas = jnp.interp(jnp.linspace(0, rejections[-1], num_rungs), rejections, betas)
    return betas.at[0].set(0).at[-1].set(1)
