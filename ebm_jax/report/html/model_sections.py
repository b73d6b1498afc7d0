"""The sections on a model's training, scores and features. Each is None if it does not apply."""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np

from ebm_jax.applications import sequences
from ebm_jax.base import AssociativeMemory, Model, Reconstructor
from ebm_jax.data import Cases, take_rows
from ebm_jax.diagnostics import statistics
from ebm_jax.inference.metrics import evaluate
from ebm_jax.inference.rows import count_hidden_layers, reconstruct, transform
from ebm_jax.io.checkpoints import run_directory
from ebm_jax.models import capabilities
from ebm_jax.models.recommender import Recommender
from ebm_jax.network import Network
from ebm_jax.report import images, plots
from ebm_jax.report.html.context import (
    MAX_COMPARED_ROWS,
    MAX_IMAGES,
    MAX_TABLE_ROWS,
    Plot,
    ReportContext,
    Section,
)
from ebm_jax.report.plots.features import find_visible_weights

_PROGRESS_KEYS = ("stage", "epoch", "step", "seconds", "sweeps")
_MAX_LOGOS = 6
_SCORE_FORMATS = {
    "error_rate": ("Error rate", ".2%"),
    "stable_fraction": ("Stable rows", ".1%"),
    "squared_error": ("Squared error", ".4g"),
    "target_squared_error": ("Squared error", ".4g"),
}


def make_training_section(context: ReportContext) -> Section:
    section = Section("Training", "The run has no training history.")
    if records := run_directory.read_history(context.directory):
        section.text = f"{records[-1]['step']:,} updates took {records[-1]['seconds']:.1f} s."
    names = dict.fromkeys(k for record in records for k in record if np.isscalar(record[k]))
    for name in sorted(names, key=lambda name: not name.startswith("validation_")):
        if name not in _PROGRESS_KEYS:
            caption = name.replace("_", " ").capitalize()
            section.plots.append(Plot(caption, partial(plots.history, records, name)))
    models = run_directory.read_snapshots(context.directory, unit_types=context.unit_types)
    if models and find_visible_weights(models[0]) is not None:
        steps = run_directory.list_snapshot_steps(context.directory)
        section.plots.append(Plot("Singular values of W", partial(plots.spectrum, models, steps)))
        section.text += " A singular value that separates from the bulk marks a learned direction."
    return section


def make_scores_section(context: ReportContext) -> Section | None:
    model = context.model
    if (cases := context.held_out or context.train) is None:
        return None
    is_supervised = capabilities.get_classes(model) or capabilities.is_regressor(model)
    labels = cases.labels if is_supervised else None
    is_scorable = labels is not None or isinstance(model, Reconstructor | AssociativeMemory)
    if not (context.can_sample or (is_scorable and context.energy_model is None)):
        return None
    scores = evaluate(
        context.derive_key(1),
        model,
        cases.rows,
        weights=cases.weights,
        labels=labels,
        trained_on=context.train.rows if context.train and context.held_out else None,
        num_draws=500,
        **context.sampler_options,
    )
    split = "held-out" if context.held_out else "training"
    section = Section("Scores", f"Evaluated on {scores['rows']:,} {split} rows.")
    if (copy_count := scores.get("copies_in_training")) is not None:
        section.text += f" {copy_count:,} of them also occur in the training data."
    if (result := scores.likelihood) is not None:
        section.text += f" Log-likelihood: {result}."
        error = f" ± {result.standard_error:.2f}" if result.standard_error else ""
        headline = f"{'≥ ' if result.is_bound else ''}{result.log_likelihood:.2f}{error}"
        section.headlines[f"Log-likelihood, {split}"] = headline
        values = {"this model": result, "independent units": scores["independent_log_likelihood"]}
        caption = "Comparison with independent units fitted to the same rows"
        section.plots.append(Plot(caption, partial(plots.likelihood, values), "wide"))
        if not result.converged:
            section.warning = "The estimate did not converge, and is probably biased low."
    for name, (title, specification) in _SCORE_FORMATS.items():
        if name in scores:
            section.headlines[f"{title}, {split}"] = value = format(scores[name], specification)
            section.text += f" {title}: {value}."
    return section


