"""`sweep`: training over a grid of settings and seeds."""

import inspect
import warnings
import zlib
from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import jax
import numpy as np

from ebm_jax.data import Cases, Data, as_rows, iter_chunks, take_rows
from ebm_jax.errors import InputError, require_count
from ebm_jax.fitting.context import FitOptions
from ebm_jax.inference.metrics import evaluate
from ebm_jax.report.results import Results
from ebm_jax.runtime.devices import Devices, select_devices
from ebm_jax.sweeps.grid import Settings, expand_grid, format_run_name
from ebm_jax.sweeps.groups import group_runs
from ebm_jax.sweeps.runner import Runner, StopSignal, run_keys


def _fingerprint_option(name: str, value: Any) -> Any:
    """Return a JSON value that identifies an option, independently of how its data is stored."""
    if name == "monitor":
        return value and value.name
    if name == "score":
        keywords = {k: x for k, x in getattr(value, "keywords", {}).items() if np.isscalar(x)}
        return f"{getattr(getattr(value, 'func', value), '__name__', 'a callable')} {keywords}"
    if value is None or np.isscalar(value):
        return np.asarray(value).item()
    if name.endswith(("labels", "groups")):
        return f"checksum {zlib.crc32(repr(np.asarray(value, object).tolist()).encode())}"
    rows = as_rows(np.asarray(value)[:, None] if name.endswith("weights") else value)
    checksum = 0
    for chunk in iter_chunks(rows):
        checksum = zlib.crc32(take_rows(rows, chunk, np.float32).tobytes(), checksum)
    return f"checksum {checksum}"


def sweep(
    make: Callable[..., tuple],
    data: Data,
    settings: Settings,
    seeds: int | Sequence[int] = 5,
    *,
    test: Data | None = None,
    test_labels: Any = None,
    score: Callable[..., dict[str, Any]] = evaluate,
    folder: str | PathLike | None = None,
    resume: bool = False,
    shard: tuple[int, int] | None = None,
    common: dict[str, Any] | None = None,
    schema: Any = None,
    unit_types: Iterable[type] = (),
    every_seconds: float = 60.0,
    devices: Devices = None,
    runs_at_once: int | None = None,
    make_trainer: Callable[..., Any] | None = None,
    on_run: Callable[[dict[str, Any]], Any] = lambda row: None,
    should_stop: Callable[[], bool] = lambda: False,
    **options: Unpack[FitOptions],
) -> Results:
    """Train and score one run per setting and seed. Ctrl-C returns the results so far.

    Runs that differ only in their seed and float settings share one compilation. A run that
    diverges is marked as such, and the others continue.

    Args:
        make: `make(key, **settings) -> (trainer or stages, model)`, for any pytree model. An
            optional third item is a dict of `fit` options for that run, including `data` and
            `callbacks`.
        data: The training rows, `(rows, width)`.
        settings: A grid, such as `{"rate": [0.01, 0.1], "hidden": [16, 64]}`, or a list of dicts.
        seeds: The number of seeds, or a list of them.
        test: Rows to score besides the validation rows. With neither, the training rows are scored.
        test_labels: The labels of `test`.
        score: Takes the arguments of `evaluate`, and returns the metrics of one split. By default,
            a model without a score of its own reports the loss of its `descent` trainer.
        folder: A directory for every run, `results.csv` and `summary.csv`.
        resume: Continue the sweep in `folder`. Settings and seeds may be added. `make` and `score`
            must be unchanged, which cannot be checked.
        shard: `(i, n)` trains every n-th run from index i, and implies `resume`.
        common: JSON values to record in `folder`, which a resumed sweep must repeat.
        schema: The data's schema, to store in each model file.
        unit_types: Custom types, for loading models from `folder`.
        every_seconds: The interval between a run's checkpoints.
        devices: The local devices to shard vectorized runs over. The default is all accelerators.
        runs_at_once: The number of runs in one `vmap`. The default is as many as fit in memory.
        make_trainer: `make_trainer(**settings)` returns only the trainer of `make`. It avoids
            building a model whenever a program is traced.
        on_run: Called with each run's row of results when it ends.
        should_stop: Polled about twice a second. True saves the runs in progress and returns.
        **options: Those of `fit`.

    Returns:
        The `Results`, with one row per run.

    Examples:
        >>> def loss(key, mean, batch):
        ...     return jnp.square(batch.values - mean).sum(-1)
        >>> def make(key, rate):
        ...     return ebm.descent(loss, optax.sgd(rate)), jnp.zeros(1)
        >>> results = ebm.sweep(make, [[1], [3]], {"rate": [0.25, 0.5]}, seeds=1, num_epochs=1)
        >>> [row["train_loss"] for row in results.rows]
        [2.0, 1.0]
    """
    runs = expand_grid(settings, seeds)
    rows = as_rows(data)
    for run in runs:
        try:
            inspect.signature(make).bind(None, **run.settings)
        except TypeError as error:
            raise InputError(f"make cannot take the settings {run.settings}: {error}") from None
    shard_index, num_shards = shard or (0, 1)
    require_count("the number of shards", num_shards)
    if shard_index not in range(num_shards):
        raise InputError(f"shards are numbered from 0 to {num_shards - 1}, got {shard_index}")
    if runs_at_once is not None:
        require_count("runs_at_once", runs_at_once)
    uses_one_cpu = devices is None and jax.default_backend() == "cpu"
    device_list = select_devices(1 if uses_one_cpu else devices, is_local=True)

    pending = runs[shard_index::num_shards]
    resume = resume or shard is not None
    directory = None
    if folder is not None:
        from ebm_jax.sweeps.directory import SweepDirectory  # the rest needs only the JAX stack

        shared = {"data": rows, "test": test, "test_labels": test_labels, "score": score, **options}
        fingerprints = {k: _fingerprint_option(k, x) for k, x in shared.items() if k != "callbacks"}
        names = {"list of settings": sorted({name for run in runs for name in run.settings})}
        config = names | (common or {}) | fingerprints
        directory = SweepDirectory(Path(folder), runs, config, every_seconds, schema)
        directory.check_contents(resume)
        pending = [run for run in pending if directory.load_outcome(run).status == "pending"]

    test_cases = None if test is None else Cases(test, labels=test_labels)
    stop_signal = StopSignal(should_stop)
    runner = Runner(
        make, {"data": rows, **options}, test_cases, score, directory, stop_signal, on_run
    )

    def build(key: jax.Array, settings: dict[str, Any]) -> Any:
        return make_trainer(**settings) if make_trainer else runner.make_run(key, settings)[0]

    for run in {repr(run.settings): run for run in pending}.values():
        build(run_keys(run.seed)[0], run.settings)  # traced floats would skip their validation
    groups = group_runs(pending, build, runner.validate_run)
    if directory is not None:
        directory.initialize(resume)
    try:
        if uses_one_cpu and not runs_at_once:
            runner.run_in_threads(groups)
        else:
            runner.run_vectorized(groups, device_list, runs_at_once)
    except KeyboardInterrupt:
        warnings.warn("the sweep was interrupted, and some runs are pending", stacklevel=2)
    finally:
        if directory is not None:
            directory.write_tables()
    if directory is not None:
        return directory.load_results(tuple(unit_types))
    outcomes = (runner.outcomes.get(format_run_name(run), run) for run in runs)
    models = runner.models
    return Results(outcomes, lambda run: models[format_run_name(run)])
