"""Plots that evaluate a trained model."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ebm_jax.data import Data, as_rows, take_rows
from ebm_jax.diagnostics import mixing, statistics
from ebm_jax.errors import InputError
from ebm_jax.inference.results import Likelihood
from ebm_jax.report.plots.axes import add_legend, prepare_axes

_MAX_POINTS = 50_000
_MAX_PROJECTED_ROWS = 3000


def history(records: Sequence[Mapping[str, Any]], metric: str, ax: Axes | None = None) -> Axes:
    """Plot one metric against the number of updates, with a line per training stage.

    Args:
        records: `run.history`.
        metric: A key of the records.
        ax: The axes to draw on.
    """
    if not (records := [record for record in records if metric in record]):
        raise InputError(f"the history has no metric {metric!r}")
    ax = prepare_axes(ax, "updates", metric)
    handles = []
    stages = []
    for stage, group in groupby(records, lambda record: record.get("stage", "")):
        steps, values = zip(*((record["step"], record[metric]) for record in group), strict=True)
        handles += ax.plot(steps, values, ".-" if len(steps) < 20 else "-")
        stages.append(stage)
    if any(stages):
        add_legend(ax, handles, stages)
    return ax


def likelihood(scores: Mapping[str, Likelihood | float], ax: Axes | None = None) -> Axes:
    """Plot log-likelihoods with bars of ±2 standard errors, over a band from RAISE to AIS.

    Args:
        scores: Maps each label to a result of `log_likelihood`, or to a reference value.
        ax: The axes to draw on.
    """
    ax = prepare_axes(ax, "log-likelihood (nats per example)")
    for index, score in enumerate(scores.values()):
        value = float(score)
        if isinstance(score, Likelihood):
            ax.errorbar(value, index, xerr=2 * score.standard_error, fmt="C0o", capsize=4)
            if score.forward and score.reverse:
                ax.hlines(index, score.reverse.value, score.forward.value, "C0", alpha=0.25, lw=10)
        else:
            ax.plot(value, index, "o", color="0.5")
        ax.annotate(f"{value:.2f}", (value, index), (0, 9), textcoords="offset points", ha="center")
    ax.set_yticks(range(len(scores)), list(scores), parse_math=False)
    ax.set_ylim(len(scores) - 0.5, -0.7)
    ax.margins(x=0.12)
    return ax


def plot_agreement(data: np.ndarray, samples: np.ndarray, name: str, ax: Axes | None) -> Axes:
    """Scatter the statistic `name` of the samples against that of the data."""
    ax = prepare_axes(ax, f"{name} in the data", f"{name} in the samples")
    order = np.argsort(-np.abs(data) - np.abs(samples))
    shown = np.append(order[:_MAX_POINTS], order[_MAX_POINTS :: len(order) // _MAX_POINTS + 1])
    ax.axline((data.mean() if data.size else 0,) * 2, slope=1, color="0.6", linewidth=0.8)
    marker_size = 2 if len(shown) > 2000 else 6
    ax.plot(data[shown], samples[shown], ".", markersize=marker_size, alpha=0.6, markeredgewidth=0)
    ax.set_title(f"Pearson r = {statistics.pearson(data, samples):.3f}")
    return ax


def one_point(data: Data, samples: Data, weights: Any = None, ax: Axes | None = None) -> Axes:
    """Plot the column means of the samples against those of the data.

    Args:
        data: Rows of shape `(rows, width)`.
        samples: Rows of shape `(samples, width)`.
        weights: Sample weights of `data`.
        ax: The axes to draw on.
    """
    data_means = statistics.one_point(data, weights)
    return plot_agreement(data_means, statistics.one_point(samples), "means", ax)


def two_point(
    data: Data,
    samples: Data,
    weights: Any = None,
    ax: Axes | None = None,
    *,
    site_widths: Any = None,
) -> Axes:
    """Plot the covariances of the samples against those of the data.

    The 50,000 largest are all drawn, and the others are subsampled.

    Args:
        data: Rows of shape `(rows, width)`.
        samples: Rows of shape `(samples, width)`.
        weights: Sample weights of `data`.
        ax: The axes to draw on.
        site_widths: As in `statistics.two_point`.
    """
    data_values = statistics.two_point(data, weights, site_widths=site_widths)
    sample_values = statistics.two_point(samples, site_widths=site_widths)
    return plot_agreement(data_values, sample_values, "covariances", ax)


def components(data: Data, samples: Data, weights: Any = None, ax: Axes | None = None) -> Axes:
    """Project up to 3,000 data rows and samples onto the data's first two principal components.

    Args:
        data: Rows of shape `(rows, width)`.
        samples: Rows of shape `(samples, width)`.
        weights: Sample weights of `data`.
        ax: The axes to draw on.
    """
    from sklearn.utils.extmath import randomized_svd

    mean = statistics.one_point(data, weights)
    samples = np.nan_to_num(take_rows(as_rows(samples), slice(_MAX_PROJECTED_ROWS)) - mean)
    data = np.nan_to_num(statistics.subsample_rows(data, weights, len(samples)) - mean)
    directions = randomized_svd(data, min(2, *data.shape), random_state=0)[2]
    directions = np.resize(directions, (2, len(mean)))
    ax = prepare_axes(ax, "principal component 1", "principal component 2")
    handles = []
    for rows, color in (data, "0.45"), (samples, "C1"):
        handles += ax.plot(*directions @ rows.T, ".", color=color, markersize=4, alpha=0.6, mew=0)
    add_legend(ax, handles, ["data", "samples"], markerscale=3)
    return ax


def autocorrelation(draws: Mapping[str, ArrayLike], ax: Axes | None = None) -> Axes:
    """Plot autocorrelation functions, with each autocorrelation time τ in the legend.

    Args:
        draws: Maps each label to a trace of shape `(sweeps, chains)`.
        ax: The axes to draw on.
    """
    ax = prepare_axes(ax, "lag (sweeps)", "autocorrelation")
    handles = [ax.plot(mixing.autocorrelation(trace))[0] for trace in draws.values()]
    labels = [f"{name}: τ = {mixing.autocorrelation_time(x):.3g}" for name, x in draws.items()]
    add_legend(ax, handles, labels)
    ax.axhline(0, color="0.6", linewidth=0.8)
    ax.set_xscale("symlog", linthresh=1)
    ax.set(xlim=(0, None), ylim=(-0.15, 1.05))
    return ax


def adversarial(accuracies: Mapping[str, statistics.Adversarial], ax: Axes | None = None) -> Axes:
    """Plot both terms of each adversarial accuracy, over a band from 0.4 to 0.6.

    Args:
        accuracies: Maps each label to a result of `statistics.adversarial_accuracy`.
        ax: The axes to draw on.
    """
    ax = prepare_axes(ax, "adversarial accuracy")
    positions = np.arange(len(accuracies))
    first, second = zip(*accuracies.values(), strict=True)
    ax.axvspan(0.4, 0.6, color="C2", alpha=0.12, linewidth=0)
    handles = ax.plot(first, positions - 0.1, "o", color="0.3")
    handles += ax.plot(second, positions + 0.1, "C1s")
    add_legend(ax, handles, ["first set", "second set"], loc="upper right")
    ax.set_yticks(positions, list(accuracies), parse_math=False)
    ax.set(xlim=(-0.03, 1.03), ylim=(len(positions) - 0.5, -1))
    return ax
