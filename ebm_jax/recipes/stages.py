"""From resolved options to the initial model and the stages that train it.

Learning rates and penalty strengths can be traced, so nothing here branches on their values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

import ebm_jax as ebm
from ebm_jax.data import Cases, as_weights
from ebm_jax.errors import is_static_zero
from ebm_jax.fitting.stages import Stage
from ebm_jax.fitting.tracing import trace_settings
from ebm_jax.recipes.defaults import FINE_TUNING_RATIO
from ebm_jax.recipes.options import AUTOENCODERS, DEEP_MODELS, PERSISTENT_METHODS, TrainOptions
from ebm_jax.recipes.training_data import TrainingData
from ebm_jax.training.state import Trainer
from ebm_jax.training.trainer import TrainerOptions
from ebm_jax.units import Gaussian


def _make_optimizer(options: TrainOptions) -> optax.GradientTransformation:
    if options.optimizer == "adam":
        optimizer = optax.adam(options.learning_rate)
    else:
        momentum = options.momentum if options.optimizer == "momentum" else None
        optimizer = optax.sgd(options.learning_rate, momentum)
    if options.schedule == "constant":
        return optimizer
    return optax.chain(optimizer, ebm.decay_to_zero())


def _make_weight_penalties(options: TrainOptions) -> list[Any]:
    penalties = ebm.penalties
    strengths: Any = {
        penalties.L1: options.l1,
        penalties.L2: options.l2,
        penalties.L2L1: options.l2l1,
    }
    return [penalty(value) for penalty, value in strengths.items() if not is_static_zero(value)]


def _make_trainer_options(options: TrainOptions) -> TrainerOptions:
    penalties = _make_weight_penalties(options)
    if options.sparsity_target is not None:
        penalties.append(ebm.penalties.Sparsity(options.sparsity_cost, options.sparsity_target))
    return TrainerOptions(
        centered=options.centered,
        standardized=options.standardized,
        mixed_precision=options.mixed_precision,
        zero_sum=options.visible == "categorical",
        penalties=penalties,
    )


def _make_network_trainer(options: TrainOptions) -> Trainer:
    arguments: dict[str, Any] = {**_make_trainer_options(options)}
    if options.method in PERSISTENT_METHODS:
        arguments |= {"num_sweeps": options.sweeps, "num_chains": options.chains}
    elif options.method not in ("exact", "mple"):
        reconstruction = "mean" if options.method == "cd-mean" else "sample"
        arguments |= {"num_sweeps": options.sweeps, "reconstruction": reconstruction}
    if options.method == "pt":
        arguments["num_rungs"] = options.rungs
    return getattr(ebm, options.method.removesuffix("-mean"))(_make_optimizer(options), **arguments)


def _make_classifier_trainer(options: TrainOptions) -> Trainer:
    weights = {"hybrid": options.generative_weight, "generative": 1.0, "discriminative": 0.0}
    return ebm.classifier.hybrid(
        _make_optimizer(options),
        discriminative=float(options.objective != "generative"),
        generative=weights[options.objective],
        num_sweeps=options.sweeps or 1,
        persistent=options.method == "pcd",
        **_make_trainer_options(options),
    )


def _make_deep_stages(
    options: TrainOptions, fine_tuning: TrainOptions, outputs: dict[str, Any]
) -> list[Stage]:
    is_dbm = options.model == "dbm"
    trainers = [_make_network_trainer(options)] * len(options.hidden or ())
    if is_dbm and options.method in PERSISTENT_METHODS:
        # The two copies of the visible layer are equal in the data, but not in persistent chains.
        trainers[0] = _make_network_trainer(replace(options, method="cd", sweeps=1))
    inputs = "mean" if options.method == "cd-mean" else "sample"
    stages = ebm.greedy_stages(len(trainers), trainers, inputs=inputs, for_dbm=is_dbm)
    if is_dbm:
        method = options.method if options.method in PERSISTENT_METHODS else "pcd"
        trainer = _make_network_trainer(replace(fine_tuning, method=method))
        stages.append(Stage("joint", trainer, convert=ebm.dbm.from_stack))
    optimizer = _make_optimizer(fine_tuning)
    penalties = _make_weight_penalties(options)
    if options.fine_tune == "up-down":
        trainer = ebm.up_down(
            optimizer,
            num_sweeps=max(options.sweeps or 0, 3),
            mixed_precision=options.mixed_precision,
            penalties=penalties,
        )
        stages.append(Stage("up-down", trainer))
    if options.fine_tune == "backprop":
        trainer = ebm.backprop(optimizer, dropout=options.dropout, penalties=penalties)
        unroll = partial(ebm.feedforward.unroll, **outputs)
        stages.append(Stage("backprop", trainer, convert=unroll))
    pretraining = stages[:-1] if options.pretrain_epochs else []
    return [*(x._replace(num_epochs=options.pretrain_epochs) for x in pretraining), stages[-1]]


def _make_autoencoder_stages(options: TrainOptions, fine_tuning: TrainOptions) -> list[Stage]:
    optimizer = _make_optimizer(fine_tuning if options.pretrain_epochs else options)
    shared: dict[str, Any] = {
        "penalties": _make_weight_penalties(options),
        "mixed_precision": options.mixed_precision,
    }
    if options.model == "vae":
        trainer = ebm.vae.trainer(optimizer, num_draws=options.draws or 1, **shared)
    else:
        shared |= {"input_dropout": options.input_dropout, "input_noise": options.input_noise}
        trainer = ebm.autoencoder.trainer(optimizer, **shared)
    if not options.pretrain_epochs:
        return [Stage("train", trainer)]
    return ebm.autoencoder_stages(
        len(options.hidden or ()),
        trainer,
        pretrainers=_make_network_trainer(options),
        pretrain_epochs=options.pretrain_epochs,
        tied=options.tied,
    )


def _get_fine_tuning_rate(options: TrainOptions) -> float:
    assert options.learning_rate is not None
    return FINE_TUNING_RATIO * options.learning_rate


def make_stages(
    options: TrainOptions, outputs: dict[str, Any], fine_tuning_rate: Any = None
) -> list[Stage]:
    """Return the stages. `outputs` holds the `labels` or `targets` of a backprop stage."""
    if fine_tuning_rate is None:
        fine_tuning_rate = _get_fine_tuning_rate(options)
    fine_tuning = replace(options, learning_rate=fine_tuning_rate)
    if options.model in AUTOENCODERS:
        return _make_autoencoder_stages(options, fine_tuning)
    if options.model in DEEP_MODELS:
        return _make_deep_stages(options, fine_tuning, outputs)
    if options.model == "classifier":
        return [Stage("train", _make_classifier_trainer(options))]
    return [Stage("train", _make_network_trainer(options))]


@dataclass(frozen=True)
class _StageBuilder:
    """Runs with equal `options` share their compiled programs."""

    options: TrainOptions

    def __call__(self, traced: tuple[dict[str, Any], Array | None]) -> list[Stage]:
        return make_stages(replace(self.options, **traced[0]), {}, traced[1])


def share_programs(
    options: TrainOptions, stages: Sequence[Stage], traced_names: Sequence[str]
) -> list[Stage]:
    """Make `stages` reuse the programs of runs that differ only in length and in `traced_names`."""
    values = {name: np.float32(getattr(options, name)) for name in traced_names}
    # The product is computed on the host, so that it is rounded as the untraced one is.
    rate = np.float32(_get_fine_tuning_rate(options)) if "learning_rate" in values else None
    static: dict[str, Any] = options.get_settings() | dict.fromkeys((*values, "batch_size"))
    static["pretrain_epochs"] = int(bool(options.pretrain_epochs))
    return trace_settings(_StageBuilder(TrainOptions(**static)), (values, rate), stages)


def _init_model(key: Array, options: TrainOptions, data: TrainingData, train: Cases) -> Any:
    arguments: dict[str, Any] = {"visible": data.visible, "weights": train.weights}
    sizes = options.hidden or ()
    if options.model in AUTOENCODERS:
        arguments["activation"] = options.activation
        if type(data.visible) is Gaussian:
            arguments["visible"] = "gaussian"  # the name selects the squared-error loss
        if options.pretrain_epochs:
            return ebm.autoencoder.init_stack(key, train.rows, sizes, **arguments)
        init: Any = ebm.vae.init if options.model == "vae" else ebm.autoencoder.init
        return init(key, train.rows, sizes, tied=options.tied, **arguments)
    if options.model == "bm":
        return ebm.boltzmann.init(key, train.rows, *sizes, hidden=options.hidden_type, **arguments)
    hidden = [ebm.rbm.layer(options.hidden_type, size) for size in sizes]
    if options.model == "rbm":
        return ebm.rbm.init(key, train.rows, hidden=hidden[0], **arguments)
    # The classes come from all labels, since the training split can lack a rare one.
    labels = None if options.fine_tune == "backprop" else data.cases.labels
    return ebm.dbn.init(key, train.rows, hidden, labels=labels, **arguments)


def make_fit_arguments(
    key: Array, options: TrainOptions, data: TrainingData
) -> tuple[list[Stage], Any, dict[str, Any]]:
    """Return the stages, the initial model and the keyword arguments of `fit`."""
    split_key, init_key = jax.random.split(key)
    train, validation = data.split(split_key)
    arguments = {
        "data": train.rows,
        "labels": train.labels,
        "weights": train.weights,
        "num_epochs": options.epochs,
        "batch_size": options.batch_size,
        "binarize": None if options.binarize == "none" else options.binarize,
        "validation": 0,
    }
    if validation is not None:
        arguments |= {
            "validation": validation.rows,
            "validation_weights": as_weights(validation.weights, validation.rows.shape[0]),
            "validation_labels": validation.labels,
            "patience": options.patience or None,
        }
    model = _init_model(init_key, options, data, train)
    return make_stages(options, data.outputs), model, arguments
