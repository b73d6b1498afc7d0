"""Validation of the training options. Messages spell an option as `name=`."""

from collections.abc import Sequence
from typing import Literal, get_args, get_origin, get_type_hints

from ebm_jax.errors import (
    InputError,
    require_choice,
    require_count,
    require_fraction,
    require_positive,
)
from ebm_jax.models.autoencoder.building import PRETRAINED_UNITS
from ebm_jax.recipes.defaults import uses_backprop, uses_pretraining
from ebm_jax.recipes.options import (
    AUTOENCODERS,
    DEEP_MODELS,
    LABELLED_MODELS,
    PERSISTENT_METHODS,
    READER_OPTIONS,
    TrainOptions,
)

OPTION_TYPES = get_type_hints(TrainOptions)

_FINE_TUNING_METHODS = {"dbn": ("up-down", "backprop"), "dbm": ("backprop",)}
_BOLTZMANN_MODELS = ("rbm", "bm", *LABELLED_MODELS)
_MODELS_BY_OPTION = {
    "pretrain_epochs": (*DEEP_MODELS, "autoencoder"),
    "labels": LABELLED_MODELS,
    "hidden_type": _BOLTZMANN_MODELS,
    "draws": ("vae",),
    "objective": ("classifier",),
    **dict.fromkeys(("by", "columns"), ("ratings",)),
    **dict.fromkeys(("activation", "tied"), AUTOENCODERS),
    **dict.fromkeys(("input_dropout", "input_noise"), ("autoencoder",)),
    **dict.fromkeys(("rule", "degree", "beta"), ("hopfield",)),
}
_RBM_OPTIONS = (
    *("method", "sweeps", "chains", "rungs"),
    *("centered", "standardized", "sparsity_target"),
)


def reject_other_options(options: TrainOptions, accepted: Sequence[str], subject: str) -> None:
    """Raise InputError if any option is set other than `accepted` and the reader's."""
    for name in vars(options):
        if name not in (*READER_OPTIONS, *accepted) and options.is_set(name):
            raise InputError(f"{subject} does not accept {name}=")


def _check_ranges(options: TrainOptions) -> None:
    for name, hint in OPTION_TYPES.items():
        for member in (hint, *get_args(hint)):
            if get_origin(member) is Literal and name != "devices" and options.is_set(name):
                require_choice(f"{name}=", getattr(options, name), get_args(member))
    can_skip_pretraining = options.model == "autoencoder" or (
        options.model == "dbn" and uses_backprop(options)
    )
    counts = ("sweeps", "chains", "rungs", "batch_size", "epochs", "categories", "draws")
    minimums = {"pretrain_epochs": int(not can_skip_pretraining), "patience": 0}
    for name in filter(options.is_set, (*counts, *minimums)):
        require_count(f"{name}=", getattr(options, name), minimums.get(name, 1))
    for size in options.hidden or ():
        require_count("hidden=", size, minimum=int(options.model != "bm"))
    strengths = ("l1", "l2", "l2l1", "sparsity_cost", "generative_weight", "input_noise")
    for name in filter(options.is_set, (*strengths, "learning_rate")):
        require_positive(f"{name}=", getattr(options, name), allow_zero=name in strengths)
    for name in ("dropout", "input_dropout", "momentum", "identity"):
        require_fraction(f"{name}=", getattr(options, name), allow_one=name == "identity")