def _make_filter_section(context: ReportContext, model: Model) -> Section:
    schema = context.schema
    section = Section("Features", "The hidden units with the largest weight norms.")
    if isinstance(model, AssociativeMemory) and hasattr(model, "patterns"):
        section.text = "The stored patterns."
        draw = partial(plots.pictures, model.patterns[:MAX_IMAGES], context.image_shape)
        section.plots.append(Plot("Patterns", draw))
    elif not (layer_count := len(capabilities.get_upward_weights(model))):
        section.text = "The model has no filters."
    elif schema.alphabet:
        section.text += " Letters above the axis have positive weights, and those below negative."
        for rank, weights in enumerate(images.filters(model, _MAX_LOGOS), start=1):
            draw = partial(plots.logo, weights, schema.columns[0].levels or ())
            section.plots.append(Plot(f"Unit {rank}, by weight norm", draw, "wide"))
    elif context.is_tabular:
        section.text += " Each row lists a unit's largest weights, relative to the first."
        names = schema.state_names
        rows = [
            [rank, *(f"{names[i]} ({weights[i]:+.2f})" for i in np.argsort(-abs(weights))[:5])]
            for rank, weights in enumerate(images.filters(model, MAX_TABLE_ROWS), start=1)
        ]
        section.tables["Filters"] = [["unit", *[""] * (len(rows[0]) - 1)], *rows]
    else:
        section.text += " Positive weights are red, and negative weights blue."
        for layer in range(1, min(layer_count, 3) + 1):
            filters = images.filters(model, MAX_IMAGES, layer=layer)
            shape = context.image_shape if filters.shape[1] == len(schema.columns) else None
            draw = partial(plots.pictures, filters, shape, signed=True)
            section.plots.append(Plot(f"Layer {layer}", draw))
    return section


def _iter_data_plots(model: Model, train: Cases, is_alignment: bool) -> Iterator[Plot]:
    if (
        isinstance(model, Network)
        and (is_alignment or model.lateral(0) is not None)
        and model.visible.num_sites > 1
        and all(layer.num_sites == layer.width for layer in model.layers[1:])
    ):
        gap = 0 if is_alignment else None
        strengths = sequences.coupling_strengths(model, train.rows, weights=train.weights, gap=gap)
        yield Plot("Couplings with average product correction", partial(plots.contacts, strengths))
    if count_hidden_layers(model):
        codes = transform(model, take_rows(train.rows, slice(MAX_COMPARED_ROWS)))
        if codes.shape[1] == 2:
            labels = None if train.labels is None else train.labels[:MAX_COMPARED_ROWS]
            yield Plot("Codes of the training rows", partial(plots.code_map, codes, labels))


def make_features_section(context: ReportContext) -> Section | None:
    model = context.model
    if capabilities.get_visible_units(model) is None:
        return None
    gauged = sequences.to_zero_sum_gauge(model) if isinstance(model, Network) else model
    section = _make_filter_section(context, gauged)
    if context.train:
        section.plots += _iter_data_plots(model, context.train, bool(context.schema.alphabet))
    return section


def make_reconstructions_section(context: ReportContext) -> Section | None:
    cases = context.held_out or context.train
    if not (cases and isinstance(context.model, Reconstructor) and context.energy_model is None):
        return None
    rows = statistics.subsample_rows(cases.rows, cases.weights, MAX_IMAGES)
    section = Section("Reconstructions", "Data rows, and the result of encoding and decoding them.")
    context.add_examples(section, "Data", rows)
    context.add_examples(section, "Reconstructions", reconstruct(context.model, rows))
    return section


def make_ratings_section(context: ReportContext) -> Section | None:
    if not isinstance(model := context.model, Recommender):
        return None
    weights = np.asarray(model.by_site(model.network.couplings[0].matrix, 0))
    # For each hidden unit and site, the part of the weights that is linear in the rating.
    effects = np.einsum("slh,l->hs", weights, np.subtract(model.levels, np.mean(model.levels)))
    table: list[list] = [["unit", "raises", "lowers"]]
    for rank, unit in enumerate(np.argsort(-effects.std(1))[:MAX_TABLE_ROWS], start=1):
        ids = np.array(model.sites, str)[np.argsort(effects[unit])]
        table.append([rank, ", ".join(ids[::-1][:5]), ", ".join(ids[:5])])
    site_kind = "users" if model.by == "item" else "items"
    text = f"The {site_kind} whose ratings the most influential hidden units raise and lower most."
    section = Section("Features", text, tables={"Hidden units": table})
    if (path := context.directory / "test.json").is_file():
        section.headlines["RMSE, test"] = f"{json.loads(path.read_bytes())['rmse']:.4f}"
    return section
