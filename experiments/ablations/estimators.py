"""Five gradient estimators on 4×4 Bars & Stripes, with exact likelihoods throughout training.

The bias of CD first slows learning and then decreases the likelihood (Fischer and Igel 2010).
"""

from functools import partial

import jax
import numpy as np
import optax
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.ablations.common import Options, make_named_trainer, summarize_metrics

_METHODS = ("CD-1", "CD-10", "PCD-1", "PT-10", "exact")
_NUM_HIDDEN = 8
_LEARNING_RATE = 0.1


def main(options: Options) -> None:
    rows = ebm.datasets.bars_and_stripes(4).train
    methods = _METHODS[::4] if options.quick else _METHODS

    def make_run(key: jax.Array, method: str) -> tuple:
        trainer = make_named_trainer(method, optax.sgd(_LEARNING_RATE), centered=False)
        return trainer, ebm.rbm.init(key, rows, _NUM_HIDDEN, weight_scale=0.1)

    num_epochs = 5000 if options.quick else 50_000
    results = ebm.sweep(
        make_run,
        rows,
        {"method": methods},
        options.seed_range,
        num_epochs=num_epochs,
        validation=rows,
    )
    for run in results.outcomes:  # the rows are the entire support, so none is held out
        scores = [record["validation_log_likelihood"] for record in run.history]
        run.metrics.update(best=max(scores), last=scores[-1])
    table = summarize_metrics(results, "best", "last", "seconds")

    model = results.where(method="exact").model(0)
    sizes = {"num_repeats": 4} if options.quick else {"num_steps": 200, "burn_in": 500}
    for row in table[:-1]:
        make_trainer = partial(make_named_trainer, row["method"])
        error = ebm.gradient_error(jax.random.key(options.seed), make_trainer, model, rows, **sizes)
        row |= {name: x for name, x in error._asdict().items() if name != "bias"}

    with common.open_figure("estimators", options, 3) as panels:
        for axes, against in zip(panels, ("step", "sweeps", "seconds"), strict=True):
            ebm.plots.curves(results, against=against, ax=axes)
            axes.set(
                ylim=(-12, -3),
                ylabel="log-likelihood",
                xscale="linear" if against == "step" else "log",
            )
        for axes in panels[1:]:
            axes.get_legend().remove()
    frequencies = np.unique(rows, axis=0, return_counts=True)[1] / len(rows)
    max_log_likelihood = frequencies @ np.log(frequencies)
    common.write_results("estimators", options, {"rows": table, "ceiling": max_log_likelihood})


if __name__ == "__main__":
    main(tyro.cli(Options))
