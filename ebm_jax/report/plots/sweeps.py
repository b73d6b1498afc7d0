"""Plots of a sweep's results."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ebm_jax.errors import InputError, require_choice
from ebm_jax.io.tabular.writing import format_value
from ebm_jax.report.plots.axes import add_legend, prepare_axes
from ebm_jax.report.results import Results, is_number

_X_LABELS = {
    "step": "updates",
    "epoch": "epochs",
    "sweeps": "Gibbs sweeps per chain",
    "seconds": "seconds",
}


def _format_label(settings: dict[str, Any], names: Iterable[str]) -> str:
    return ", ".join(f"{name}={format_value(settings.get(name))}" for name in names)


def _find_varied_settings(results: Results) -> list[str]:
    all_settings = [outcome.settings for outcome in results.outcomes]
    names = dict.fromkeys(name for settings in all_settings for name in settings)
    return [name for name in names if len({repr(x.get(name)) for x in all_settings}) > 1]


def summary(
    results: Results, metric: str | None = None, against: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot a metric against one setting, with 95% intervals over seeds.

    Args:
        results: The result of `sweep`.
        metric: The metric on the y axis. By default the first.
        against: The setting on the x axis. By default the first that varies. Each combination of
            the other settings is a line.
        ax: The axes to draw on.
    """
    metrics = [*results.metrics, "seconds"]
    metric = metric or metrics[0]
    require_choice("metric", metric, metrics)
    varied = _find_varied_settings(results)
    against = against or next(iter(varied), "")
    if against:
        require_choice("against", against, results.outcomes[0].settings)
    rows = results.summary()
    values = list(dict.fromkeys(row.get(against, "") for row in rows))
    if all(map(is_number, values)):
        values.sort()
    lines: dict[str, np.ndarray] = {}
    for row in (row for row in rows if metric in row):
        label = _format_label(row, (name for name in varied if name != against))
        line = lines.setdefault(label, np.full((2, len(values)), np.nan))
        line[:, values.index(row.get(against, ""))] = row[metric], row[f"{metric}_ci"]
    ax = prepare_axes(ax, against, metric)
    positions = np.arange(len(values))
    offsets = np.linspace(-0.1, 0.1, len(lines) + 2)[1:-1]
    handles = [
        ax.errorbar(positions + offset, line[0], line[1], fmt="o-", capsize=3, markersize=4)
        for offset, line in zip(offsets, lines.values(), strict=True)
    ]
    ax.set_xticks(positions, list(map(format_value, values)), parse_math=False)
    if count := sum(outcome.is_unconverged for outcome in results.outcomes):
        ax.set_title(f"The log-likelihood of {count} runs did not converge", fontsize="small")
    if len(lines) > 1:
        add_legend(ax, handles, list(lines))
    return ax


def recorded_scores(results: Results) -> list[str]:
    """Return the names of the validation metrics in the histories of the sweep `results`."""
    names = (name for outcome in results.outcomes for record in outcome.history for name in record)
    return [name for name in dict.fromkeys(names) if name.startswith("validation_")]


def curves(
    results: Results, metric: str | None = None, against: str = "step", ax: Axes | None = None
) -> Axes:
    """Plot the mean learning curve of each combination of settings, with a 95% band over seeds.

    A curve ends at the last step that all of its runs recorded.

    Args:
        results: The result of `sweep`.
        metric: A key of the histories. By default the first validation metric.
        against: The x axis: "step", "epoch", "sweeps" or "seconds".
        ax: The axes to draw on.
    """
    require_choice("against", against, _X_LABELS)
    scores = recorded_scores(results)
    metric = metric or next(iter(scores), "validation metric")
    if not any(metric in record for outcome in results.outcomes for record in outcome.history):
        hint = "" if scores else "; pass `validation=` to the sweep to record one"
        raise InputError(f"no run's history has a {metric}{hint}")
    x_label = _X_LABELS[against]
    group_size = max(outcome.details.get("shared_by", 1) for outcome in results.outcomes)
    if against == "seconds" and group_size > 1:
        x_label += f", shared by up to {group_size} runs"
    ax = prepare_axes(ax, x_label, metric)
    varied = _find_varied_settings(results)
    handles = []
    labels = []
    for index, outcomes in enumerate(results.group_by_settings()):
        if curve := results.curve(outcomes, metric, against):
            x, (mean, half_width) = curve
            color = f"C{index}"
            ax.fill_between(x, mean - half_width, mean + half_width, color=color, alpha=0.2, lw=0)
            handles += ax.plot(x, mean, "-" if index < 10 else "--", color=color)
            labels.append(_format_label(outcomes[0].settings, varied))
    if varied and labels:
        add_legend(ax, handles, labels)
    return ax
