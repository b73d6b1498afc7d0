"""The weighted minibatch that a gradient estimator receives."""

from collections.abc import Hashable
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from ebm_jax.errors import check_shape
from ebm_jax.sharding import require_axis


class Batch(struct.PyTreeNode):
    """Examples and their relative weights.

    Attributes:
        values: The examples, `(rows, columns)`.
        weights: `(rows,)`. Padding has weight 0.
        importance: A factor on the gradient. `fit` sets it to the batch's mean sample weight over
            the data's, which keeps the weighted gradient unbiased in small batches.
        labels: Class indices, with −1 for an unlabelled row, or regression targets.
        axis_name: The mapped axis under `pmap` or `shard_map`. The trainer sets it.
        share: This device's fraction of the total weight. The trainer sets it.
        step: The index of the current update. The trainer sets it.
    """

    values: Array
    weights: Array
    importance: ArrayLike | None = None
    labels: Array | None = None
    axis_name: Hashable = struct.field(pytree_node=False, default=None)
    share: Array | None = None
    step: Array | None = None

    @classmethod
    def of(cls, rows: "Batch | ArrayLike") -> "Batch":
        """Convert a batch, or a `(rows, columns)` array with equal weights, to a float batch."""
        values = jnp.asarray(rows.values if isinstance(rows, Batch) else rows, float)
        batch = rows if isinstance(rows, Batch) else cls(values, jnp.ones(values.shape[:1]))
        weights = jnp.asarray(batch.weights, float)
        check_shape("the values of a batch", values, (None, None))
        check_shape("the weights of a batch", weights, values.shape[:1])
        return batch.replace(values=values, weights=weights)

    def normalized(self) -> Self:
        """Return the batch with weights that sum to 1, unless all are 0."""
        total = self.weights.sum()
        return self.replace(weights=self.weights / jnp.where(total > 0, total, 1))

    def on_axis(self, axis_name: Hashable) -> Self:
        """Return the batch marked as one device's shard along the mapped axis `axis_name`."""
        if axis_name is None:
            return self
        require_axis(axis_name)
        weight = self.weights.sum()
        total = jax.lax.psum(weight, axis_name)
        fraction = jnp.where(total > 0, weight / total, 1 / jax.lax.axis_size(axis_name))
        return self.replace(axis_name=axis_name, share=fraction)

    def pooled(self, x: Array) -> Array:
        """Average `x` over the devices, weighting each by the total weight of its rows."""
        return x if self.share is None else jax.lax.psum(self.share * x, self.axis_name)

    def average(self, per_row: Array) -> Array:
        """Return the weighted mean of `per_row`, `(rows, ...)`, over this device's rows."""
        return jnp.tensordot(self.normalized().weights, per_row, 1, precision="highest")
