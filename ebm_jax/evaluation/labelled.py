"""Exact inference of the label in a network whose visible layer is `Groups(features, label)`."""

import jax
import jax.numpy as jnp
from jax import Array

from ebm_jax.errors import InputError
from ebm_jax.evaluation import score
from ebm_jax.network import Network
from ebm_jax.network.couplings import Coupling, Dense, Lateral
from ebm_jax.sampling import mean_field
from ebm_jax.units import Groups, Units


def split_label(top: Network) -> tuple[Units, Units]:
    """Return the feature units and the label units."""
    is_dense = all(isinstance(coupling, Dense | Lateral) for coupling in top.couplings)
    if not (isinstance(top.visible, Groups) and len(top.visible.groups) == 2 and is_dense):
        raise InputError("a model with a label must be dense, with Groups(features, label) visible")
    return top.visible.groups


def condition_on_label(top: Network, label: int | Array) -> Network:
    """Return the model of the features given the class index `label`."""
    features, _ = split_label(top)
    layers = [features, *top.layers[1:]]
    couplings: list[Coupling] = []
    for coupling in top.couplings:
        if 0 in coupling.ends:
            target = coupling.source(0)
            columns = slice(layers[target].width)
            label_field = coupling.matrix[features.width + label, columns]
            layers[target] = layers[target].shifted(label_field)
            coupling = coupling.replace(weights=coupling.weights[: features.width, columns])
            if isinstance(coupling, Lateral) and coupling.site_widths is not None:
                coupling = coupling.replace(site_widths=coupling.site_widths[:-1])
        couplings.append(coupling)
    return Network(tuple(layers), tuple(couplings))


def compute_class_scores(top: Network, features: Array) -> Array:
    """Return log p(features, label) + log Z, with the classes along the last axis."""

    def compute_score(label: Array) -> Array:
        return score.compute_log_score(condition_on_label(top, label), features)

    units = split_label(top)[1]
    # The conditional models differ only in their biases, so they share one matrix product.
    scores = jax.vmap(compute_score, out_axes=-1)(jnp.arange(units.width))
    return scores - units.energy(jnp.eye(units.width)).sum(-1)


def compute_hidden_means(top: Network, features: Array) -> list[Array]:
    """Return the means of the hidden layers, averaged over the label's posterior."""

    def infer(label: Array) -> tuple:
        return mean_field.infer(condition_on_label(top, label), features)[1:]

    posterior = jax.nn.softmax(compute_class_scores(top, features))[..., None]
    means = jax.vmap(infer, out_axes=-2)(jnp.arange(posterior.shape[-2]))
    return [(posterior * x).sum(-2) for x in means]
