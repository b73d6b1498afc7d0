"""CPU-specific speedups of the host loops. None of them affects an accelerator."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

# XLA uses 256-bit vectors by default. The full width saves 5 to 15% of a sweep.
jit = partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})

_MIN_SPLIT_CHAINS = 64
_MAX_BLOCK_CHAINS = 1024
_LARGE_MATRIX_SIDE = 2048  # such a product parallelizes well, and each block would repack it


def run_chain_blocks(
    run_chains: Callable[[jax.Array, int], jax.Array],
    key: jax.Array,
    num_chains: int,
    matrix_side: int,
) -> np.ndarray:
    """Run blocks of independent chains on separate threads, and concatenate their rows.

    Cores that share each product synchronize several times per sweep; blocks never do. The blocks
    do not depend on the number of cores, so neither do the results.
    """
    minimum = _MIN_SPLIT_CHAINS if matrix_side < _LARGE_MATRIX_SIDE else 2 * _MAX_BLOCK_CHAINS
    if jax.default_backend() != "cpu" or num_chains < minimum:
        return np.asarray(run_chains(key, num_chains))
    num_blocks = 2 * -(-num_chains // (2 * _MAX_BLOCK_CHAINS))
    block_size = -(-num_chains // num_blocks)
    keys = jax.random.split(key, num_blocks)
    blocks = map_in_threads(lambda key: np.asarray(run_chains(key, block_size)), keys)
    return np.concatenate(blocks)[:num_chains]


def get_core_count() -> int:
    """Return the cores available to this process, which a cluster scheduler may limit."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads(
    function: Callable[[Any], Any], items: Iterable[Any], on_error: Callable[[], Any] = lambda: None
) -> list[Any]:
    """Map with one thread per core. `on_error` can ask the calls in progress to stop."""
    if get_core_count() == 1 or not jax.sharding.get_abstract_mesh().empty:  # a mesh has threads
        return list(map(function, items))
    uses_x64 = jax.dtypes.canonicalize_dtype(float) == np.float64

    def call(item: Any) -> Any:
        with jax.enable_x64(uses_x64):  # this setting is thread-local
            return function(item)

    with ThreadPoolExecutor(get_core_count()) as pool:
        try:
            return list(pool.map(call, items))
        except BaseException:
            on_error()
            raise


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Allocate an array that the CPU device can use without a copy."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)
