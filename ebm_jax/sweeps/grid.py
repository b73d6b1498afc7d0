"""The runs of a sweep: the product of its settings and its seeds."""

import json
import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np

from ebm_jax.errors import InputError, require_count
from ebm_jax.io.tabular.writing import format_value
from ebm_jax.report.results import RESERVED_COLUMNS, Outcome, is_number

# A list of values per name, whose product is taken; or the settings of each run.
Settings = Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]]

MAX_RUNS = 10_000


def _normalize_setting(value: Any) -> Any:
    """Convert a setting to a value that a results table can store."""
    if isinstance(value, tuple | list):
        return tuple(map(_normalize_setting, value))
    if hasattr(value, "tolist"):
        return _normalize_setting(value.tolist())
    if not (value is None or isinstance(value, str | int | float)) or value != value:
        raise InputError(
            f"a setting must be a number, a string, None or a tuple of those, got {value!r}; "
            "refer to any other object by a string"
        )
    return value


def check_size(count: int) -> None:
    if not 0 < count <= MAX_RUNS:
        raise InputError(f"a sweep must have from 1 to {MAX_RUNS:,} runs, got {count:,}")


def _list_settings(settings: Any, num_seeds: int) -> list[dict[str, Any]]:
    if not isinstance(settings, Mapping):
        check_size(len(settings) * num_seeds)
        if not all(isinstance(x, Mapping) for x in settings):
            raise InputError("settings must be a dict of lists, or a list of dicts")
        return list(map(dict, settings))
    for name, values in settings.items():
        if isinstance(values, str) or not hasattr(values, "__len__"):
            raise InputError(f"the grid needs a list of values for {name}, got {values!r}")
    check_size(math.prod(map(len, settings.values())) * num_seeds)
    return [dict(zip(settings, values, strict=True)) for values in product(*settings.values())]


def format_run_name(run: Outcome) -> str:
    """Return a unique directory name that does not depend on the rest of the grid."""
    text = json.dumps(run.settings, sort_keys=True)
    checksum = zlib.crc32(re.sub(r"(?<=\d)\.0\b", "", text).encode())  # 0 and 0.0 are one setting
    pairs = (
        f"{k}-{f'{x:g}' if is_number(x) else format_value(x)}"
        for k, x in sorted(run.settings.items())
    )
    return f"{re.sub(r'[^A-Za-z0-9.-]+', '_', '_'.join(pairs))[:80]}_seed-{run.seed}_{checksum:08x}"


def expand_grid(settings: Settings, seeds: Any) -> list[Outcome]:
    """Return every run, as pending. A setting's integers become floats if any value is one."""
    if isinstance(seeds, Integral):
        require_count("seeds", seeds)
        check_size(int(seeds))
        seeds = range(seeds)
    table = [
        {k: _normalize_setting(x) for k, x in row.items()}
        for row in _list_settings(settings, len(seeds))
    ]
    for name in {name for row in table for name in row}:
        if not isinstance(name, str) or name in RESERVED_COLUMNS:
            raise InputError(f"a setting cannot be named {name!r}")
        if any(isinstance(row.get(name), float) for row in table):
            for row in (row for row in table if is_number(row.get(name))):
                row[name] = float(row[name])
    if not all(isinstance(x, Integral) and 0 <= int(x) < 2**32 for x in np.asarray(seeds, object)):
        raise InputError(f"seeds must be integers from 0 to 2**32 - 1, got {seeds!r}")
    runs = [Outcome(row, int(seed)) for row in table for seed in seeds]
    if len(set(map(format_run_name, runs))) < len(runs):
        raise InputError("a setting or a seed is listed twice")
    return runs
