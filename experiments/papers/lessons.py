"""Four small experiments on learned representations, each with a plot."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.papers import mnist


def measure_saturation(key: jax.Array, options: mnist.Options) -> dict:
    """Train from saturated output units, where the gradient of the squared error vanishes."""
    rows = ebm.datasets.digits().train
    model = ebm.autoencoder.init(key, rows, [32, 10])
    model = model.replace(visible=ebm.units.Bernoulli(jnp.full(64, 7.0)))

    def compute_squared_error(key: jax.Array, model: ebm.autoencoder.Autoencoder, batch: ebm.Batch):
        return jnp.square(ebm.autoencoder.reconstruct(model, batch.values) - batch.values).sum(-1)

    monitor = ebm.Monitor("score", lambda model, rows, _: -ebm.reconstruction_error(model, rows))
    trainer_factories = {
        "cross-entropy": ebm.autoencoder.trainer,
        "squared error": partial(ebm.descent, compute_squared_error),
    }
    results = {}
    with common.open_figure("lesson_saturation", options) as (axes,):
        for name, make_trainer in trainer_factories.items():
            fit_options = {
                "num_epochs": 20 if options.quick else 100,
                "validation": rows,
                "monitor": monitor,
            }
            history = ebm.fit(
                key, make_trainer(optax.sgd(0.01)), model, rows, **fit_options
            ).history
            errors = [-record["validation_score"] for record in history]
            axes.semilogy(
                [record["step"] for record in history], errors, label=f"trained on {name}"
            )
            results[name] = errors[min(len(errors), 20) - 1]
        axes.set(xlabel="SGD updates", ylabel="squared error")
        axes.legend()
    return results


def measure_separability(key: jax.Array, options: mnist.Options) -> dict:
    """Fit linear probes to each layer of a DBN, before and after supervised fine-tuning."""
    data = common.load_mnist(options, options.validate)
    num_rows = 500 if options.quick else 10_000
    rows = data.train[:num_rows]
    labels = data.train_labels[:num_rows]
    stack = ebm.dbn.init(key, rows, [50] if options.quick else [300] * 3)
    stages = ebm.greedy_stages(stack, ebm.cd(reconstruction="mean"), inputs="mean")
    models = {"pretrained": ebm.fit(key, stages, stack, rows, num_epochs=30, binarize=None).model}
    classifier = ebm.feedforward.unroll(models["pretrained"], labels=labels)
    fit_options = {"labels": labels, "num_epochs": 30, "binarize": None}
    models["fine-tuned"] = ebm.fit(
        key, ebm.backprop(dropout=0.2), classifier, rows, **fit_options
    ).model

    results = {}
    with common.open_figure("lesson_probes", options) as (axes,):
        for name, model in models.items():
            scores = ebm.representations.linear_probes(
                model, rows, labels, data.test, data.test_labels
            )
            axes.plot(scores, "o-", label=name)
            results[name] = scores.tolist()
        axes.set(xlabel="layer (0 is the input)", ylabel="test accuracy", xticks=range(len(scores)))
        axes.legend()
    return results


def _compute_spiral(angles: np.ndarray) -> np.ndarray:
    return angles[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1) / 10


def measure_spiral(key: jax.Array, options: mnist.Options) -> dict:
    """Show that a 1-D code interpolates along a spiral, but does not extrapolate."""
    angles = np.sort(np.random.default_rng(options.seed).uniform(1, 8, 1000))
    rows = _compute_spiral(angles)
    model = ebm.autoencoder.init(key, rows, [32, 32, 1])
    trainer = ebm.autoencoder.trainer(ebm.default_optimizer(3e-3, 0), input_noise=0.02)
    # A curriculum by radius. Without it, training converges to a code that jumps between turns.
    for radius in np.linspace(0.2, 0.8, 10):
        is_included = np.linalg.norm(rows, axis=1) <= radius
        model = ebm.fit(key, trainer, model, rows, weights=is_included, num_epochs=100).model

    codes = ebm.transform(model, rows).ravel()
    interpolated = np.linspace(codes.min(), codes.max(), 300)
    extrapolated = np.concatenate(
        [interpolated[:150] - np.ptp(codes) / 2, interpolated[150:] + np.ptp(codes) / 2]
    )
    curve = _compute_spiral(np.linspace(0, 14, 3000))
    results = {"rank_correlation": abs(np.corrcoef(codes.argsort().argsort(), range(1000))[0, 1])}
    with common.open_figure("lesson_spiral", options) as (axes,):
        axes.plot(*curve.T, color="0.8", label="true spiral")
        for name, values in {"within": interpolated, "beyond": extrapolated}.items():
            points = np.asarray(ebm.autoencoder.decode(model, values[:, None]))
            distances = np.linalg.norm(points[:, None] - curve, axis=-1).min(1)
            results[f"distance_{name}"] = float(distances.mean())
            axes.plot(*points.T, ".", markersize=3, label=f"codes {name} the training range")
        axes.set(aspect="equal", xticks=[], yticks=[])
        axes.legend(fontsize="small", loc="lower left")
    return results


def measure_separation(key: jax.Array, options: mnist.Options) -> dict:
    """Separate mixtures of a three and a four, with a VAE for each digit."""
    data = common.load_mnist(options, options.validate)
    num_rows = 30 if options.quick else 500
    models = []
    sources = []
    weights = np.random.default_rng(options.seed).uniform(0.3, 0.7, (num_rows, 1))
    for digit, weight in zip((3, 4), (weights, 1 - weights), strict=True):
        rows = data.train[data.train_labels == digit][: 150 if options.quick else None]
        model = ebm.vae.init(key, rows, [100 if options.quick else 300, 16])
        trainer = ebm.vae.trainer(ebm.default_optimizer())
        models.append(ebm.fit(key, trainer, model, rows, num_epochs=60).model)
        sources.append(weight * data.test[data.test_labels == digit][:num_rows])
    mixtures = sum(sources)
    estimated_sources = ebm.separate(models, mixtures).sources
    panels = {
        "mixtures": mixtures[:16],
        "estimated threes": estimated_sources[:16, 0],
        "estimated fours": estimated_sources[:16, 1],
    }
    ebm.images.save(options.output_directory / "lesson_separation.png", panels)
    estimates = {"decoders": estimated_sources, "halves": mixtures[:, None] / 2}
    return {
        k: float(np.square(x - np.stack(sources, 1)).sum(-1).mean()) for k, x in estimates.items()
    }


def main(options: mnist.Options) -> None:
    key = jax.random.key(options.seed)
    results = {
        "saturation": measure_saturation(key, options),
        "separability": measure_separability(key, options),
        "spiral": measure_spiral(key, options),
        "separation": measure_separation(key, options),
    }
    print(results)
    common.write_results("lessons", options, results)


if __name__ == "__main__":
    main(tyro.cli(mnist.Options))
