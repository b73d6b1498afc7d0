"""`ebm-jax score`."""

import numpy as np

import ebm_jax as ebm
from ebm_jax.cli import common
from ebm_jax.cli.messages import log_message
from ebm_jax.cli.options import Score
from ebm_jax.data import iter_chunks
from ebm_jax.errors import InputError
from ebm_jax.io.tabular import results, writing
from ebm_jax.models import capabilities


def _score_substitutions(options: Score, sequence: str) -> None:
    model = common.load_model(options.model)
    schema = common.load_schema(options.model, model)
    encoded = schema.encode(sequence)
    scores = ebm.sequences.substitution_scores(model, encoded)
    if options.out and common.has_suffix(options.out, ".npy"):
        writing.write_cells(options.out, (), [scores])
        return
    (original,) = schema.sequences(encoded[None])
    letters = schema.columns[0].levels or ()
    rows = [
        (f"{original[i]}{i + 1}{letters[k]}", i + 1, original[i], letters[k], round(score, 5))
        for (i, k), score in np.ndenumerate(scores)
    ]
    names = "mutation", "site", "from", "to", "log_ratio"
    types = {"site": float, "log_ratio": float}
    common.write_table(options.out, names, [np.array(rows, object)], types)


def _score_rows(options: Score) -> None:
    model, table = common.load_model_and_table(options, options.data)
    if capabilities.has_likelihood(model):
        likelihood = ebm.log_likelihood(
            common.make_key(options.seed),
            model,
            table.rows,
            ladder=ebm.load_ladder(options.model),
            binarize=options.binarize,
            max_temperatures=options.max_temperatures,
            on_round=common.log_annealing_round,
        )
        log_message(f"The mean is {likelihood}.")
        name = "log_likelihood_bound" if likelihood.is_bound else "log_likelihood"
        scores = likelihood.per_row
    else:
        name = "squared_error"
        scores = ebm.reconstruction_error(model, table.rows)
    chunks = (scores[index, None] for index in iter_chunks(scores[:, None]))
    if options.out is None:
        common.write_table(None, *results.prepend_ids(table, [name], chunks))
    else:
        is_array = common.has_suffix(options.out, ".npy")
        results.write_results(options.out, table, [name], [scores] if is_array else chunks)
        print(f"Wrote the {name.replace('_', ' ')} of {len(table)} rows to {options.out}.")


def run(options: Score) -> None:
    common.check_output(options.out, writing.TABLES, options.data)
    if (options.data is None) == (options.substitutions is None):
        raise InputError("score requires exactly one of DATA and --substitutions SEQUENCE")
    if options.substitutions is None:
        _score_rows(options)
    else:
        _score_substitutions(options, options.substitutions)
