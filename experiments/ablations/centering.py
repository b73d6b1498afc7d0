"""Centered against uncentered RBMs, in the set-up of Melchior, Fischer and Wiskott 2016.

As in their tables, the metric is the best exact log-likelihood during training: the sum over the
training rows of a toy data set, or the mean over MNIST's test images, thresholded at 0.5. Visible
biases are initialized from the data's marginals, or at zero.
"""

import jax
import numpy as np
import optax
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.ablations.common import Options, make_named_trainer, summarize_metrics

# Published log-likelihoods (centered, uncentered), by data set, method and learning rate.
_PUBLISHED = {
    "bars and stripes": {
        ("CD-1", 0.05): (-60.82, -66.35),
        ("PCD-1", 0.05): (-57.01, -62.29),
        ("PT-10", 0.05): (-52.21, -56.46),
    },
    "shifting bar": {("CD-1", 0.2): (-20.42, -22.32), ("PT-10", 0.1): (-20.57, -21.21)},
    "flipped bar": {("CD-1", 0.2): (-20.73, -28.14), ("PT-10", 0.1): (-20.73, -28.35)},
    "MNIST": {("CD-1", 0.01): (-151.53, -169.15), ("PCD-1", 0.01): (-139.61, -143.70)},
}
# Each variant's name in the results file, and its label.
_VARIANTS = {
    "centred": "centered",
    "plain": "uncentered",
    "plain from zero": "uncentered, zero bias",
}
_NUM_MNIST_EVALUATIONS = 5  # an exact score costs as much as two epochs


def make_toy_data(name: str) -> np.ndarray:
    if name == "bars and stripes":
        return ebm.datasets.bars_and_stripes(3).train
    return np.abs(np.eye(9) - (name == "flipped bar"))


def compare_variants(name: str, options: Options) -> list[dict]:
    is_toy = name != "MNIST"
    train, test = (
        [make_toy_data(name)] * 2 if is_toy else (x > 0.5 for x in ebm.datasets.mnist()[:2])
    )

    def make_run(key: jax.Array, method: str, rate: float, kind: str) -> tuple:
        chain_options = {} if method == "CD-1" else {"num_chains": min(len(train), 100)}
        trainer = make_named_trainer(
            method, optax.sgd(rate), centered=kind == "centred", **chain_options
        )
        model = ebm.rbm.init(key, train, 4 if is_toy else 16)
        if kind == "plain from zero":
            model = model.replace(layers=jax.tree.map(jax.numpy.zeros_like, model.layers))
        return trainer, model, {"callbacks": [record_score]}

    def record_score(run: ebm.Run) -> None:
        if is_toy or len(run.history) % (100 // _NUM_MNIST_EVALUATIONS) == 0:
            score = ebm.log_likelihood(jax.random.key(0), run.model, test).log_likelihood
            run.history[-1]["score"] = score * (len(test) if is_toy else 1)

    published = dict(list(_PUBLISHED[name].items())[: 1 if options.quick else None])
    settings = [
        {"method": method, "rate": rate, "kind": kind}
        for method, rate in published
        for kind in _VARIANTS
    ]
    num_epochs = 10_000 if options.quick else 50_000 if is_toy else 100
    results = ebm.sweep(
        make_run,
        train,
        settings,
        options.seed_range,
        num_epochs=num_epochs,
        score=lambda *_, **__: {},
    )
    for run in results.outcomes:
        run.metrics["best"] = max(record.get("score", -np.inf) for record in run.history)
    return [
        row | {"published": published[row["method"], row["rate"]][row["kind"] != "centred"]}
        for row in summarize_metrics(results, "best")
    ]


def main(options: Options) -> None:
    tables = {
        name: compare_variants(name, options)
        for name in list(_PUBLISHED)[: 1 if options.quick else None]
    }
    with common.open_figure("centering", options, len(tables), width=3) as panels:
        for axes, (name, rows) in zip(panels, tables.items(), strict=True):
            for index, label in enumerate(_VARIANTS.values()):
                variant_rows = rows[index :: len(_VARIANTS)]
                shift = 0.2 * (index - 1)
                positions = np.arange(len(variant_rows)) + shift
                mean, error, published = (
                    [row[x] for row in variant_rows] for x in ("best", "best_ci", "published")
                )
                axes.errorbar(positions, mean, error, fmt="o", capsize=3, label=label)
                axes.plot(positions, published, "kx", label="published" if shift > 0 else None)
            axes.set_xticks(range(len(variant_rows)), [row["method"] for row in variant_rows])
            axes.set(title=name, xlim=(-0.5, len(variant_rows) - 0.5))
        panels[0].set_ylabel("best log-likelihood")
        panels[0].legend()
    common.write_results("centering", options, {"tables": tables})


if __name__ == "__main__":
    main(tyro.cli(Options))
