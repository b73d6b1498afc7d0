"""The sections that compare samples with the data. Each is None if it does not apply."""

from functools import partial
from typing import Any

import jax
import numpy as np

from ebm_jax.data import RowView, map_rows
from ebm_jax.diagnostics import mixing, statistics
from ebm_jax.inference.rows import validate_states
from ebm_jax.inference.tempering import record_gibbs_trace
from ebm_jax.models import capabilities
from ebm_jax.network import Network
from ebm_jax.report import plots
from ebm_jax.report.html.context import MAX_IMAGES, Plot, ReportContext, Section
from ebm_jax.report.plots.checks import plot_agreement

_MAX_ROWS = 20_000
_MAX_COLUMNS = 3000
_MIN_NEIGHBOR_ROWS = 10
_NUM_CHAINS = 32
_NUM_SWEEPS = 1000
_MAX_R_HAT = 1.05


def make_samples_section(context: ReportContext) -> Section:
    samples, method, warning = context.samples
    section = Section("Samples", f"{len(samples):,} samples, drawn by {method}.", warning=warning)
    if context.train:
        context.add_examples(section, "Data", context.subsample_states(context.train, MAX_IMAGES))
    context.add_examples(section, "Samples", samples)
    return section


def make_statistics_section(context: ReportContext) -> Section | None:
    if context.train is None:
        return None
    rows, weights, _ = context.train
    states, _ = validate_states(context.model, rows, "sample", allows_missing=True)
    indices = np.sort(np.random.RandomState(0).permutation(states.shape[0])[:_MAX_ROWS])
    weights = None if weights is None else np.asarray(weights)[indices]
    units = context.model.visible
    widths = units.site_widths[units.site_widths.cumsum() <= _MAX_COLUMNS]
    column_count = widths.sum() or _MAX_COLUMNS  # complete sites, unless the first is too wide
    standardize = jax.jit(type(units).standardize)
    data, samples = (
        map_rows(lambda x: standardize(units, x)[:, :column_count], rows)
        for rows in (RowView(states, indices), context.samples.values)
    )
    site_widths = None if units.has_counts else widths
    covariances = (
        statistics.two_point(data, weights, site_widths=site_widths),
        statistics.two_point(samples, site_widths=site_widths),
    )
    scope = f", in the first {column_count:,} columns" if column_count < units.width else ""
    return Section(
        "Statistics",
        f"The samples are compared with {len(data):,} training rows{scope}. "
        "With few rows, sampling noise alone lowers r.",
        [
            Plot("One-point statistics", partial(plots.one_point, data, samples, weights)),
            Plot("Two-point statistics", partial(plot_agreement, *covariances, "covariances")),
            Plot("Principal components", partial(plots.components, data, samples, weights)),
        ],
        headlines={"Two-point r": f"{statistics.pearson(*covariances):.3f}"},
        warning=context.samples.warning,
    )


def make_mixing_section(context: ReportContext) -> Section | None:
    if not isinstance(context.energy_model, Network):
        return None
    rows: Any = np.resize(context.samples.values, (_NUM_CHAINS, context.model.visible.width))
    state = jax.jit(capabilities.sample_energy_state)(context.derive_key(2), context.model, rows)
    trace = record_gibbs_trace(context.derive_key(3), context.energy_model, state, _NUM_SWEEPS)
    r_hat = np.nanmax([1, *mixing.r_hat(trace)])
    verdict = "mixed" if r_hat <= _MAX_R_HAT else "did not mix: prefer annealing or tempering"
    draws = {"free energy": trace[..., 0], "principal component 1": trace[..., 1]}
    return Section(
        "Mixing",
        f"{_NUM_CHAINS} Gibbs chains ran for {_NUM_SWEEPS:,} sweeps, starting from the samples. "
        f"R̂ is {r_hat:.2f}, so they {verdict}.",
        [Plot("Autocorrelation", partial(plots.autocorrelation, draws))],
        headlines={"Gibbs R̂": f"{r_hat:.2f}"},
    )


def make_neighbors_section(context: ReportContext) -> Section | None:
    candidates = {
        "training": context.subsample_states(context.train),
        "held-out": context.subsample_states(context.held_out),
        "samples": context.samples.values,
    }
    sets = {}
    for name, rows in candidates.items():
        if rows is not None and len(rows := rows[~np.isnan(rows).any(1)]) >= _MIN_NEIGHBOR_ROWS:
            sets[name] = np.asarray(context.model.visible.standardize(rows))
    if len(sets) < 2:
        return None
    count = min(map(len, sets.values()))
    accuracies = {
        f"{a}, {b}": statistics.adversarial_accuracy(sets[a][:count], sets[b][:count])
        for a, b in [("training", "samples"), ("held-out", "samples"), ("training", "held-out")]
        if a in sets and b in sets
    }
    return Section(
        "Nearest neighbours",
        f"The fraction of rows whose nearest neighbour is in the same set, for {count:,} rows per "
        "set. Near 0.5 two sets are indistinguishable, near 0 one copies the other, and near 1 "
        "they do not overlap.",
        [Plot("Adversarial accuracy", partial(plots.adversarial, accuracies))],
        {"Values": [["sets", "first", "second"], *([k, *x] for k, x in accuracies.items())]},
        warning=context.samples.warning,
    )
