"""The 784-500-1000 DBM of Salakhutdinov and Hinton (2009): a bound of −84.62."""

from dataclasses import dataclass
from typing import Any

import jax
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.papers import mnist


@dataclass(frozen=True)
class Options(mnist.Options):
    greedy_epochs: int = 20
    epochs: int = 100
    rate: float = 1e-3
    decay: float = 1e-4


def pretrain_stack(key: jax.Array, rows: Any, options: Any) -> ebm.Run:
    stack = ebm.dbn.init(key, rows, options.scale_sizes(500, 1000))
    trainers = [
        ebm.cd(
            mnist.make_momentum_optimizer(0.05), centered=False, penalties=[ebm.penalties.L2(1e-3)]
        ),
        ebm.pcd(ebm.default_optimizer(1e-3), num_sweeps=3),
    ]
    stages = ebm.greedy_stages(stack, trainers, for_dbm=True)
    num_epochs = options.greedy_epochs
    return mnist.fit_resumable(
        "dbm-greedy",
        options,
        stages,
        stack,
        rows,
        num_epochs=num_epochs,
        last_option="greedy_epochs",
    )


def main(options: Options) -> None:
    init_key, score_key = jax.random.split(jax.random.key(options.seed))
    data = common.load_mnist(options, options.validate)
    greedy = pretrain_stack(init_key, data.train, options)
    trainer = ebm.pcd(ebm.default_optimizer(options.rate, options.decay), num_sweeps=5)
    model = ebm.dbm.from_stack(greedy.model)
    joint = mnist.fit_resumable(
        "dbm", options, trainer, model, data.train, num_epochs=options.epochs
    )
    score = ebm.log_likelihood(score_key, joint.model, data.test, **options.scoring_options)
    print(score)
    mnist.report_runs("dbm", options, [greedy, joint], common.summarize_likelihood(score))


if __name__ == "__main__":
    main(tyro.cli(Options))
