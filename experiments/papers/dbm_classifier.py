"""A 784-500-1000 DBM fine-tuned on labels (Salakhutdinov and Hinton 2009). Published: 0.95%."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.papers import dbm, mnist


@dataclass(frozen=True)
class Options(mnist.Options):
    greedy_epochs: int = 20
    joint_epochs: int = 2
    """Small, because longer joint training raises the bound by deactivating most top units."""
    epochs: int = 120
    rate: float = 2e-3
    input_dropout: float = 0.5
    dropout: float = 0.05


def append_mean_field(model: ebm.Network, rows: Any) -> np.ndarray:
    return np.hstack([rows, ebm.transform(model, rows, layer=2)])


def unroll_dbm(model: ebm.Network, labels: Any) -> Any:
    """Return `feedforward.unroll(model)` for inputs precomputed by `append_mean_field`."""
    lower_weights, upper_weights = (x.matrix for x in model.couplings)
    _, middle, top = model.layers
    inputs = ebm.rbm.layer("bernoulli", len(lower_weights) + top.width)
    rbms = (
        ebm.rbm.create(inputs, middle, jnp.vstack([lower_weights, upper_weights.T])),
        ebm.rbm.create(middle, top, upper_weights),
    )
    return ebm.feedforward.unroll(ebm.dbn.from_rbms(rbms), labels=labels, strengthen=False)


def main(options: Options) -> None:
    data = common.load_mnist(options, options.validate)
    fit = partial(mnist.fit_resumable, options=options)
    greedy = dbm.pretrain_stack(
        jax.random.split(jax.random.key(options.seed))[0], data.train, options
    )
    joint = fit(
        "dbm-classifier-joint",
        trainer=ebm.pcd(ebm.default_optimizer(3e-4), num_sweeps=5),
        model=ebm.dbm.from_stack(greedy.model),
        data=data.train,
        num_epochs=options.joint_epochs,
        last_option="joint_epochs",
    )
    dropouts = {"dropout": options.dropout, "input_dropout": options.input_dropout}
    fine_tuned = fit(
        "dbm-classifier",
        trainer=ebm.backprop(ebm.default_optimizer(options.rate, 0), **dropouts),
        model=unroll_dbm(joint.model, data.train_labels),
        data=append_mean_field(joint.model, data.train),
        labels=data.train_labels,
        num_epochs=options.epochs,
        batch_size=200,
        binarize=None,
    )
    error_rate = ebm.error_rate(
        fine_tuned.model, append_mean_field(joint.model, data.test), data.test_labels
    )
    mnist.report_runs(
        "dbm_classifier", options, [greedy, joint, fine_tuned], {"error_rate": error_rate}
    )


if __name__ == "__main__":
    main(tyro.cli(Options))
