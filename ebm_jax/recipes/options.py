"""The training options and their fixed defaults. `ebm-jax --help` shows the field docstrings.

This module must not import JAX. A default of None or "auto" depends on the data: see `defaults`.
"""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import arg

from ebm_jax.errors import InputError
from ebm_jax.io.formats.options import Alphabet, Kind

Count = Annotated[int | None, arg(metavar="INT")]
Number = Annotated[float | None, arg(metavar="FLOAT")]
Name = Annotated[str | None, arg(metavar="NAME")]
File = Annotated[str | None, arg(metavar="FILE")]
Label = Annotated[str | None, arg(metavar="LABEL")]
Devices = Annotated[int | Literal["all"] | None, arg(metavar="N|all")]
RatingColumns = Annotated[tuple[str, str, str] | None, arg(metavar="USER ITEM RATING")]
Activation = Literal["sigmoid", "tanh", "relu", "gelu", "silu", "linear"]
Rule = Literal["pseudo-inverse", "hebbian", "storkey", "unlearning", "dense", "modern"]

PERSISTENT_METHODS = ("pcd", "pt", "ptt")
AUTOENCODERS = ("autoencoder", "vae")
DEEP_MODELS = ("dbn", "dbm")
LABELLED_MODELS = ("classifier", *DEEP_MODELS)
DATA_OPTIONS = ("labels", "weights", "validation", "validation_labels", "test", "test_labels")
EXECUTION_OPTIONS = ("checkpoint_every", "resume", "devices")


