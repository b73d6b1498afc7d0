"""The library's exceptions, and the argument checks that raise them."""

import math
from collections.abc import Collection, Sequence
from importlib import import_module
from numbers import Integral
from typing import Any


class EbmError(Exception):
    """Base class of the library's errors. The command line prints them without a traceback."""


class InputError(EbmError, ValueError):
    """Data, a file or an argument is invalid."""


class BusyError(InputError):
    """Another process holds the lock on a run directory."""


class DivergenceError(EbmError, FloatingPointError):
    """Training produced a model that no longer defines a distribution.

    Attributes:
        step: The first update whose model is invalid.
        run: If `fit` raised the error, the last `Run` whose model is valid.
    """

    def __init__(self, message: str, step: int | None = None) -> None:
        super().__init__(message)
        self.step = step
        self.run: Any = None


class SamplingError(EbmError, RuntimeError):
    """A sampler reached its limit on temperatures or sweeps before its checks passed."""


class MissingExtraError(EbmError, ImportError):
    """A feature needs an optional dependency that is not installed."""


def import_extra(module_name: str, extra: str, feature: str) -> Any:
    """Import an optional dependency, or raise an error that names the `extra` that installs it."""
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} requires the `{extra}` extra ({error}). In the ebm_jax clone, run: "
            f'pip install ".[{extra}]"'
        ) from error


def is_traced(value: object) -> bool:
    """Return whether `value` is known only at run time, as a setting in a sweep is."""
    import jax  # the command line imports this module before it needs JAX

    return isinstance(value, jax.core.Tracer)


def is_static_zero(value: Any) -> bool:
    """Return whether `value` is known to be zero at trace time, so its term can be skipped."""
    return not is_traced(value) and value == 0


def check_shape(name: str, array: Any, expected: Sequence[Any]) -> None:
    """Check an array's shape against a chex pattern, such as `(..., 3)` or `(None, 3)`."""
    import chex

    try:
        chex.assert_shape(array, expected)
    except AssertionError:
        sizes = ", ".join({...: "...", None: "any"}.get(size, str(size)) for size in expected)
        raise InputError(f"{name} must have shape ({sizes}), got {array.shape}") from None


def require_count(name: str, value: object, minimum: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, got {value!r}")


def require_fraction(name: str, value: Any, *, allow_one: bool = False) -> None:
    if not (is_traced(value) or 0 <= value < 1 or (allow_one and value == 1)):
        raise InputError(f"{name} must be in [0, 1{']' if allow_one else ')'}, got {value}")


def require_positive(name: str, value: Any, *, allow_zero: bool = False) -> None:
    if not (
        is_traced(value) or (math.isfinite(value) and (value > 0 or (allow_zero and value == 0)))
    ):
        expected = "non-negative" if allow_zero else "positive"
        raise InputError(f"{name} must be finite and {expected}, got {value!r}")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
