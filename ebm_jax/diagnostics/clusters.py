"""Detect data whose clusters are too far apart for Gibbs chains to move between them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.sparse.csgraph import connected_components

from ebm_jax.data import Data, as_rows, as_weights, take_rows
from ebm_jax.models import rbm
from ebm_jax.units import Units

_MAX_ROWS = 2000
_MAX_COMPONENTS = 20
_WINDOW_FRACTION = 0.04  # of the rows, for each density estimate
_MIN_CLUSTER_FRACTION = 0.08
_MIN_DIP_RATIO = 4.0
_MIN_VARIANCE_RATIO = 3.0
_NUM_NEIGHBORS = 10
_MIN_CONNECTED_FRACTION = 0.8


def _compute_dip_ratio(values: np.ndarray) -> float:
    """Return the largest ratio of the lower of two density peaks to the density between them."""
    ordered = np.sort(values)
    window = max(round(_WINDOW_FRACTION * len(values)), 20)
    spans = ordered[window:] - ordered[:-window]  # proportional to 1 / density
    left = np.minimum.accumulate(spans)
    right = np.minimum.accumulate(spans[::-1])[::-1]
    margin = round(_MIN_CLUSTER_FRACTION * len(values) / 2)
    return (spans / np.maximum(left, right))[margin : len(spans) - margin].max(initial=0)


def _is_disconnected(points: np.ndarray) -> bool:
    """Return whether many points lie outside the largest component of the k-NN graph."""
    from sklearn.neighbors import kneighbors_graph

    if len(points) <= 2 * _NUM_NEIGHBORS:
        return False
    _, components = connected_components(kneighbors_graph(points, _NUM_NEIGHBORS), directed=False)
    return int(np.bincount(components).max()) < _MIN_CONNECTED_FRACTION * len(points)


def is_clustered(data: Data, *, visible: str | Units | None = None, weights: Any = None) -> bool:
    """Test whether the rows form separate clusters in their leading principal components.

    On such data `pcd` assigns arbitrary probabilities to the clusters, and `ptt` correct ones.

    Args:
        data: Rows of shape `(rows, width)`, of which at most 2,000 are used.
        visible: The unit type of the data, as in `rbm.init`.
        weights: Sample weights, of shape `(rows,)`. Rows of weight 0 are ignored.

    Returns:
        True if a component has a deep density minimum, or the k-NN graph is disconnected.
    """
    from sklearn.decomposition import PCA

    rows = as_rows(data)
    generator = np.random.RandomState(0)
    candidates = np.flatnonzero(as_weights(weights, rows.shape[0]))
    subsample = take_rows(rows, np.sort(generator.permutation(candidates)[:_MAX_ROWS]))
    units = rbm.fit_units(rows, visible, weights)
    values = np.asarray(units.standardize(jnp.asarray(subsample)))
    if (is_missing := np.isnan(values)).any():
        values = np.where(is_missing, units.standardize(units.mean(jnp.zeros(units.width))), values)
    if not values.var(0).any():
        return False
    pca = PCA(min(_MAX_COMPONENTS, *values.shape), svd_solver="randomized", random_state=0)
    projections = pca.fit_transform(values)
    # A single discrete column is multimodal too, but Gibbs sampling crosses its gaps easily. So
    # noise is added in proportion to the variance that independent columns would give a component,
    # and only components with much more variance than that are tested.
    discreteness = np.repeat(np.where(units.site_sizes, 1, 0.01), units.site_widths)
    independent_variances = pca.components_**2 @ (discreteness * values.var(0))
    noise = np.sqrt(independent_variances) / 2 * generator.standard_normal(projections.shape)
    is_collective = projections.var(0) > _MIN_VARIANCE_RATIO * independent_variances
    points = (projections + noise)[:, is_collective]
    has_dip = any(_compute_dip_ratio(component) > _MIN_DIP_RATIO for component in points.T)
    return bool(has_dip or (points.size and _is_disconnected(points)))
