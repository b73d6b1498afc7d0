"""The deep belief network: a top RBM, and directed layers from it down to the data.

Every function is pure, except `init` when it reads a data set. An optional class label is a
categorical site in the visible layer of the top RBM.
"""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network
from ebm_jax.data import Data
from ebm_jax.data.labels import Classes, find_classes
from ebm_jax.errors import InputError
from ebm_jax.evaluation import labelled, score
from ebm_jax.evaluation.labelled import compute_class_scores
from ebm_jax.models import capabilities, rbm
from ebm_jax.models.initialization import init_weights
from ebm_jax.network import Network
from ebm_jax.network.couplings import Coupling
from ebm_jax.sampling import ancestral, mean_field
from ebm_jax.trees import Node
from ebm_jax.units import Categorical, Groups, Units


class BeliefNet(Node):
    """p(v, h₁ … hₙ) = p(v | h₁) ⋯ p(hₙ₋₁ | hₙ) p_top(hₙ), with an approximate posterior.

    Attributes:
        generative: The layers v, h₁ … hₙ with the top-down weights of p.
        recognition: The same layers with the bottom-up weights of q(h | v).
        top: An RBM whose visible layer is hₙ and the label; or hₙ alone, as a factorial prior.
        classes: The class labels, or None without label units.
    """

    generative: Network
    recognition: Network
    top: Network
    classes: Classes | None = struct.field(pytree_node=False, default=None)

    @property
    def visible(self) -> Units:
        return self.generative.visible

    @property
    def couplings(self) -> tuple[Coupling, ...]:
        return (*self.generative.couplings, *self.recognition.couplings, *self.top.couplings)

    @property
    def layer_indices(self) -> range:
        return range(len(self.generative.layers))

    @property
    def energy_model(self) -> Network:
        return self.top

    @property
    def is_stochastic(self) -> bool:
        return len(self.layer_indices) > 1

    @property
    def is_bound(self) -> bool:
        return self.is_stochastic or not score.is_exact(self.top)

    def with_energy_model(self, energy_model: Network) -> Self:
        return self.replace(top=energy_model)

    def compute_log_score(self, key: Array, x: Array) -> Array:
        return log_score(key, self, x)

    def sample_energy_input(self, key: Array, x: Array) -> Array:
        up_key, key = jax.random.split(key)
        return top_input(jax.random.split(key)[0], self, recognize(up_key, self, x)[-1])

    def sample_data(self, key: Array, energy_input: Array) -> Array:
        return generate(key, self, energy_input)[0]

    def compute_features(self, x: Array) -> list[Array]:
        return features(self, x)

    def compute_reconstruction_field(self, x: Array) -> Array:
        return reconstruction_field(self, x)

    def compute_outputs(self, x: Array) -> Array:
        return jnp.exp(class_log_probabilities(self, x))

    def get_upward_weights(self) -> list[Array]:
        width = self.recognition.layers[-1].width  # excludes the label
        top = [matrix[:width] for matrix in capabilities.get_upward_weights(self.top)]
        return capabilities.get_upward_weights(self.recognition) + top

    def to_rbms(self) -> list[Network]:
        return to_rbms(self)

    def with_rbms(self, rbms: Sequence[Network]) -> "BeliefNet":
        return from_rbms(rbms, classes=self.classes, factorial_top=not self.top.couplings)

    def make_top_input(self, key: Array, features: Array, labels: Array | None) -> Array:
        return top_input(key, self, features, labels)

    def _get_repr_fields(self) -> dict[str, Any]:
        return {"layers": self.generative.layers + self.top.layers[1:], "classes": self.classes}


def from_rbms(
    rbms: Sequence[Network], *, classes: Classes | None = None, factorial_top: bool = False
) -> BeliefNet:
    """Stack RBMs into a belief network with tied recognition and generative weights.

    Args:
        rbms: The RBMs, lowest first. Each hidden layer is as wide as the next visible layer.
        classes: The class labels, if the last visible layer is `Groups.create(features, label)`.
        factorial_top: Make the last RBM directed too, with independent units as the prior.
    """
    if factorial_top and classes is not None:
        raise InputError("label units require a top RBM, so factorial_top must be False")
    *lower, top = [*rbms, Network(rbms[-1].layers[1:], ())] if factorial_top else rbms
    top_features = top.visible if classes is None else labelled.split_label(top)[0]
    inputs = [*(model.visible for model in lower), top_features]
    for index, model in enumerate(lower):
        if model.layers[1].width != inputs[index + 1].width:
            raise InputError(
                f"RBM {index} has {model.layers[1].width} hidden columns, but RBM {index + 1} "
                f"has {inputs[index + 1].width} visible columns"
            )
    matrices = [rbm.weights(model) for model in lower]
    generative = network.stack(inputs, matrices)
    recognition = network.stack([inputs[0], *(model.layers[1] for model in lower)], matrices)
    return BeliefNet(generative, recognition, top, classes)


def to_rbms(model: BeliefNet) -> list[Network]:
    """Return the RBMs of a tied `model`, lowest first. They take the recognition weights."""
    matrices = [coupling.matrix for coupling in model.recognition.couplings]
    lower = list(map(rbm.create, model.generative.layers, model.recognition.layers[1:], matrices))
    return [*lower, model.top] if model.top.couplings else lower


