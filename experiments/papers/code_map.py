"""MNIST in two dimensions: the autoencoder 784-1000-500-250-2 compared with PCA."""

from dataclasses import dataclass

import tyro

import ebm_jax as ebm
from experiments import common
from experiments.papers import autoencoder, mnist


@dataclass(frozen=True)
class Options(autoencoder.Options):
    code_size: int = 2
    epochs: int = 30
    rate: float = 2e-3


def main(options: Options) -> None:
    data = common.load_mnist(options, options.validate)
    runs = autoencoder.pretrain_and_fine_tune(options, data.train)
    models = {"autoencoder": runs[-1].model, "PCA": ebm.baselines.pca(data.train, 2)}
    results = {}
    with common.open_figure("code_map", options, 2) as panels:
        for axes, (name, model) in zip(panels, models.items(), strict=True):
            train_codes = ebm.transform(model, data.train)
            test_codes = ebm.transform(model, data.test)
            (accuracy,) = ebm.representations.precision(
                train_codes, data.train_labels, test_codes, data.test_labels, 1, "euclidean"
            )
            error = ebm.reconstruction_error(model, data.test).mean()
            results[name] = {"neighbor_accuracy": accuracy, "squared_error": error}
            ebm.plots.code_map(test_codes, data.test_labels, axes)
            axes.set(title=f"{name}: {accuracy:.1%}", xticks=[], yticks=[])
        panels[0].get_legend().remove()
    mnist.report_runs("code_map", options, runs, results)


if __name__ == "__main__":
    main(tyro.cli(Options))
