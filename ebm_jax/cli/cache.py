"""The persistent compilation cache of the commands."""

import os
import sys
import warnings

import platformdirs

_MAX_CACHE_BYTES = 2**28


def enable_compilation_cache() -> None:
    """Enable JAX's cache in the user's cache directory. JAX's environment variables override it."""
    if "jax" in sys.modules:  # `main` was called by a program that has its own configuration
        return
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        directory = platformdirs.user_cache_path("ebm_jax") / "compiled"
        try:
            directory.mkdir(0o700, parents=True, exist_ok=True)  # its entries are executable code
        except OSError:
            return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(directory)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MAX_CACHE_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # A corrupt entry or a full disk only causes a recompilation.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
