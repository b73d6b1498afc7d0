"""The 784-500-500-2000 DBN of Hinton, Osindero and Teh (2006). Published: 1.25% error."""

from dataclasses import dataclass

import jax
import numpy as np
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.papers import mnist


@dataclass(frozen=True)
class Options(mnist.Options):
    greedy_epochs: int = 30
    epochs: int = 510
    """Up-down epochs, in three equal phases with 3, 6 and 10 sweeps."""
    rate: float = 0.1
    decay: float = 2e-4
    mixed_precision: bool = True


def main(options: Options) -> None:
    init_key, sample_key = jax.random.split(jax.random.key(options.seed))
    data = common.load_mnist(options, options.validate)
    model = ebm.dbn.init(
        init_key, data.train, options.scale_sizes(500, 500, 2000), labels=data.train_labels
    )
    fit_options = {"labels": data.train_labels, "binarize": None}
    stages = mnist.make_hinton_stages(model)
    greedy = mnist.fit_resumable(
        "dbn-greedy",
        options,
        stages,
        model,
        data.train,
        num_epochs=options.greedy_epochs,
        last_option="greedy_epochs",
        **fit_options,
    )

    phase_steps = options.epochs * len(data.train) // 300
    trainer = ebm.up_down(
        mnist.make_momentum_optimizer(options.rate),
        num_sweeps=lambda step: 3 + 3 * (step >= phase_steps) + 4 * (step >= 2 * phase_steps),
        reconstruction="mean",
        mixed_precision=options.mixed_precision,
        penalties=[ebm.penalties.L2(options.decay)],
    )
    fine_tuned = mnist.fit_resumable(
        "dbn", options, trainer, greedy.model, data.train, num_epochs=options.epochs, **fit_options
    )
    error_rates = [
        ebm.error_rate(run.model, data.test, data.test_labels) for run in (greedy, fine_tuned)
    ]
    mnist.report_runs(
        "dbn",
        options,
        [greedy, fine_tuned],
        {"greedy_error_rate": error_rates[0], "error_rate": error_rates[1]},
    )

    keys = jax.random.split(sample_key, 10)
    sampling_options = {"num_sweeps": 20 if options.quick else 2000, "data": data.train}
    samples = [
        ebm.sample(key, fine_tuned.model, 10, label=digit, **sampling_options)
        for digit, key in enumerate(keys)
    ]
    ebm.images.save(
        options.output_directory / "dbn.png", {"one row per clamped label": np.vstack(samples)}
    )


if __name__ == "__main__":
    main(tyro.cli(Options))
