"""`ebm-jax train --model ratings`, and `ebm-jax recommend`."""

from typing import Any

import jax
import numpy as np

import ebm_jax as ebm
from ebm_jax.applications.ratings import Ratings, Recommender
from ebm_jax.cli import common, exits
from ebm_jax.cli.callbacks import StopCallback
from ebm_jax.cli.messages import log_message
from ebm_jax.cli.options import Recommend, Train
from ebm_jax.errors import InputError
from ebm_jax.io.checkpoints.model_file import MODEL_NAME
from ebm_jax.io.tabular import writing
from ebm_jax.io.tabular.triples import read_pairs
from ebm_jax.recipes.checks import reject_other_options
from ebm_jax.recipes.sources import get_reader_arguments
from ebm_jax.recipes.train import write_test_scores

_SETTINGS = ("model", "by", "hidden", "centered", "learning_rate", "l2", "seed")
_OTHER_OPTIONS = (
    *("data", "out", "columns", "test", "epochs", "batch_size"),
    *("max_time", "checkpoint_every", "resume"),
)


def _read_ratings(options: Train | Recommend, source: str) -> Ratings:
    return ebm.read_ratings(source, options.columns, **get_reader_arguments(options, source))


def _drop_unset(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def train_recommender(options: Train, stop: exits.StopRequest) -> int:
    reject_other_options(options, (*_SETTINGS, *_OTHER_OPTIONS), "--model ratings")
    if len(hidden := options.hidden or ()) > 1:
        raise InputError(f"--model ratings requires one size in --hidden, got {len(hidden)}")
    ratings = _read_ratings(options, options.data)
    test = None if options.test is None else _read_ratings(options, options.test)
    init_key, fit_key, _ = jax.random.split(common.make_key(options.seed), 3)
    arguments = _drop_unset(by=options.by, centered=options.centered)
    initial = ebm.ratings.init(init_key, ratings, *hidden, **arguments)
    log_message(
        f"Model: one RBM per {initial.by}, for {len(ratings.values)} ratings "
        f"with {len(initial.levels)} levels."
    )
    directory = common.make_directory(
        options, _SETTINGS, export=lambda x: initial.replace(network=x)
    )
    model, run = ebm.ratings.fit(
        fit_key,
        initial,
        ratings,
        num_epochs=options.epochs,
        batch_size=options.batch_size,
        callbacks=[StopCallback(stop), directory, ebm.ProgressBar()],
        **_drop_unset(learning_rate=options.learning_rate, shrinkage=options.l2),
    )
    if not run.is_done:
        return stop.report_stop(run.step)
    print(f"Finished after {run.plan.num_epochs} epochs.\nModel: {options.out / MODEL_NAME}")
    if test is not None:
        rmse = ebm.ratings.rmse(model, ratings, test)
        write_test_scores(options.out, {"ratings": len(test.values), "rmse": rmse})
        print(f"RMSE on the test ratings: {rmse:.4f}")
    return 0


def _make_rows(*columns: Any, ratings: np.ndarray) -> np.ndarray:
    columns = (*columns, ratings.astype(float).round(4))
    return np.column_stack([np.asarray(column).astype(object) for column in columns])


def run(options: Recommend) -> None:
    common.check_output(options.out, writing.TABLES[1:], options.data, options.pairs)
    if not isinstance(model := ebm.load(options.model), Recommender):
        raise InputError("recommend requires a model from train --model ratings")
    known = _read_ratings(options, options.data)
    types = {"rating": float, "rank": float}
    if options.pairs is not None:
        arguments = get_reader_arguments(options, options.pairs)
        pairs = read_pairs(options.pairs, options.columns, **arguments)
        rows = _make_rows(*pairs, ratings=ebm.ratings.predict(model, known, *pairs))
        common.write_table(options.out, ("user", "item", "rating"), [rows], types)
        return
    rankings = ebm.ratings.top(
        model, known, options.top, users=options.users or None, min_ratings=options.min_ratings
    )
    chunks = (
        _make_rows([user] * len(items), np.arange(len(items)) + 1, items, ratings=ratings)
        for user, items, ratings in rankings
    )
    common.write_table(options.out, ("user", "rank", "item", "rating"), chunks, types)
