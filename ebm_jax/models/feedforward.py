"""A pretrained stack unrolled into a classifier or regressor, and trained by backpropagation."""

from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network, noise
from ebm_jax.data import compute_moments
from ebm_jax.data.labels import Classes, as_targets, find_classes
from ebm_jax.errors import InputError, require_fraction
from ebm_jax.models.dbn import BeliefNet
from ebm_jax.network import Network
from ebm_jax.network.couplings import Coupling, Dense
from ebm_jax.network.products import matmul_float32
from ebm_jax.sampling import ancestral, mean_field
from ebm_jax.training.batch import Batch
from ebm_jax.training.descent import DescentOptions, descent
from ebm_jax.training.optimizers import validate_optimizer
from ebm_jax.training.state import Trainer
from ebm_jax.trees import Frozen, Node
from ebm_jax.units import Categorical, Gaussian, Units


class FeedForward(Node):
    """A feed-forward network in which each layer takes the mean of its units.

    Attributes:
        stack: The layers and weights. The last layer is the distribution of the label or target.
        classes: The class labels, or None for a regressor.
        dbm: The DBM that it was unrolled from, if any. It is not trained further.
        top_down: The weights from that DBM's mean field of layer 2 to layer 1 of `stack`.
    """

    stack: Network
    classes: Classes | None = struct.field(pytree_node=False, default=None)
    dbm: Frozen | None = None
    top_down: Coupling | None = None

    @property
    def visible(self) -> Units:
        return self.stack.visible

    @property
    def couplings(self) -> tuple[Coupling, ...]:
        return self.stack.couplings + (() if self.top_down is None else (self.top_down,))

    def get_generative_model(self) -> Network | None:
        return None if self.dbm is None else self.dbm.value

    def compute_features(self, x: Array) -> list[Array]:
        return features(self, x)

    def compute_outputs(self, x: Array) -> Array:
        return output(self, x)

    def get_upward_weights(self) -> list[Array]:
        return [coupling.matrix for coupling in self.stack.couplings[:-1]]

    def _get_repr_fields(self) -> dict[str, Any]:
        return {"layers": self.stack.layers, "classes": self.classes}


def _add_weight_noise(layers: list[Units], matrices: list[Array]) -> None:
    """Add noise in place to each matrix whose columns have a mean squared norm below 1.

    Pretraining on independent columns gives such weights. The layer is then nearly linear, and
    backpropagation gets almost no gradient from a nonlinear target.
    """
    for index, matrix in enumerate(matrices):
        variance = jnp.maximum(1 - jnp.square(matrix).sum(0).mean(), 0) / len(matrix)
        perturbation = jnp.sqrt(variance) * jax.random.normal(jax.random.key(index), matrix.shape)
        mean_input = layers[index].standardize(layers[index].mean(jnp.zeros(len(matrix))))
        layers[index + 1] = layers[index + 1].shifted(-matmul_float32(mean_input, perturbation))
        matrices[index] = matrix + perturbation


def unroll(
    model: BeliefNet | Network, *, labels: Any = None, targets: Any = None, strengthen: bool = True
) -> FeedForward:
    """Return a network with the bottom-up weights of `model` and an output layer of zero weights.

    Args:
        model: An RBM, a belief network or a DBM. From a DBM, the first hidden layer also receives
            the fixed mean field of the second (Salakhutdinov and Hinton 2009).
        labels: For a classifier, integers or strings whose distinct values are the classes.
        targets: For a regressor, `(num_rows,)` or `(num_rows, num_targets)` values, which set the
            location and scale of the output.
        strengthen: Add noise to layers with small weights. Without it, backpropagation often
            stalls at a constant prediction.

    Examples:
        >>> model = ebm.feedforward.unroll(ebm.rbm.init(jax.random.key(0), 4, 3), labels=[0, 1])
        >>> ebm.feedforward.output(model, jnp.ones(4)).tolist()
        [0.5, 0.5]
    """
    if (labels is None) == (targets is None):
        raise InputError("pass exactly one of labels (classification) and targets (regression)")
    classes = None if labels is None else find_classes(labels)
    output: Units
    if classes is not None:
        output = Categorical.create(1, len(classes))
    else:
        moments = compute_moments(as_targets(targets))
        output = Gaussian.create(len(moments.mean)).standardized_to(moments)

    top = model.top if isinstance(model, BeliefNet) else model
    if not isinstance(top, Network) or not all(isinstance(x, Dense) for x in top.couplings):
        raise InputError("only an RBM, a DBM or a belief network of RBMs can be unrolled")
    source = model if isinstance(model, Network) else model.recognition
    layers = list(source.layers)
    matrices = [coupling.matrix for coupling in source.couplings]
    if isinstance(model, BeliefNet) and top.couplings:
        layers.append(top.layers[1])
        matrices.append(top.couplings[0].matrix[: layers[-2].width])  # excludes the label
    if strengthen:
        _add_weight_noise(layers, matrices)
    head = np.zeros((layers[-1].width, output.width))
    net = FeedForward(network.stack([*layers, output], [*matrices, head]), classes)
    if isinstance(model, Network) and len(model.layers) > 2:
        return net.replace(dbm=Frozen(model), top_down=model.couplings[1])
    return net


