"""784-500-500-2000-10, pretrained and then fine-tuned (Hinton and Salakhutdinov 2006): 1.2%."""

from dataclasses import dataclass

import jax
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.papers import mnist


@dataclass(frozen=True)
class Options(mnist.Options):
    greedy_epochs: int = 20
    epochs: int = 40
    rate: float = 1e-3
    dropout: float = 0.3


def main(options: Options) -> None:
    data = common.load_mnist(options, options.validate)
    model = ebm.dbn.init(
        jax.random.key(options.seed), data.train, options.scale_sizes(500, 500, 2000)
    )
    stages = mnist.make_hinton_stages(model)
    greedy = mnist.fit_resumable(
        "backprop-greedy",
        options,
        stages,
        model,
        data.train,
        num_epochs=options.greedy_epochs,
        last_option="greedy_epochs",
        binarize=None,
    )

    classifier = ebm.feedforward.unroll(greedy.model, labels=data.train_labels, strengthen=False)
    trainer = ebm.backprop(ebm.default_optimizer(options.rate, 0), dropout=options.dropout)
    fine_tuned = mnist.fit_resumable(
        "backprop",
        options,
        trainer,
        classifier,
        data.train,
        labels=data.train_labels,
        num_epochs=options.epochs,
        binarize=None,
    )
    error_rate = ebm.error_rate(fine_tuned.model, data.test, data.test_labels)
    mnist.report_runs("backprop", options, [greedy, fine_tuned], {"error_rate": error_rate})


if __name__ == "__main__":
    main(tyro.cli(Options))
