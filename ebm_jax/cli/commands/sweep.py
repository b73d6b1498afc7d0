"""`ebm-jax sweep`."""

import itertools
from dataclasses import fields, replace
from typing import Any

import filelock
from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table

import ebm_jax as ebm
from ebm_jax.cli import common, exits, grids
from ebm_jax.cli.messages import log_message
from ebm_jax.cli.options import Sweep
from ebm_jax.errors import InputError, require_count
from ebm_jax.io.files import LOCK_NAME
from ebm_jax.io.tabular.writing import format_value
from ebm_jax.recipes.checks import OPTION_TYPES, check_options
from ebm_jax.recipes.defaults import resolve_defaults
from ebm_jax.recipes.options import DATA_OPTIONS, EXECUTION_OPTIONS, ColumnOptions
from ebm_jax.recipes.stages import make_fit_arguments, make_stages
from ebm_jax.recipes.train import drop_new_defaults
from ebm_jax.recipes.training_data import TrainingData
from ebm_jax.report.results import COMPLETED_STATUSES, Results
from ebm_jax.sweeps.directory import read_common
from ebm_jax.sweeps.grid import check_size, expand_grid

_RECORDED_OPTIONS = [x for x in OPTION_TYPES if x not in (*DATA_OPTIONS, *EXECUTION_OPTIONS)]
# The data is read once for all runs.
_READ_ONCE_OPTIONS = ("unlabelled", "identity", *(field.name for field in fields(ColumnOptions)))
_MAX_SUMMARY_ROWS = 50


def _check_grid(options: Sweep, grid: dict[str, list[Any]]) -> None:
    for name in grid:
        if name not in _RECORDED_OPTIONS or name in _READ_ONCE_OPTIONS:
            hint = "; use --seeds" * (name == "seed")
            raise InputError(f"{name}= cannot vary within a sweep{hint}")
        if options.is_set(name):
            raise InputError(f"{name}= is both an option and in the grid")
    if {"hopfield", "ratings"} & {options.model, *grid.get("model", ())}:
        raise InputError("sweep does not support --model hopfield or ratings")
    if "threshold" in grid.get("binarize", ()) and len(grid["binarize"]) > 1:
        raise InputError("thresholded runs are scored on different data; sweep them separately")
    if any(map(options.is_set, ("distributed", "coordinator", "process"))):
        raise InputError("sweep does not support --distributed; use --shard I/N on each machine")


def _save_plots(options: Sweep, results: Results) -> None:
    figures: dict[str, Any] = {"results": ebm.plots.summary(results)}
    if scores := ebm.plots.recorded_scores(results):
        has_sweeps = any("sweeps" in record for run in results.outcomes for record in run.history)
        x_axes = ["step", *["sweeps"] * has_sweeps, "seconds"]
        figure = figures["curves"] = Figure(figsize=(5 * len(x_axes), 4 * len(scores)))
        panels = figure.subplots(len(scores), len(x_axes), squeeze=False).ravel()
        bottom = 0.14 / len(scores)
        figure.subplots_adjust(left=0.07, right=0.98, top=0.97, bottom=bottom, wspace=0.25)
        for axes, (score, x_axis) in zip(panels, itertools.product(scores, x_axes), strict=True):
            ebm.plots.curves(results, score, x_axis, axes)
    with filelock.FileLock(options.out / LOCK_NAME):  # other shards write the same files
        for name, figure in figures.items():
            ebm.plots.save(options.out / f"{name}.{options.plot_format}", figure)


def _print_summary(results: Results, grid_names: list[str]) -> None:
    metrics = list(dict.fromkeys(next(iter(x.metrics)) for x in results.outcomes if x.metrics))
    columns = [*grid_names, "runs", "diverged", "not_converged"]
    table = Table(*columns, *(f"{name} ± 95%" for name in metrics), box=None)
    for row in results.summary()[:_MAX_SUMMARY_ROWS]:
        cells = [f"{row[x]:.5g} ± {row[x + '_ci']:.2g}" if x in row else "" for x in metrics]
        cells = [cell.removesuffix(" ± nan") for cell in cells]
        table.add_row(*(format_value(row[name]) for name in columns), *cells)
    Console(width=200, markup=False).print(table)


def plan_sweep(options: Sweep) -> tuple[dict[str, list[Any]], range, list[Sweep]]:
    """Return the validated grid, the seeds, and the options of each setting."""
    grid = grids.parse_grid(options.grid)
    _check_grid(options, grid)
    require_count("--seeds", options.seeds)
    check_size(options.seeds)
    common.make_key(options.seed)  # validates it
    seeds = range(options.seed, options.seed + options.seeds)
    variants = [replace(options, **run.settings) for run in expand_grid(grid, seeds)[:: len(seeds)]]
    for variant in variants:
        check_options(variant)
    return grid, seeds, variants


def run(options: Sweep, stop: exits.StopRequest) -> int:
    grid, seeds, variants = plan_sweep(options)
    num_runs = len(variants) * len(seeds)
    shard = None if options.shard is None else common.parse_partition("--shard", options.shard)
    data = TrainingData(options.data, options)
    for variant in variants:
        resolve_defaults(variant, data)  # raises before any run trains

    def resolve_settings(settings: dict[str, Any]) -> Sweep:
        return resolve_defaults(replace(options, **settings), data)

    def log_result(row: dict[str, Any]) -> None:
        settings = " ".join(f"{name}={format_value(row[name])}" for name in (*grid, "seed"))
        log_message(f"{settings}: {row.get('error', row['status'])}")

    shared = {name: getattr(options, name) for name in _RECORDED_OPTIONS if name not in grid}
    log_message(f"{num_runs} runs: {len(variants)} settings × {len(seeds)} seeds.")
    results = ebm.sweep(
        lambda key, **settings: make_fit_arguments(key, resolve_settings(settings), data),
        data.cases.rows,
        grid,
        seeds,
        # Each run splits these itself. The sweep directory only records their checksums.
        labels=data.cases.labels,
        weights=data.cases.weights,
        groups=data.groups,
        schema=data.schema,
        validation=data.validation.rows if data.validation else data.validation_fraction,
        validation_labels=data.validation and data.validation.labels,
        test=data.test and data.test.rows,
        test_labels=data.test and data.test.labels,
        folder=options.out,
        resume=True,
        shard=shard,
        common=drop_new_defaults(shared, read_common(options.out)),
        every_seconds=options.checkpoint_seconds,
        devices=options.devices,
        runs_at_once=options.runs_at_once,
        make_trainer=lambda **settings: make_stages(resolve_settings(settings), data.outputs),
        on_run=log_result,
        should_stop=lambda: stop.reason is not None,
    )
    statuses = [outcome.status for outcome in results.outcomes]
    if set(statuses) & set(COMPLETED_STATUSES):
        _save_plots(options, results)
        _print_summary(results, list(grid))
    num_ended = num_runs - statuses.count("pending")
    print(f"{num_ended} of {num_runs} runs have ended: {options.out / 'results.csv'}")
    index, count = shard or (0, 1)
    if "pending" in statuses[index::count]:
        cause = f"Stopped by {stop.reason}" if stop.reason else "Another process locks some runs"
        log_message(f"{cause}. Repeat the command to resume.")
        return exits.STOPPED
    return exits.DIVERGED if set(statuses) == {"diverged"} else 0