@dataclass(frozen=True, kw_only=True)
class ReaderOptions:
    """How the data is read. A column is specified by its name or its 1-based index."""

    label_column: Name = None
    """The column of labels, or another array in the same file."""
    weight_column: Name = None
    """The column of sample weights, or another array in the same file."""
    group_column: Name = None
    """Rows with equal values in this column stay on one side of the validation split."""
    ignore: Annotated[tuple[str, ...], arg(metavar="NAME [...]")] = ()
    """Columns to exclude."""
    missing_values: Annotated[tuple[str, ...], arg(metavar="CODE [...]")] = ()
    """Codes for a missing value, such as -99, or NAME=CODE for one column."""
    array: Name = None
    """The array to read from an .npz, HDF5 or MATLAB file."""
    transpose: bool = False
    """The array has one column per example."""
    header_line: Count = None
    """For text files: the line number of the header, or 0 for none. Detected by default."""
    decimal: Annotated[Literal[".", ","] | None, arg(metavar="MARK")] = None
    """For text files: the decimal separator, if it is ambiguous."""
    alphabet: Annotated[Alphabet | None, arg(metavar="protein|rna|dna")] = None
    """For alignments. Detected from the letters by default."""

    def is_set(self, name: str) -> bool:
        """Return whether an option differs from its default."""
        default = getattr(type(self), name)
        value = getattr(self, name)
        return value is not None if default is None else value != default


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(ReaderOptions):
    """The unit types of the columns."""

    visible: Literal["auto", Kind] = "auto"
    """The type of every visible unit. auto infers it per column. categorical takes strings or codes
    0, 1, 2, ...; multinomial takes counts, such as word counts."""
    types: Annotated[tuple[str, ...], arg(metavar="NAME=TYPE [...]")] = ()
    """The types of individual columns, such as age=gaussian."""
    categories: Count = None
    """The number of categorical codes. Default: the largest code plus one."""


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ColumnOptions):
    """The options of `train_model` and `ebm-jax train`."""

    model: Literal[
        "rbm", "dbn", "dbm", "classifier", "bm", "hopfield", "autoencoder", "vae", "ratings"
    ] = "rbm"
    """bm is the fully connected Boltzmann machine. ratings takes a table of user, item, rating."""
    hidden: Annotated[tuple[int, ...] | None, arg(metavar="INT [INT ...]")] = None
    """The hidden layer sizes. Default: the column count, clipped to [16, 500]; two such layers for
    a dbn or dbm, and none for a bm. The last layer of an autoencoder or vae is its code."""
    labels: File = None
    """One label per row: a .npy, IDX, .txt or .csv file, or a dataset name."""
    unlabelled: Label = None
    """The label value that marks an unlabelled row."""
    hidden_type: Literal["bernoulli", "spin", "gaussian", "relu", "double-relu"] = "bernoulli"
    identity: float = 0.8
    """For alignments: sequences with at least this identity share one sample weight and stay on one
    side of the validation split. 0 disables both."""
    by: Literal["item", "user"] | None = None
    """For ratings: whether a row holds the ratings of an item (the default) or of a user."""
    columns: RatingColumns = None
    """For ratings: the column names, if they are not the conventional ones or the first three."""
    activation: Annotated[Activation | None, arg(metavar="NAME")] = None
    """For an autoencoder or vae: sigmoid, tanh, relu, gelu, silu or linear. RBM pretraining
    requires sigmoid or tanh. Default: sigmoid with pretraining, otherwise gelu."""
    tied: bool = False
    """Tie the decoder's weights to the encoder's."""
    input_dropout: float = 0.0
    """For a denoising autoencoder: the dropout rate of the inputs."""
    input_noise: float = 0.0
    """For a denoising autoencoder: the standard deviation of noise on the standardized inputs."""
    draws: Count = None
    """For a vae: the number of samples in the importance-weighted bound. 1 gives the ELBO."""
    method: Literal["auto", "pcd", "pt", "ptt", "cd", "cd-mean", "exact", "mple"] = "auto"
    """The gradient estimator. auto is pcd; ptt (trajectory tempering) for an rbm or bm on clustered
    data; cd for counts. pt is parallel tempering, cd-mean is Hinton's CD, and mple is maximum
    pseudo-likelihood."""
    sweeps: Count = None
    """Gibbs sweeps per update. Default: 1 for CD and PT, 3 for up-down, otherwise 3 to 10."""
    chains: Count = None
    """The number of persistent chains. Default: the batch size, and at least 100."""
    rungs: Count = None
    """For parallel tempering: the number of temperatures per chain. Default: 10."""
    rule: Annotated[Rule | None, arg(metavar="RULE")] = None
    """For hopfield: pseudo-inverse (the default), hebbian, storkey, unlearning, dense or modern."""
    degree: Count = None
    """The exponent in a dense memory's energy. Default: 3."""
    beta: Number = None
    """The inverse temperature of a modern memory. Default: 1."""
    batch_size: Count = None
    """Default: at most 100."""
    epochs: Count = None
    """The default depends on the row count. It can be increased when a run is resumed."""
    pretrain_epochs: Count = None
    """The epochs of each stage before the last. Default: `epochs` for a dbn or dbm, and a tenth of
    that for an autoencoder. 0 starts backpropagation from random weights."""
    fine_tune: Literal["auto", "up-down", "backprop", "none"] = "auto"
    """The last stage. auto is up-down for a dbn, and backprop for a dbm with labels."""
    objective: Literal["hybrid", "generative", "discriminative"] = "hybrid"
    """The training objective of a classifier."""
    generative_weight: float = 0.01
    """The weight of the generative term in the hybrid objective."""
    dropout: float = 0.2
    """The dropout rate of the hidden units in the backprop stage."""
    optimizer: Literal["adam", "sgd", "momentum"] = "adam"
    learning_rate: Number = None
    """The initial learning rate, whose default depends on the optimizer. Fine-tuning uses a third
    of it."""
    momentum: float = 0.9
    """For the momentum optimizer."""
    schedule: Literal["linear", "constant"] = "linear"
    """linear decays the learning rate to zero over each stage."""
    centered: bool = True
    """Use the centered gradient."""
    standardized: bool = False
    """Also scale the gradient by the units' standard deviations."""
    mixed_precision: bool = False
    """Use bfloat16 operands in matrix products. Faster on hardware that supports it."""
    l2l1: float = 0.0
    """Adds l2l1 * sum over hidden units of (sum |W|)^2 / 2N to the loss, for sparse weights."""
    l1: float = 0.0
    """Adds l1 * sum |W| to the loss."""
    l2: Number = None
    """Adds l2 * sum W^2 / 2 to the loss. Default: 1e-4 with adam, otherwise 0."""
    sparsity_target: Number = None
    """The target mean activation of the hidden units."""
    sparsity_cost: float = 1.0
    """The strength of the sparsity penalty."""
    binarize: Literal["auto", "sample", "threshold", "none"] = "auto"
    """For Bernoulli units with values in (0, 1): binarize each batch stochastically, threshold at
    0.5, or keep the values. auto is none for an autoencoder, otherwise sample."""
    weights: Annotated[Path | None, arg(metavar="FILE")] = None
    """A .npy file with one sample weight per row."""
    validation: Annotated[str | None, arg(metavar="FILE|FRACTION")] = None
    """The rows that select the best model. Default: a tenth, at most 1,000. 0 disables it."""
    validation_labels: File = None
    patience: int = 20
    """Stop early after this many validations without improvement. 0 disables early stopping."""
    test: File = None
    """Rows to score after training. They do not affect the model."""
    test_labels: File = None
    checkpoint_every: Annotated[str, arg(metavar="TIME")] = "60s"
    """The checkpoint interval: seconds, or a number followed by s, m or h."""
    resume: bool = False
    """Resume the run in the output directory, or start it if there is none."""
    devices: Devices = None
    """Shard each batch and the chains over this many devices."""

    @property
    def has_labels(self) -> bool:
        """Whether the run trains on labels. Other models only exclude a label column."""
        has_column = self.label_column is not None and self.model in LABELLED_MODELS
        return self.labels is not None or has_column

    @property
    def checkpoint_seconds(self) -> float:
        return parse_duration("checkpoint_every", self.checkpoint_every)

    def get_settings(self) -> dict[str, Any]:
        """Return the options that must not change when a run is resumed."""
        mutable = (*DATA_OPTIONS, *EXECUTION_OPTIONS, *READER_OPTIONS, "epochs", "patience")
        names = (field.name for field in fields(TrainOptions))
        return {name: getattr(self, name) for name in names if name not in mutable}


READER_OPTIONS = tuple(field.name for field in fields(ReaderOptions))
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600}


def parse_duration(name: str, duration: str | float) -> float:
    """Return the duration in seconds."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)([smh]?)", str(duration).strip().lower())
    if match is None:
        raise InputError(f"{name}= must be a duration such as 90, 90s, 30m or 2h, got {duration!r}")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
