"""The VAE on binarized MNIST (Burda, Grosse and Salakhutdinov 2016): −86.76 and −84.78.

One model is trained on the ELBO. Copies of it are then trained for an equal number of updates,
with 1, 5 and 50 importance samples per image.
"""

from dataclasses import dataclass

import jax
import numpy as np
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.papers import mnist


@dataclass(frozen=True)
class Options(mnist.Options):
    activation: str = "silu"
    rate: float = 3e-3
    epochs: int = 400
    more_epochs: int = 40
    draws: tuple[int, ...] = (1, 5, 50)


def main(options: Options) -> None:
    data = common.load_mnist(options, options.validate)
    key = jax.random.key(options.seed)
    model = ebm.vae.init(
        key, data.train, options.scale_sizes(200, 200, 50), activation=options.activation
    )

    def fit_vae(
        name: str, model: ebm.vae.Vae, learning_rate: float, num_draws: int, **fit_options: object
    ) -> ebm.Run:
        optimizer = ebm.default_optimizer(learning_rate, 0)
        trainer = ebm.vae.trainer(optimizer, num_draws=num_draws, mixed_precision=True)
        return mnist.fit_resumable(name, options, trainer, model, data.train, **fit_options)

    runs = [fit_vae("vae", model, options.rate, 1, num_epochs=options.epochs, last_option="epochs")]
    scores = {}
    for training_draws in options.draws[:2] if options.quick else options.draws:
        name = f"vae-{training_draws}"
        num_epochs = options.more_epochs
        runs.append(
            fit_vae(name, runs[0].model, options.rate / 2, training_draws, num_epochs=num_epochs)
        )
        num_draws = 50 if options.quick else 5000
        score = ebm.log_likelihood(key, runs[-1].model, data.test, num_draws=num_draws)
        print(training_draws, score)
        scores[str(training_draws)] = {
            "log_likelihood": score.log_likelihood,
            "standard_error": score.standard_error,
            "elbo": score.elbo,
            "active_units": int((ebm.transform(runs[-1].model, data.test).var(0) > 0.01).sum()),
        }
    mnist.report_runs("vae", options, runs, {"by_draws": scores})

    model = runs[-1].model
    interpolations = ebm.vae.interpolate(model, data.test[:8], data.test[8:16], 8)
    panels = {
        "Samples": ebm.sample(key, model, 64),
        "Decoded prior samples": ebm.vae.decode(
            model, jax.random.normal(key, (64, model.code_size))
        ),
        "Interpolations of test images": np.concatenate(np.swapaxes(interpolations, 0, 1)),
    }
    ebm.images.save(options.output_directory / "vae.png", panels)


if __name__ == "__main__":
    main(tyro.cli(Options))