def _propagate(
    model: FeedForward, visible: ArrayLike, dropout: Callable[[int, Array], Array] = lambda _, x: x
) -> tuple[list[Array], Array]:
    """Return the means of the hidden layers, and the field on the output layer.

    `dropout(layer, x)` is applied to each layer's output. A DBM's mean field has layer index −1.
    """
    x = jnp.asarray(visible, float)
    inputs = model.visible.unstandardize(dropout(0, model.visible.standardize(x)))
    field = ancestral.compute_field(model.stack, inputs, 0, 1)
    if model.dbm is not None and model.top_down is not None:
        context = mean_field.infer(jax.lax.stop_gradient(model.dbm.value), x)[2]
        field += model.top_down.compute_scaled_field(dropout(-1, jnp.asarray(context)), 1)
    means = []
    for index, units in enumerate(model.stack.layers[1:-1], start=1):
        means.append(units.mean(field))
        field = ancestral.compute_field(model.stack, dropout(index, means[-1]), index, index + 1)
    return means, field


def features(model: FeedForward, visible: ArrayLike) -> list[Array]:
    """Return each hidden layer's mean, `(..., width)`, lowest first."""
    return _propagate(model, visible)[0]


def output(model: FeedForward, visible: ArrayLike) -> Array:
    """Return class probabilities, `(..., num_classes)`, or predictions, `(..., num_targets)`."""
    return model.stack.layers[-1].mean(_propagate(model, visible)[1])


def backprop(
    optimizer: optax.GradientTransformation | None = None,
    *,
    dropout: float = 0.0,
    input_dropout: float = 0.0,
    **options: Unpack[DescentOptions],
) -> Trainer:
    """Return a trainer that minimizes the negative log-likelihood of the labels or targets.

    Unlabelled rows have zero loss.

    Args:
        optimizer: Any optax optimizer; `default_optimizer()` if None.
        dropout: The dropout probability of hidden units.
        input_dropout: The dropout probability of the inputs, including a DBM's mean field.
        **options: Passed to `descent`.
    """
    require_fraction("dropout", dropout)
    require_fraction("input_dropout", input_dropout)

    def apply_dropout(key: Array, layer: int, x: Array) -> Array:
        rate = dropout if layer > 0 else input_dropout
        return noise.dropout(jax.random.fold_in(key, np.int32(layer)), x, rate)

    def check_inputs(model: FeedForward, batch: Batch) -> None:
        if not isinstance(model, FeedForward) or batch.labels is None:
            raise InputError("backprop requires a model from feedforward.unroll, and labels")

    def compute_loss(key: Array, model: FeedForward, batch: Batch) -> Array:
        units = model.stack.layers[-1]
        labels = jnp.asarray(batch.labels)
        targets = labels if model.classes is None else jax.nn.one_hot(labels, units.width)
        _, field = _propagate(model, batch.values, partial(apply_dropout, key))
        loss = -units.log_probability(field, targets.reshape(field.shape))
        return loss if model.classes is None else (labels >= 0) * loss

    optimizer = validate_optimizer(optimizer)
    return descent(compute_loss, optimizer, name="label_loss", check=check_inputs, **options)
