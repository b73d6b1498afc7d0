"""The classification RBM (Larochelle and Bengio 2008): a belief network with only a top RBM."""

from typing import Any, Unpack

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ebm_jax.base import Kernel
from ebm_jax.data import Data
from ebm_jax.data.labels import find_classes
from ebm_jax.errors import InputError, is_static_zero, require_positive
from ebm_jax.evaluation import labelled
from ebm_jax.models import boltzmann, dbn
from ebm_jax.models.dbn import BeliefNet
from ebm_jax.models.initialization import fit_units
from ebm_jax.network import Network
from ebm_jax.training.batch import Batch
from ebm_jax.training.contrastive import make_cd_estimator
from ebm_jax.training.greedy import greedy
from ebm_jax.training.persistent import make_pcd_estimator
from ebm_jax.training.phases import NumSweeps
from ebm_jax.training.state import Trainer
from ebm_jax.training.trainer import TrainerOptions, make_trainer
from ebm_jax.units import Categorical, Groups, Units


def init(
    key: Array,
    data: Data,
    num_hidden: int,
    *,
    labels: Any,
    visible: str | Units | None = None,
    weights: Any = None,
) -> BeliefNet:
    """Initialize an RBM over the columns of `data` and a one-hot label.

    The distinct `labels`, integers or strings, are the classes. The other arguments are those of
    `rbm.init`.

    Examples:
        >>> ebm.classifier.init(jax.random.key(0), 6, 3, labels=["b", "a", "b"]).classes
        ('a', 'b')
    """
    return dbn.init(key, data, [num_hidden], labels=labels, visible=visible, weights=weights)


def init_machine(
    key: Array,
    data: Data,
    num_hidden: int = 0,
    *,
    labels: Any,
    visible: str | Units | None = None,
    weights: Any = None,
) -> BeliefNet:
    """Initialize a fully connected Boltzmann machine over the columns of `data` and a label.

    The arguments are those of `init`, except that `num_hidden` may be 0.
    """
    classes = find_classes(labels)
    units = Groups.create(fit_units(data, visible, weights), Categorical.create(1, len(classes)))
    return dbn.from_rbms([boltzmann.init(key, units, num_hidden)], classes=classes)


def hybrid(
    optimizer: optax.GradientTransformation | None = None,
    *,
    discriminative: float = 1.0,
    generative: float = 0.01,
    num_sweeps: NumSweeps = 1,
    persistent: bool = False,
    kernel: Kernel | None = None,
    **options: Unpack[TrainerOptions],
) -> Trainer:
    """Return a trainer that maximizes a weighted sum of log p(label | v) and log p(v, label).

    Args:
        optimizer: Any optax optimizer; `default_optimizer()` if None.
        discriminative: The weight of log p(label | v), whose gradient is exact. It may be 0.
        generative: The weight of log p(v, label), or of log p(v) for an unlabelled row. It may
            be 0 unless `discriminative` is.
        num_sweeps: The Gibbs sweeps per update of the generative term, or a schedule of them.
        persistent: Estimate that term by PCD and not CD. A model from `init_machine` requires it.
        kernel: The transition of that term's chains. The default is block Gibbs.
        **options: Passed to `make_trainer`.
    """
    require_positive("discriminative", discriminative, allow_zero=True)
    require_positive("generative", generative, allow_zero=not is_static_zero(discriminative))
    is_generative = not is_static_zero(generative)
    make_estimator: Any = make_pcd_estimator if persistent else make_cd_estimator
    init_chains, estimate_joint = make_estimator(num_sweeps, kernel=kernel)

    def init_estimator(key: Array, top: Network, batch: Batch) -> Any:
        if batch.labels is None:
            raise InputError("training a classifier requires labels")
        return init_chains(key, top, batch) if is_generative else None

    def compute_label_loss(top: Network, batch: Batch) -> Array:
        num_classes = top.visible.site_widths[-1]
        scores = labelled.compute_class_scores(top, batch.values[:, :-num_classes])
        one_hot = jax.nn.one_hot(jnp.asarray(batch.labels), num_classes)
        return -batch.average((jax.nn.log_softmax(scores) * one_hot).sum(-1))

    def estimate(key: Array, top: Network, batch: Batch, chains: Any) -> tuple[Network, Any, Any]:
        grads = jax.tree.map(jnp.zeros_like, top)
        info: dict[str, Any] = {}
        if is_generative:
            joint_grads, chains, joint_info = estimate_joint(key, top, batch, chains)
            grads = optax.tree.scale(generative, joint_grads)
            info["sweeps"] = joint_info["sweeps"]
        if not is_static_zero(discriminative):
            info["label_loss"], label_grads = jax.value_and_grad(compute_label_loss)(top, batch)
            grads = optax.tree.add_scale(grads, discriminative, label_grads)
        return grads, chains, info

    trainer = make_trainer(estimate, optimizer, init_estimator=init_estimator, **options)
    return greedy(trainer, 0, axis_name=options.get("axis_name"))
