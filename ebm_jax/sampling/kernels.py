"""Validation of the `kernel=` argument."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import jax

from ebm_jax.base import Kernel
from ebm_jax.errors import InputError
from ebm_jax.sampling.gibbs import BLOCK_GIBBS, BlockGibbs


@jax.tree_util.register_static
@dataclass(frozen=True)
class _StaticKernel:
    """Lets any kernel object pass through `jit`. Bound methods compare by object identity."""

    init: Callable
    step: Callable


DEFAULT_KERNEL = _StaticKernel(BLOCK_GIBBS.init, BLOCK_GIBBS.step)


def validate_kernel(kernel: Kernel | None) -> Kernel:
    """Return `kernel`, or block Gibbs for None, as a static pytree."""
    if kernel is None or (type(kernel) is BlockGibbs and kernel.clamp is None):
        return DEFAULT_KERNEL
    if isinstance(kernel, _StaticKernel):
        return kernel
    if isinstance(kernel, type) or not isinstance(kernel, Kernel):
        raise InputError(
            "kernel must be an object with methods init(key, model, position) and "
            f"step(key, model, state, num_steps), got {kernel!r}"
        )
    kernel = copy.copy(kernel)  # if the caller modifies it, the next call must compile again
    return _StaticKernel(kernel.init, kernel.step)
