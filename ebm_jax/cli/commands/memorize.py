"""`ebm-jax train --model hopfield`."""

import warnings
from typing import Any

import ebm_jax as ebm
from ebm_jax.cli import common, exits
from ebm_jax.cli.callbacks import StopCallback
from ebm_jax.cli.options import Train
from ebm_jax.io.checkpoints.model_file import MODEL_NAME
from ebm_jax.models.hopfield.learning import find_storage_problem
from ebm_jax.recipes import sources
from ebm_jax.recipes.checks import reject_other_options

_SETTINGS = ("model", "rule", "degree", "beta", "seed")
_STORAGE_OPTIONS = (*_SETTINGS, "data", "out", "binarize", "resume")
_TRAINING_OPTIONS = ("epochs", "batch_size", "learning_rate", "max_time", "checkpoint_every")


def store_patterns(options: Train, stop: exits.StopRequest) -> int:
    is_trained = options.rule == "unlearning"
    subject = f"--model hopfield with the {options.rule or 'default'} rule"
    reject_other_options(options, _STORAGE_OPTIONS + _TRAINING_OPTIONS * is_trained, subject)
    table = sources.read_table(options.data, "train", **sources.get_reader_arguments(options))
    patterns = sources.load_patterns(table.rows, options.binarize == "threshold")
    directory = common.make_directory(options, (*_SETTINGS, "learning_rate"), schema=table.schema)
    with warnings.catch_warnings(action="ignore"):  # unstable patterns are reported after training
        rule: Any = "hebbian" if is_trained else options.rule
        model = ebm.hopfield.store(patterns, rule, degree=options.degree, beta=options.beta)
    if is_trained:
        rate = options.learning_rate
        run = ebm.fit(
            common.make_key(options.seed),
            ebm.hopfield.unlearning(None if rate is None else ebm.default_optimizer(rate, 0)),
            model,
            patterns,
            num_epochs=options.epochs,
            batch_size=options.batch_size,
            callbacks=[StopCallback(stop), directory, ebm.ProgressBar()],
        )
        if not run.is_done:
            return stop.report_stop(run.step)
        model = run.model
    else:
        directory.store(model)
    if problem := find_storage_problem(model):
        warnings.warn(problem, stacklevel=1)
    print(f"Stored {len(patterns)} patterns in {patterns.shape[1]} units.")
    print(f"Model: {options.out / MODEL_NAME}")
    return 0
