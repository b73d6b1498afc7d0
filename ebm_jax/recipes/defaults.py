"""The defaults that depend on the data or on other options."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

from ebm_jax.errors import InputError
from ebm_jax.fitting.context import choose_batch_size, choose_num_epochs
from ebm_jax.models.autoencoder.building import PRETRAINED_UNITS
from ebm_jax.models.rbm import choose_num_hidden
from ebm_jax.recipes.options import AUTOENCODERS, DEEP_MODELS, PERSISTENT_METHODS, TrainOptions
from ebm_jax.recipes.training_data import TrainingData
from ebm_jax.training import optimizers
from ebm_jax.training.phases import choose_num_chains, choose_num_sweeps
from ebm_jax.training.tempered import DEFAULT_NUM_REPLICAS
from ebm_jax.units import Categorical, Units

FINE_TUNING_RATIO = optimizers.DESCENT_LEARNING_RATE / optimizers.DEFAULT_LEARNING_RATE

_LEARNING_RATES = {"adam": optimizers.DEFAULT_LEARNING_RATE, "sgd": 0.1, "momentum": 0.01}
_STANDARDIZED_RATIO = 0.2  # a typical product of two standard deviations, which divides the update
_PRETRAIN_EPOCH_RATIO = 0.1
_MAX_WEIGHTS = 2**31


def uses_backprop(options: TrainOptions) -> bool:
    is_default = options.fine_tune == "auto" and options.model == "dbm" and options.has_labels
    return is_default or options.fine_tune == "backprop"


def uses_pretraining(options: TrainOptions) -> bool:
    """Return whether the run pretrains an autoencoder with RBMs: by default, if it is deep."""
    if options.model != "autoencoder" or options.pretrain_epochs is not None:
        return options.model == "autoencoder" and bool(options.pretrain_epochs)
    is_deep = options.hidden is None or len(options.hidden) > 1
    return is_deep and options.activation in (None, *PRETRAINED_UNITS)


def _choose_hidden_sizes(model: str, visible: Units) -> tuple[int, ...]:
    size = choose_num_hidden(visible)
    if model in AUTOENCODERS:
        num_columns = visible.width if visible.has_counts else visible.num_sites
        return size, size // 2, min(max(num_columns // 8, 1), 30)
    return (0,) if model == "bm" else (size, size) if model in DEEP_MODELS else (size,)


def _choose_method(options: TrainOptions, data: TrainingData) -> str:
    """Return the gradient estimator of the RBMs, or "auto" if the run trains none."""
    if options.model in AUTOENCODERS:
        return "cd-mean" if uses_pretraining(options) else "auto"
    if data.visible.has_counts:
        return "cd"
    return "ptt" if options.model in ("rbm", "bm") and data.is_clustered else "pcd"


def resolve_defaults[Options: TrainOptions](options: Options, data: TrainingData) -> Options:
    """Replace each None or "auto" by its value, so that `config.json` records what ran."""
    model = options.model
    sets_pretraining = any(map(options.is_set, ("pretrain_epochs", "method", "sweeps")))
    if model == "autoencoder" and not sets_pretraining and data.has_long_documents:
        options = replace(options, pretrain_epochs=0)
    hidden = options.hidden or _choose_hidden_sizes(model, data.visible)
    num_weights = sum(lower * upper for lower, upper in pairwise([data.visible.width, *hidden]))
    if model == "bm":
        num_weights += data.visible.width**2 + hidden[0] ** 2
    if num_weights > _MAX_WEIGHTS:
        raise InputError(f"the model would have {num_weights} weights; the limit is 2**31")
    batch_size = options.batch_size or choose_batch_size(data.num_train_rows)
    method = _choose_method(options, data) if options.method == "auto" else options.method
    learning_rate = _LEARNING_RATES[options.optimizer]
    learning_rate *= FINE_TUNING_RATIO if method == "auto" else 1
    learning_rate *= _STANDARDIZED_RATIO if options.standardized else 1
    defaults: dict[str, Any] = {
        "hidden": hidden,
        "batch_size": batch_size,
        "method": method,
        "learning_rate": learning_rate,
        "l2": optimizers.DEFAULT_WEIGHT_DECAY * (options.optimizer == "adam"),
        "rungs": DEFAULT_NUM_REPLICAS if method == "pt" else None,
        "draws": 1 if model == "vae" else None,
    }
    if method not in ("exact", "mple", "auto"):
        defaults["sweeps"] = choose_num_sweeps(num_weights) if method in ("pcd", "ptt") else 1
    if method in PERSISTENT_METHODS and model != "classifier":
        defaults["chains"] = choose_num_chains(min(batch_size, data.num_train_rows))
    if model in AUTOENCODERS:
        defaults["activation"] = "sigmoid" if uses_pretraining(options) else "gelu"
    else:
        fine_tune = "up-down" if model == "dbn" else "none"
        defaults["fine_tune"] = "backprop" if uses_backprop(options) else fine_tune
    epochs = options.epochs or choose_num_epochs(data.num_train_rows, batch_size)
    if model in DEEP_MODELS:
        defaults["pretrain_epochs"] = epochs
    elif model == "autoencoder":
        pretrain_epochs = max(round(_PRETRAIN_EPOCH_RATIO * epochs), 1)
        defaults["pretrain_epochs"] = pretrain_epochs if uses_pretraining(options) else 0
    defaults = {name: value for name, value in defaults.items() if not options.is_set(name)}
    if isinstance(data.visible, Categorical):
        defaults["visible"] = "categorical"  # selects the zero-sum gauge
    return replace(options, **defaults)
