"""Runs of several stages, each with its own trainer."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ebm_jax.base import Model, RbmStack
from ebm_jax.errors import InputError
from ebm_jax.models import autoencoder
from ebm_jax.training.contrastive import cd
from ebm_jax.training.greedy import greedy
from ebm_jax.training.state import Trainer

DEFAULT_PRETRAIN_EPOCHS = 20


class Stage(NamedTuple):
    """One stage of a run.

    Attributes:
        name: A unique name, shown in the history.
        trainer: The stage's trainer.
        num_epochs: Its length. The default is that of `fit`.
        convert: Applied to the previous stage's model before this stage starts.
        validates: Whether the stage is scored on the validation rows.
    """

    name: str
    trainer: Trainer
    num_epochs: int | None = None
    convert: Callable[[Model], Model] = lambda model: model
    validates: bool = True


def as_stages(trainer: Trainer | Sequence[Stage]) -> list[Stage]:
    stages = [Stage("train", trainer)] if isinstance(trainer, Trainer) else trainer
    if not (isinstance(stages, Sequence) and stages and all(isinstance(x, Stage) for x in stages)):
        raise InputError(f"expected a trainer or a list of stages, got {type(trainer).__name__}")
    return list(stages)


def greedy_stages(
    model: RbmStack | int,
    trainers: Trainer | Sequence[Trainer],
    num_epochs: int | None = None,
    **options: Any,
) -> list[Stage]:
    """Build the stages of layer-wise pretraining.

    Only the last stage is validated, because until then the model has untrained layers.

    Args:
        model: A belief network, or its number of RBMs.
        trainers: One RBM trainer for all layers, or one per layer.
        num_epochs: The length of each stage. The default is that of `fit`.
        **options: Those of `greedy`.

    Returns:
        One stage per RBM, lowest first.
    """
    depth = model if isinstance(model, int) else len(model.to_rbms())
    trainers = [trainers] * depth if isinstance(trainers, Trainer) else list(trainers)
    if len(trainers) != depth:
        raise InputError(f"a stack of {depth} RBMs needs {depth} trainers, got {len(trainers)}")
    validated = None if options.get("for_dbm") else depth - 1
    return [
        Stage(f"layer {i + 1}", greedy(trainer, i, **options), num_epochs, validates=i == validated)
        for i, trainer in enumerate(trainers)
    ]


def autoencoder_stages(
    stack: RbmStack | int,
    trainer: Trainer | None = None,
    *,
    pretrainers: Trainer | Sequence[Trainer] | None = None,
    pretrain_epochs: int = DEFAULT_PRETRAIN_EPOCHS,
    tied: bool = False,
) -> list[Stage]:
    """Build the stages that pretrain a stack of RBMs, unroll it and fine-tune the autoencoder.

    Args:
        stack: The result of `autoencoder.init_stack`, or its number of RBMs.
        trainer: The fine-tuning trainer. The default is `autoencoder.trainer()`.
        pretrainers: One RBM trainer, or one per layer. The default is CD-1 with mean
            reconstructions. Each RBM is trained on the means of the layer below.
        pretrain_epochs: The length of each pretraining stage.
        tied: Whether the decoder shares the encoder's weights.

    Returns:
        One stage per RBM, and the fine-tuning stage.
    """
    pretrainers = pretrainers or cd(reconstruction="mean")
    pretraining = greedy_stages(stack, pretrainers, pretrain_epochs, inputs="mean")
    unroll = partial(autoencoder.unroll, tied=tied)
    return [
        *(stage._replace(validates=False) for stage in pretraining),
        Stage("fine-tune", trainer or autoencoder.trainer(), convert=unroll),
    ]
