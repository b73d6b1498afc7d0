"""`ebm-jax evaluate`."""

import json

import ebm_jax as ebm
from ebm_jax.cli import common
from ebm_jax.cli.options import Evaluate
from ebm_jax.inference.metrics import Scores
from ebm_jax.io.checkpoints.run_directory import read_hashes
from ebm_jax.models import capabilities
from ebm_jax.recipes.sources import read_labels

_SCORE_FORMATS = {
    "error_rate": ("error rate", "{:.2%}"),
    "stable_fraction": ("stable rows", "{:.2%}"),
    "log_likelihood": ("log-likelihood", "{likelihood}"),
    "log_likelihood_bound": ("log-likelihood bound", "{likelihood}"),
    "independent_log_likelihood": ("independent units", "{:.2f} nats per example"),
    "log_partition": ("log Z", "{:.2f}"),
    "reconstruction_error": ("reconstruction error", "{:.4g}"),
    "squared_error": ("squared error", "{:.4g}"),
    "target_squared_error": ("squared error", "{:.4g}"),
    "loss": ("loss", "{:.2f} nats per example, given its code"),
    "copies_in_training": ("copies in training", "{} of the rows"),
}


def format_scores(scores: Scores) -> str:
    return "\n".join(
        f"{title:22}{template.format(scores[name], likelihood=scores.likelihood)}"
        for name, (title, template) in _SCORE_FORMATS.items()
        if name in scores
    )


def run(options: Evaluate) -> None:
    model, table = common.load_model_and_table(options, options.data)
    labels = options.labels or (table.labels if capabilities.get_classes(model) else None)
    scores = ebm.evaluate(
        common.make_key(options.seed),
        model,
        table.rows,
        labels=read_labels(labels, options.data, "test", options.unlabelled),
        weights=table.weights,
        trained_on=read_hashes(options.model),
        binarize=options.binarize,
        method=options.method,
        ladder=ebm.load_ladder(options.model),
        max_temperatures=options.max_temperatures,
        num_draws=options.draws,
        devices=options.devices,
        on_round=common.log_annealing_round,
    )
    print(json.dumps(scores, indent=2) if options.json else format_scores(scores))
