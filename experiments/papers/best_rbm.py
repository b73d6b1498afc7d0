"""A 500-unit RBM trained for longer. Published best (Grosse and Salakhutdinov 2015): −84.6."""

from dataclasses import dataclass

import jax
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.papers import mnist


@dataclass(frozen=True)
class Options(mnist.Options):
    epochs: int = 500
    batch_size: int = 200
    sweeps: int = 5
    rate: float = 2e-3
    decay: float = 5e-5


def main(options: Options) -> None:
    init_key, score_key = jax.random.split(jax.random.key(options.seed))
    data = common.load_mnist(options, options.validate)
    model = ebm.rbm.init(init_key, data.train, *options.scale_sizes(500))
    optimizer = ebm.default_optimizer(options.rate, options.decay)
    trainer = ebm.pcd(optimizer, num_sweeps=options.sweeps)
    run = mnist.fit_resumable(
        "best-rbm",
        options,
        trainer,
        model,
        data.train,
        num_epochs=options.epochs,
        batch_size=options.batch_size,
    )
    score = ebm.log_likelihood(score_key, run.model, data.test, **options.scoring_options)
    mnist.report_runs("best_rbm", options, [run], common.summarize_likelihood(score))


if __name__ == "__main__":
    main(tyro.cli(Options))
