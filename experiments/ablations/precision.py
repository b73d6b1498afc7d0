"""Float32 against mixed precision: RBMs trained on MNIST, and scored in float32."""

from functools import partial

import jax
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.ablations.common import Options, summarize_metrics


def main(options: Options) -> None:
    data = ebm.datasets.digits() if options.quick else ebm.datasets.mnist()

    def make_run(key: jax.Array, hidden: int, precision: str) -> tuple:
        trainer = ebm.pcd(num_sweeps=3, mixed_precision=precision == "mixed")
        return trainer, ebm.rbm.init(key, data.train, hidden)

    grid = {"hidden": [8] if options.quick else [16, 500], "precision": ["float32", "mixed"]}
    score = partial(ebm.evaluate, max_temperatures=2000)
    results = ebm.sweep(
        make_run,
        data.train,
        grid,
        options.seed_range,
        test=data.test,
        score=score,
        num_epochs=30 if options.quick else 5,
    )
    common.write_results(
        "precision",
        options,
        {"rows": summarize_metrics(results, "test_log_likelihood", "test_converged")},
    )


if __name__ == "__main__":
    main(tyro.cli(Options))