def check_options(options: TrainOptions) -> None:
    """Raise InputError for an option that is out of range or conflicts with another."""
    _check_ranges(options)
    is_set = options.is_set
    model = options.model
    method = options.method
    has_labels = options.has_labels
    depth = None if options.hidden is None else len(options.hidden)
    for name, models in _MODELS_BY_OPTION.items():
        if model not in models and is_set(name):
            raise InputError(f"{name}= requires model={' or '.join(map(repr, models))}")
    if model in AUTOENCODERS and not uses_pretraining(options):
        for name in filter(is_set, _RBM_OPTIONS):
            raise InputError(f"{name}= applies to RBM pretraining, which this run does not use")
    conflicts = {
        "sparsity_target= must be in (0, 1) and requires Bernoulli hidden units": (
            options.sparsity_target is not None
            and not (
                0 < options.sparsity_target < 1
                and options.hidden_type == "bernoulli"
                and model in _BOLTZMANN_MODELS
            )
        ),
        f"chains= requires method='pcd' or 'pt' or 'ptt', got {method!r}": (
            options.chains and method not in ("auto", *PERSISTENT_METHODS)
        ),
        f"{method=} does not accept sweeps=": method in ("exact", "mple") and options.sweeps,
        "rungs= requires method='pt'": options.rungs and method != "pt",
        "method='mple' requires model='bm' hidden=0": (
            method == "mple" and (model != "bm" or any(options.hidden or ()))
        ),
        f"{model=} does not support {method=}; use method='pcd'": (
            model == "bm" and method in ("cd", "cd-mean")
        ),
        "dropout= requires fine_tune='backprop'; for an autoencoder, use input_dropout=": (
            is_set("dropout") and not uses_backprop(options)
        ),
        "generative_weight= requires model='classifier' objective='hybrid'": (
            is_set("generative_weight") and (model, options.objective) != ("classifier", "hybrid")
        ),
        "labels= and label_column= are mutually exclusive": (
            is_set("labels") and options.label_column
        ),
        "weights= and weight_column= are mutually exclusive": (
            is_set("weights") and options.weight_column
        ),
        "standardized=True requires centered=True": options.standardized and not options.centered,
        "sparsity_cost= requires sparsity_target=": (
            is_set("sparsity_cost") and not is_set("sparsity_target")
        ),
        "momentum= requires optimizer='momentum'": (
            is_set("momentum") and options.optimizer != "momentum"
        ),
        "categories= requires visible='categorical'": (
            options.categories and options.visible != "categorical"
        ),
        f"{model=} does not support multinomial units": (
            options.visible == "multinomial" and model in ("bm", "dbm")
        ),
        f"{model=} requires one size in hidden=, got {depth}": (
            model in ("rbm", "bm", "classifier") and depth not in (None, 1)
        ),
        # A single RBM is a valid initialization for backpropagation.
        f"{model=} requires at least two sizes in hidden=, got {depth}": model in DEEP_MODELS
        and (depth == 0 or (depth == 1 and (model == "dbm" or not uses_backprop(options)))),
        "hidden= must include at least the code size": model in AUTOENCODERS and depth == 0,
        f"RBM pretraining requires activation='sigmoid' or 'tanh', got {options.activation!r}": (
            uses_pretraining(options) and options.activation not in (None, *PRETRAINED_UNITS)
        ),
        f"{model=} does not support fine_tune={options.fine_tune!r}": (
            options.fine_tune not in ("auto", *_FINE_TUNING_METHODS.get(model, ()))
            and (options.fine_tune != "none" or model in AUTOENCODERS)
        ),
        f"{model=} requires labels= or label_column=": model == "classifier" and not has_labels,
        f"{model=} requires method='pcd' or 'cd', and does not accept chains=": (
            model == "classifier" and (method not in ("auto", "pcd", "cd") or options.chains)
        ),
        "fine_tune='backprop' requires labels=": options.fine_tune == "backprop" and not has_labels,
        f"{model=} uses labels= only for fine-tuning, but fine_tune='none'": (
            model == "dbm" and has_labels and options.fine_tune == "none"
        ),
        f"mean-field inference in {model=} requires hidden_type='bernoulli' or 'spin'": (
            model in ("dbm", "bm") and options.hidden_type not in ("bernoulli", "spin")
        ),
        "validation_labels= and test_labels= require labels=": (
            not has_labels and (is_set("validation_labels") or is_set("test_labels"))
        ),
    }
    for message, is_conflict in conflicts.items():
        if is_conflict:
            raise InputError(message)
