"""mushrooms and nips, compared with the centered RBM of Melchior, Fischer and Wiskott 2016.

One seed of each candidate is scored on the validation rows. Only the best is tested.
The files are those of Larochelle and Murray 2011: comma-separated bits, in three splits.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import numpy as np
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.ablations import common as ablations

_PUBLISHED = {"mushrooms": -13.17, "nips": -270.70}
_CANDIDATES = {
    "mushrooms": {"hidden": [50, 100], "decay": [1e-4], "epochs": [700], "method": ["pcd", "ptt"]},
    "nips": {"hidden": [200], "decay": [0.03, 0.05, 0.08], "epochs": [150, 500], "method": ["pcd"]},
}


@dataclass(frozen=True)
class Options(ablations.Options):
    data: Path = common.DATA_DIRECTORY / "binary-benchmarks"


def run_benchmark(name: str, options: Options) -> dict:
    train, validation_rows, test = (
        np.loadtxt(options.data / f"{name}.{split}.data", np.uint8, delimiter=",")
        for split in ("train", "valid", "test")
    )

    def make_run(key: jax.Array, hidden: int, decay: float, epochs: int, method: str) -> tuple:
        trainer = getattr(ebm, method)(ebm.default_optimizer(3e-3, decay))
        return trainer, ebm.rbm.init(key, train, hidden), {"num_epochs": epochs}

    run_sweep = partial(
        ebm.sweep, make_run, train, score=partial(ebm.evaluate, max_temperatures=8000)
    )
    quick_grid = {"hidden": [8], "decay": [1e-4, 1], "epochs": [20], "method": ["pcd"]}
    search = run_sweep(
        quick_grid if options.quick else _CANDIDATES[name], [options.seed], test=validation_rows
    )
    best_settings = max(
        search.outcomes, key=lambda run: run.metrics["test_log_likelihood"]
    ).settings
    validation = [
        run.settings | {"log_likelihood": run.metrics["test_log_likelihood"]}
        for run in search.outcomes
    ]
    print(*validation, sep="\n")
    final = run_sweep([best_settings], options.seed_range, test=test)
    (row,) = ablations.summarize_metrics(final, "test_log_likelihood")
    num_converged = sum(x["test_converged"] for x in final.rows)
    return row | {
        "converged": num_converged,
        "published": _PUBLISHED[name],
        "validation": validation,
    }


def main(options: Options) -> None:
    names = list(_PUBLISHED)[: 1 if options.quick else None]
    common.write_results("uci", options, {name: run_benchmark(name, options) for name in names})


if __name__ == "__main__":
    main(tyro.cli(Options))
