"""JAX settings shared by the tests and the doctests. Compilation dominates their run time."""

import gc
import os
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ebm_jax as ebm

_MEMORY_MAPS_PATH = Path("/proc/self/maps")
_MAX_MEMORY_MAPS = 25_000  # Linux allows a process 65,530 by default
_MAP_CHECK_INTERVAL_SECONDS = 2  # a check takes up to 20 ms, which is longer than most tests
_LAST_MAP_CHECK_TIME = pytest.StashKey[float]()


def pytest_configure(config):
    # The xdist workers and the tests' subprocesses inherit these environment variables.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache_directory = tempfile.TemporaryDirectory(prefix="ebm-jax-compilation-cache-")
        config.add_cleanup(cache_directory.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache_directory.name
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers already use every core

    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_disable_most_optimizations", True)


def pytest_collection_finish():
    gc.freeze()  # later garbage collections skip the imported modules


@pytest.fixture(autouse=True, scope="session")
def _add_doctest_names(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, optax=optax, ebm=ebm)


@pytest.fixture(autouse=True)
def _set_optimization_level(request, monkeypatch):
    """Enable LLVM optimization only in tests marked `optimized`."""
    is_disabled = request.node.get_closest_marker("optimized") is None
    jax.config.update("jax_disable_most_optimizations", is_disabled)
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(int(is_disabled)))
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(autouse=True)
def _limit_memory_maps(pytestconfig):
    """Free the compiled executables before their memory maps reach the limit and crash XLA."""
    now = time.monotonic()
    if now - pytestconfig.stash.get(_LAST_MAP_CHECK_TIME, 0) < _MAP_CHECK_INTERVAL_SECONDS:
        return
    pytestconfig.stash[_LAST_MAP_CHECK_TIME] = now
    if (
        _MEMORY_MAPS_PATH.exists()
        and _MEMORY_MAPS_PATH.read_bytes().count(b"\n") > _MAX_MEMORY_MAPS
    ):
        jax.clear_caches()
        gc.collect()
