"""The MNIST autoencoder 784-1000-500-250-30 (Hinton and Salakhutdinov 2006): squared error 3.00."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import optax
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.papers import mnist


@dataclass(frozen=True)
class Options(mnist.Options):
    code_size: int = 30
    pretrain_epochs: int = 10
    epochs: int = 300
    rate: float = 3e-3
    decay: float = 0.02
    input_dropout: float = 0.03

    @property
    def layer_sizes(self) -> list[int]:
        return [*([100] if self.quick else [1000, 500, 250]), self.code_size]


def fine_tune(name: str, options: Options, model: Any, rows: np.ndarray) -> ebm.Run:
    """Train with AdamW, with five epochs of warm-up and a decay to zero."""
    schedule = optax.linear_schedule(0, options.rate, 5 * len(rows) // 200)
    adamw = optax.adamw(schedule, weight_decay=options.decay, mask=ebm.weight_mask)
    trainer = ebm.autoencoder.trainer(
        optax.chain(adamw, ebm.decay_to_zero()),
        input_dropout=options.input_dropout,
        mixed_precision=True,
    )
    return mnist.fit_resumable(
        name, options, trainer, model, rows, num_epochs=options.epochs, batch_size=200
    )


def pretrain_and_fine_tune(options: Options, rows: np.ndarray) -> list[ebm.Run]:
    """Return the layer-wise pretraining run and the fine-tuning run."""
    stack = ebm.autoencoder.init_stack(jax.random.key(options.seed), rows, options.layer_sizes)
    stages = ebm.autoencoder_stages(stack, pretrain_epochs=options.pretrain_epochs)[:-1]
    greedy = mnist.fit_resumable(
        "stack", options, stages, stack, rows, last_option="pretrain_epochs", binarize=None
    )
    return [greedy, fine_tune("autoencoder", options, ebm.autoencoder.unroll(greedy.model), rows)]


def main(options: Options) -> None:
    data = common.load_mnist(options, options.validate)
    key = jax.random.key(options.seed)
    runs = pretrain_and_fine_tune(options, data.train)
    random_model = ebm.autoencoder.init(key, data.train, options.layer_sizes, activation="sigmoid")
    num_epochs = 5 if options.quick else 100
    models = {
        "pretrained": runs[1].model,
        "random start": fine_tune("random-start", options, random_model, data.train).model,
        "logistic PCA": ebm.baselines.logistic_pca(
            key, data.train, options.code_size, num_epochs=num_epochs
        ),
        "PCA": ebm.baselines.pca(data.train, options.code_size),
        "pretrained only": ebm.autoencoder.unroll(runs[0].model),
    }
    errors = {
        split: {name: ebm.reconstruction_error(x, rows).mean() for name, x in models.items()}
        for split, rows in {"test": data.test, "train": data.train}.items()
    }
    mnist.report_runs("autoencoder", options, runs, {"squared_error": errors})

    images = data.test[:36]
    panels = {
        name: ebm.reconstruct(models[name], images).clip(0, 1)
        for name in ("pretrained", "logistic PCA", "PCA")
    }
    ebm.images.save(options.output_directory / "autoencoder.png", {"test images": images} | panels)


if __name__ == "__main__":
    main(tyro.cli(Options))
