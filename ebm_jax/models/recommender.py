"""Collaborative filtering with an RBM (Salakhutdinov, Mnih and Hinton 2007).

A row holds one item's ratings, with a site per user, or one user's ratings, with a site per item.
A site is a softmax over the rating levels. An unrated site has count 0, so it is absent from that
row's RBM rather than marginalized as a missing value.

In the centered form, each row has a bias that fits its mean rating, and the weights act only on the
residuals. Without it, a row of 2,000 ratings saturates hidden units that two ratings barely affect.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network
from ebm_jax.models import rbm
from ebm_jax.models.initialization import init_weights
from ebm_jax.network import Network
from ebm_jax.training.batch import Batch
from ebm_jax.training.contrastive import compute_cd_gradient
from ebm_jax.training.state import Penalty, Trainer
from ebm_jax.training.trainer import make_trainer
from ebm_jax.trees import Node, TypedNode
from ebm_jax.units import Bernoulli, Multinomial

# The number of average ratings added to each site, and to each row, as pseudo-observations.
_SITE_PSEUDOCOUNT = 10
_ROW_PSEUDOCOUNT = 3
_INITIAL_SLOPE = 0.03


class Recommender(Node):
    """An RBM over ratings.

    Attributes:
        network: The RBM, with one multinomial site per entry of `sites`.
        by: "item" if a row holds one item's ratings, or "user" if it holds one user's.
        sites: The ID of each site: user IDs if `by` is "item", and otherwise item IDs.
        levels: The possible ratings.
        centered: Whether each row has a bias that fits its mean rating.
    """

    network: Network
    by: str = struct.field(pytree_node=False)
    sites: tuple = struct.field(pytree_node=False)
    levels: tuple[float, ...] = struct.field(pytree_node=False)
    centered: bool = struct.field(pytree_node=False)

    def by_site(self, x: Array, axis: int = -1) -> Array:
        """Reshape the visible-column `axis` of `x` into the two axes `(sites, levels)`."""
        axis %= x.ndim
        return x.reshape(*x.shape[:axis], -1, len(self.levels), *x.shape[axis + 1 :])

    def _get_repr_fields(self) -> dict[str, Any]:
        return {"layers": self.network.layers, "by": self.by, "centered": self.centered}


def init_network(key: Array, counts: np.ndarray, levels: np.ndarray, num_hidden: int) -> Network:
    """Initialize the RBM from `counts`, `(sites, levels)`. Weights are linear in the level."""
    frequencies = (counts.sum(0) + 1) / (counts.sum() + len(levels))
    bias = np.log(counts + _SITE_PSEUDOCOUNT * frequencies)
    residuals = levels - frequencies @ levels
    slopes = init_weights(key, len(counts), 1, num_hidden, scale=_INITIAL_SLOPE)
    weights = (residuals / np.sqrt(frequencies @ residuals**2))[:, None] * slopes
    visible = Multinomial.create(len(levels), num_sites=len(counts))
    visible = visible.replace(bias=jnp.asarray((bias - bias.mean(1, keepdims=True)).ravel(), float))
    return rbm.create(visible, Bernoulli.create(num_hidden), weights.reshape(-1, num_hidden))


def _compute_row_bias(model: Recommender, rows: Array) -> Array:
    """Return each row's field per unit of rating, from one Newton step towards its mean."""
    units: Any = model.network.visible
    levels = jnp.array(model.levels)
    probabilities = jax.nn.softmax(model.by_site(units.bias))
    residuals = levels - (probabilities * levels).sum(-1, keepdims=True)
    variances = (probabilities * residuals**2).sum(-1)
    curvature = (units.counts(rows) * variances).sum(-1) + _ROW_PSEUDOCOUNT * variances.mean()
    return (rows * residuals.ravel()).sum(-1) / curvature


def _make_row_rbms(model: Recommender, rows: Array) -> tuple[Network, Array]:
    """Return the per-row RBMs, as one network whose biases have a row axis, and the row biases."""
    if not model.centered:
        return model.network, jnp.zeros(len(rows))
    visible, hidden = model.network.layers
    row_bias = jax.lax.stop_gradient(_compute_row_bias(model, rows))
    column_levels = jnp.tile(jnp.array(model.levels), visible.num_sites)
    visible = visible.shifted(row_bias[:, None] * column_levels)
    visible_offset = jax.lax.stop_gradient(visible.mean(jnp.zeros(rows.shape), rows))
    visible = visible.shifted(-network.field(model.network, (None, jnp.full(hidden.width, 0.5)), 0))
    hidden = hidden.shifted(-network.field(model.network, (visible_offset, None), 1))
    return model.network.replace(layers=(visible, hidden)), row_bias


def compute_row_features(model: Recommender, rows: Array) -> tuple[Array, Array]:
    """Return each row's hidden means minus their offset, and its row bias."""
    row_rbms, row_bias = _make_row_rbms(model, rows)
    return rbm.hidden_mean(row_rbms, rows) - 0.5 * model.centered, row_bias


def compute_expected_ratings(
    model: Recommender, hidden: Array, row_bias: Array, sites: Array
) -> Array:
    """Return the mean rating at `sites`, given `compute_row_features`. −1 is an average site."""
    levels = jnp.array(model.levels)
    bias = model.by_site(model.network.visible.bias)  # type: ignore[attr-defined]
    weights = model.by_site(rbm.weights(model.network), 0)
    average = jnp.log(jax.nn.softmax(bias).mean(0))
    field = bias[sites] + (weights[sites] * hidden[..., None, :]).sum(-1)
    logits = jnp.where(sites[..., None] < 0, average, field) + row_bias[..., None] * levels
    return (jax.nn.softmax(logits) * levels).sum(-1)


class Prior(TypedNode):
    """A Gaussian prior on the weights and the visible biases, as a penalty."""

    first_bias: Array  # the prior mean of the visible biases
    line: Array  # the levels, centered and normalized to unit length
    slope: ArrayLike  # the precision of the weight component along `line`
    rest: ArrayLike  # the precision of the orthogonal components
    bias: ArrayLike  # the precision of the visible biases

    def __call__(self, model: Network, batch: Batch) -> Array:
        weights = rbm.weights(model).reshape(model.visible.num_sites, len(self.line), -1)
        slopes = jnp.square((weights * self.line[:, None]).sum(1)).sum()
        drift = jnp.square(model.visible.bias - self.first_bias).sum()  # type: ignore[attr-defined]
        orthogonal = jnp.square(weights).sum() - slopes
        return (self.slope * slopes + self.rest * orthogonal + self.bias * drift) / 2


def make_ratings_trainer(
    model: Recommender, optimizer: optax.GradientTransformation, prior: Penalty
) -> Trainer:
    """Return a trainer of `model.network` that applies CD-1 to the per-row RBMs."""

    def estimate(key: Array, shared: Network, batch: Batch, _: None) -> tuple[Network, None, Any]:
        row_rbms, pull_back = jax.vjp(
            lambda x: _make_row_rbms(model.replace(network=x), batch.values)[0], shared
        )
        grads, reconstructions = compute_cd_gradient(key, row_rbms, batch, 1, "reconstruct")[:2]
        distance = batch.average(jnp.square(reconstructions - batch.values).sum(-1))
        return pull_back(grads)[0], None, {"chain_distance": distance}

    return make_trainer(estimate, optimizer, centered=False, penalties=[prior])
