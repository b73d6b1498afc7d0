"""Optimizer × learning rate, by the exact test log-likelihood of a 16-unit RBM on 8×8 digits."""

from functools import partial

import jax
import optax
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.ablations.common import Options, summarize_metrics

_OPTIMIZERS = {"sgd": optax.sgd, "momentum": partial(optax.sgd, momentum=0.9), "adam": optax.adam}
_LEARNING_RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)


def main(options: Options) -> None:
    digits = ebm.datasets.digits()

    def make_run(key: jax.Array, optimizer: str, rate: float) -> tuple:
        decaying_optimizer = optax.chain(_OPTIMIZERS[optimizer](rate), ebm.decay_to_zero())
        return ebm.pcd(decaying_optimizer, num_sweeps=3), ebm.rbm.init(key, digits.train, 16)

    grid = {"optimizer": list(_OPTIMIZERS), "rate": _LEARNING_RATES}
    grid = {"optimizer": ["adam"], "rate": _LEARNING_RATES[:3:2]} if options.quick else grid
    num_epochs = 30 if options.quick else 200
    results = ebm.sweep(
        make_run, digits.train, grid, options.seed_range, test=digits.test, num_epochs=num_epochs
    )
    with common.open_figure("optimizers", options) as (axes,):
        ebm.plots.summary(results, "test_log_likelihood", "rate", axes).set_ylim(-28, -22)
    common.write_results(
        "optimizers", options, {"rows": summarize_metrics(results, "test_log_likelihood")}
    )


if __name__ == "__main__":
    main(tyro.cli(Options))