def init(
    key: Array,
    data: Data,
    hidden: Sequence[int | Units],
    *,
    labels: Any = None,
    visible: str | Units | None = None,
    weights: Any = None,
    factorial_top: bool = False,
) -> BeliefNet:
    """Initialize a belief network with small random weights.

    Args:
        key: The PRNG key.
        data: A data set, the number of visible sites, or a visible layer, as in `rbm.init`.
        hidden: The hidden layers, lowest first. Each is a number of Bernoulli units or a layer.
        labels: Integers or strings, whose distinct values become the classes of the label units.
        visible: The visible unit type, as in `rbm.init`.
        weights: The sample weights of `data`, `(num_rows,)`.
        factorial_top: As in `from_rbms`.

    Examples:
        >>> model = ebm.dbn.init(jax.random.key(0), 6, [4, 3], labels=["a", "b"])
        >>> model.classes, ebm.rbm.weights(model.top).shape
        (('a', 'b'), (6, 3))
    """
    label_key, key = jax.random.split(key)
    *lower, top = rbm.init_stack(key, data, hidden, visible=visible, weights=weights)
    classes = None if labels is None else find_classes(labels)
    if classes is not None:
        layers = Groups.create(top.visible, Categorical.create(1, len(classes))), top.layers[1]
        label_weights = init_weights(label_key, len(classes), layers[1].width)
        top = rbm.create(*layers, jnp.concatenate([rbm.weights(top), label_weights]))
    return from_rbms([*lower, top], classes=classes, factorial_top=factorial_top)


def top_input(key: Array, model: BeliefNet, features: Array, labels: Array | None = None) -> Array:
    """Return visible values of the top RBM: `features`, followed by any one-hot label.

    Args:
        key: The PRNG key, used to draw missing labels from their posterior.
        model: The belief network.
        features: States of hₙ, `(..., width)`.
        labels: Class indices of shape `(...)`, with −1 for missing. None means all are missing.
    """
    if model.classes is None:
        return features

    def sample_labels() -> Array:
        return jax.random.categorical(key, compute_class_scores(model.top, features))

    if labels is None:
        labels = sample_labels()
    else:
        x = jnp.asarray(labels, int)
        labels = jax.lax.cond(
            (x < 0).any(), lambda: jnp.where(x < 0, sample_labels(), x), lambda: x
        )
    return jnp.concatenate([features, jax.nn.one_hot(labels, len(model.classes))], axis=-1)


def recognize(key: Array | None, model: BeliefNet, visible: ArrayLike) -> list[Array]:
    """Return [v, h₁ … hₙ], each `(..., width)`, from a bottom-up pass that starts at `visible`.

    Layers are sampled from the recognition network, or take their means if `key` is None.
    """
    return ancestral.propagate(
        key, model.recognition, jnp.asarray(visible, float), model.layer_indices
    )


def generate(
    key: Array | None, model: BeliefNet, top_state: Array, last: Any = "sample"
) -> list[Array]:
    """Return [v, h₁ … hₙ], each `(..., width)`, from a top-down pass.

    Args:
        key: The PRNG key. With None, every layer takes its mean.
        model: The belief network.
        top_state: Visible values of the top RBM, `(..., model.top.visible.width)`.
        last: The Gibbs update rule of v, such as "sample" or "mode". Other layers are sampled.
    """
    features = top_state[..., : model.generative.layers[-1].width]
    return ancestral.propagate(key, model.generative, features, model.layer_indices[::-1], last)[
        ::-1
    ]


def class_log_probabilities(model: BeliefNet, visible: ArrayLike) -> Array:
    """Return log p(label | v), `(..., num_classes)`, for `visible` of shape `(..., width)`.

    It is the top RBM's exact conditional, given the recognition network's means for hₙ.
    """
    if model.classes is None:
        raise InputError("this model was not trained with labels")
    return jax.nn.log_softmax(compute_class_scores(model.top, recognize(None, model, visible)[-1]))


def features(model: BeliefNet, visible: ArrayLike) -> list[Array]:
    """Return each hidden layer's mean, `(..., width)`, lowest first, with any label summed out."""
    means = recognize(None, model, visible)
    if not model.top.couplings:
        return means[1:]
    if model.classes is None:
        return [*means[1:], *map(jnp.asarray, mean_field.infer(model.top, means[-1])[1:])]
    return [*means[1:], *labelled.compute_hidden_means(model.top, means[-1])]


def reconstruction_field(model: BeliefNet, visible: ArrayLike) -> Array:
    """Return the visible field, `(..., width)`, after means are propagated up and back down."""
    top = model.top
    top_state = recognize(None, model, visible)[-1]
    if top.couplings:
        hidden = features(model, visible)[-1:] if len(top.layers) > 1 else []
        if model.classes is not None:
            probabilities = jax.nn.softmax(compute_class_scores(top, top_state))
            top_state = jnp.concatenate([top_state, probabilities], -1)
        field = network.field(top, (top_state, *hidden), 0)
        if len(model.layer_indices) == 1:
            return field[..., : model.visible.width]
        top_state = top.visible.mean(field)
    return ancestral.compute_field(model.generative, generate(None, model, top_state)[1], 1, 0)


def reconstruct(model: BeliefNet, visible: ArrayLike) -> Array:
    """Return the visible means, `(..., width)`, under `reconstruction_field`."""
    rows = jnp.asarray(visible, float)
    return model.visible.mean(reconstruction_field(model, rows), rows)


def log_score(key: Array, model: BeliefNet, visible: ArrayLike) -> Array:
    """Return log p(v, h) + log Z_top − log q(h | v), of shape `(...)`, for one draw of h from q.

    Any label is summed out. The expectation is log Z_top plus the variational bound on log p(v).
    """
    layers = recognize(key, model, visible)
    if model.classes is None:
        prior = score.compute_log_score(model.top, layers[-1])
    else:
        prior = jax.nn.logsumexp(compute_class_scores(model.top, layers[-1]), axis=-1)
    log_p = ancestral.compute_log_probability(model.generative, layers, model.layer_indices[::-1])
    log_q = ancestral.compute_log_probability(model.recognition, layers, model.layer_indices)
    return prior + log_p - log_q
