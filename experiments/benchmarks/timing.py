"""Time several implementations of one workload, and check that their results agree."""

import math
import os
import resource
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# The names of this library's implementations, in float32 and in mixed precision.
EBM_JAX = "ebm_jax"
MIXED = "mixed"
STANDARD_ERRORS = 5
SAMPLING_TOLERANCE = 0.02  # relative, for stochastic metrics
ROUNDING_TOLERANCE = 1e-3  # relative, for deterministic metrics

# Takes a seed, runs a benchmark's computation, and returns its result.
Workload = Callable[[int], Any]

# On Linux a child inherits its parent's peak RSS, so a small intermediate process starts it.
_PEAK_RSS_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


@cache
def _get_temporary_directory() -> TemporaryDirectory:
    return TemporaryDirectory()


def get_scratch_directory() -> Path:
    """Return a temporary directory that is deleted when the current benchmark ends."""
    return Path(_get_temporary_directory().name)


def measure_process_megabytes() -> float:
    """Return JAX's peak accelerator memory, or on a CPU this process's peak RSS."""
    stats = jax.devices()[0].memory_stats() or {}
    peak_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT_BYTES
    return stats.get("peak_bytes_in_use", peak_rss) / 1e6


def measure_command_megabytes(command: list[Any]) -> float:
    """Return the peak RSS of `command`, run without a compilation cache."""
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    peak_rss = subprocess.check_output(
        [sys.executable, "-c", _PEAK_RSS_SCRIPT, *map(str, command)], env=environment
    )
    return int(peak_rss) * _RSS_UNIT_BYTES / 1e6


class Case(NamedTuple):
    """A benchmark's implementations, and how to compare them."""

    # Factories, so that no peer is imported before this library's memory is measured.
    implementations: dict[str, Callable[[], Workload]]
    # Maps a result to numbers that must agree. Each is 0 if no work was done.
    compute_metrics: Callable[[Any], Any] | None = None
    num_operations: float = 1  # updates, sweeps or rows per call
    flops: float = 0  # of the matrix products that one operation requires
    tolerance: float = SAMPLING_TOLERANCE  # relative, in addition to the sampling error
    num_copies: int = 1  # of the workload in one call of this library; a peer runs one
    max_repeats: float = math.inf
    measure_megabytes: Callable[[], float] = measure_process_megabytes


class Benchmark(NamedTuple):
    """One row of the table. Its data and models are allocated only by `build_case`."""

    name: str
    build_case: Callable[[], Case]


def compare_metrics(reference: list[Any], other: list[Any], tolerance: float) -> dict[str, Any]:
    """Return the relative difference of means, and its bound, for the metric that agrees least."""
    standard_errors = np.sqrt(sum(np.var(x, 0, ddof=1) / len(x) for x in (reference, other)))
    means = np.mean(reference, 0)
    differences = np.mean(other, 0) / means - 1
    bounds = tolerance + STANDARD_ERRORS * standard_errors / abs(means)
    worst_index = np.argmax(abs(differences) / bounds)
    difference = float(differences[worst_index])
    bound = float(bounds[worst_index])
    return {"gap": difference, "allowed": bound, "agrees": abs(difference) <= bound}


def measure_benchmark(
    benchmark: Benchmark, num_repeats: int, pause_seconds: float, peers: tuple[str, ...]
) -> dict[str, Any]:
    """Time the implementations round-robin, so that a change in machine load affects them all."""
    case = benchmark.build_case()
    names = [
        name for name in case.implementations if name.split(",")[0] in (EBM_JAX, MIXED, *peers)
    ]
    workloads = {}
    seconds = defaultdict(list)
    metrics = defaultdict(list)
    megabytes = 0.0
    for seed in range(1 + int(min(num_repeats, case.max_repeats))):
        for name in names:
            if name not in workloads:
                workloads[name] = case.implementations[name]()
            time.sleep(pause_seconds)  # until the previous library's threads stop spinning
            start = time.perf_counter()
            result = jax.block_until_ready(workloads[name](seed))
            seconds[name].append(time.perf_counter() - start)
            megabytes = megabytes or case.measure_megabytes()
            if case.compute_metrics is not None:
                metrics[name].append(np.array(case.compute_metrics(result), float, ndmin=1))
    _get_temporary_directory().cleanup()
    _get_temporary_directory.cache_clear()
    warm_seconds = {name: statistics.median(x[1:] or x) for name, x in seconds.items()}
    return {
        "name": benchmark.name,
        "seconds": {
            name: x / case.num_operations / (case.num_copies if name == EBM_JAX else 1)
            for name, x in warm_seconds.items()
        },
        "compile_seconds": max(seconds[EBM_JAX][0] - warm_seconds[EBM_JAX], 0),
        "megabytes": megabytes,
        "flops": case.flops,
        "figures": np.mean(metrics[EBM_JAX], 0).tolist() if metrics else None,
        "agreement": {
            name: compare_metrics(metrics[EBM_JAX], values, case.tolerance)
            for name, values in metrics.items()
            if name != EBM_JAX and len(values) > 1
        },
    }


def measure_peak_flops(size: int) -> dict[str, float]:
    """Return the best FLOP/s of a `size`×`size` product, from float32 and bfloat16 operands."""

    @jax.jit
    def square_matrix(matrix: jax.Array) -> jax.Array:
        return jnp.matmul(matrix, matrix, precision="highest", preferred_element_type=jnp.float32)

    def measure_flops(matrix: jax.Array) -> float:
        start = time.perf_counter()
        square_matrix(matrix).block_until_ready()
        return 2 * size**3 / (time.perf_counter() - start)

    matrices = {EBM_JAX: jnp.ones((size, size)), MIXED: jnp.ones((size, size), jnp.bfloat16)}
    return {name: max(measure_flops(x) for _ in range(30)) for name, x in matrices.items()}
