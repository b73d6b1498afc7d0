"""DBN depth × fine-tuning method, compared by the error rate on MNIST's test images.

Each DBN has 200 units per layer and is trained on 10,000 images. No hyperparameter was tuned.
"""

from functools import partial

import jax
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.ablations.common import Options, summarize_metrics


def main(options: Options) -> None:
    mnist = ebm.datasets.mnist()
    num_rows = 2000 if options.quick else 10_000
    width = 50 if options.quick else 200
    rows = mnist.train[:num_rows]
    labels = mnist.train_labels[:num_rows]

    def make_trainer(depth: int, then: str) -> list[ebm.Stage]:
        stages = ebm.greedy_stages(depth, ebm.cd(reconstruction="mean"), inputs="mean")
        if then == "up-down":
            stages.append(ebm.Stage(then, ebm.up_down(ebm.default_optimizer(1e-3))))
        if then == "backprop":
            unroll = partial(ebm.feedforward.unroll, labels=labels)
            stages.append(ebm.Stage(then, ebm.backprop(dropout=0.2), convert=unroll))
        return stages

    def make_run(key: jax.Array, depth: int, then: str) -> tuple:
        model_labels = None if then == "backprop" else labels
        return make_trainer(depth, then), ebm.dbn.init(
            key, rows, [width] * depth, labels=model_labels
        )

    def score_model(
        key: jax.Array, model: ebm.dbn.BeliefNet, data: object, *, labels: object, **_: object
    ) -> dict:
        return {"error_rate": ebm.error_rate(model, data, labels)}

    grid = {"depth": [1, 2, 3], "then": ["nothing", "up-down", "backprop"]}
    results = ebm.sweep(
        make_run,
        rows,
        {"depth": [1], "then": ["backprop"]} if options.quick else grid,
        options.seed_range,
        labels=labels,
        num_epochs=15,
        binarize=None,
        test=mnist.test,
        test_labels=mnist.test_labels,
        score=score_model,
        make_trainer=make_trainer,
    )
    with common.open_figure("depth", options) as (axes,):
        ebm.plots.summary(results, "test_error_rate", "depth", axes)
    common.write_results("depth", options, {"rows": summarize_metrics(results, "test_error_rate")})


if __name__ == "__main__":
    main(tyro.cli(Options))
