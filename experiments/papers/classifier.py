"""The hybrid classification RBM of Larochelle and Bengio (2008), 1,500 hidden units: 1.28%."""

from dataclasses import dataclass

import jax
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.papers import mnist


@dataclass(frozen=True)
class Options(mnist.Options):
    epochs: int = 30
    rate: float = 3e-3
    decay: float = 1e-5
    generative: float = 0.01


def main(options: Options) -> None:
    data = common.load_mnist(options, options.validate)
    (num_hidden,) = options.scale_sizes(1500)
    model = ebm.classifier.init(
        jax.random.key(options.seed), data.train, num_hidden, labels=data.train_labels
    )
    trainer = ebm.classifier.hybrid(
        ebm.default_optimizer(options.rate, options.decay), generative=options.generative
    )
    run = mnist.fit_resumable(
        "classifier",
        options,
        trainer,
        model,
        data.train,
        labels=data.train_labels,
        num_epochs=options.epochs,
        binarize=None,
    )
    error_rate = ebm.error_rate(run.model, data.test, data.test_labels)
    mnist.report_runs("classifier", options, [run], {"error_rate": error_rate})


if __name__ == "__main__":
    main(tyro.cli(Options))
