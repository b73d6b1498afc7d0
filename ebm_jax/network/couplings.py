"""Bilinear energy terms between two layers, or within one."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from ebm_jax.errors import InputError
from ebm_jax.network.graph import Graph
from ebm_jax.network.products import contract, matmul_float32
from ebm_jax.trees import Frozen, TypedNode

__all__ = ["Dense", "Lateral", "Sparse"]


class Coupling(TypedNode):
    """The energy term −z₀ᵀ W z₁, where z₀ and z₁ are the standardized layers `ends`.

    A subclass defines `shape` and `compute_field`, and never needs to form W. Within a layer, W
    must be symmetric with zero diagonal blocks, and the term is halved so that each pair counts
    once.

    Attributes:
        weights: The parameters: an array, or any pytree of arrays.
        ends: The indices of the two layers.
        strength: A constant factor on W, or None for 1. It lets the models along an annealing path
            share one product.
    """

    weights: Any
    ends: tuple[int, int] = struct.field(pytree_node=False, default=(0, 1))
    strength: Frozen | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of W: the widths of the layers `ends`."""
        raise NotImplementedError

    def compute_field(self, x: Array, target: int) -> Array:
        """Compute the input to one end from the other, ignoring `strength`.

        Args:
            x: The standardized values of the other end, `(..., its width)`.
            target: The index of the layer that receives the field, one of `ends`.

        Returns:
            x W if `target` is `ends[1]`, and otherwise x Wᵀ, of shape `(..., target width)`.
        """
        raise NotImplementedError

    def compute_matrix(self) -> Array:
        """Return W, ignoring `strength`. Only lateral sweeps, plots and the check of Z need it."""
        return self.compute_field(jnp.eye(self.shape[0]), self.ends[1])

    def compute_energy(self, first: Array, second: Array) -> Array:
        total = (self.compute_field(first, self.ends[1]) * second).sum(-1)
        return -total / 2 if self.is_lateral else -total

    @property
    def is_lateral(self) -> bool:
        return self.ends[0] == self.ends[1]

    @property
    def matrix(self) -> Array:
        """The dense weight matrix multiplied by `strength`."""
        return self.apply_strength(self.compute_matrix())

    def source(self, target: int) -> int:
        return sum(self.ends) - target

    def apply_strength(self, unscaled: Array) -> Array:
        return unscaled if self.strength is None else unscaled * self.strength.value

    def _cast_input(self, x: Array) -> Array:
        return x.astype(jnp.result_type(*jax.tree.leaves(self.weights)))

    def compute_scaled_field(self, x: Array, target: int) -> Array:
        return self.apply_strength(self.compute_field(self._cast_input(x), target))

    def compute_scaled_energy(self, first: Array, second: Array) -> Array:
        return self.apply_strength(self.compute_energy(self._cast_input(first), second))

    def scaled(self, factor: ArrayLike) -> Self:
        strength = 1.0 if self.strength is None else self.strength.value
        return self.replace(strength=Frozen(jnp.multiply(strength, factor)))

    def rounded(self) -> Self:
        return self


class MatrixCoupling(Coupling):
    """A coupling whose `weights` are the entries of W."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weights.shape

    def compute_matrix(self) -> Array:
        return self.weights

    def compute_field(self, x: Array, target: int) -> Array:
        return contract(x, self.compute_matrix(), 1 - self.ends.index(target))

    def divide_weights(self, first: Array, second: Array) -> Self:
        """Divide W[i, j] by `first[i] * second[j]`."""
        return self.replace(weights=self.weights / jnp.outer(first, second))


def require_matrix(feature: str, coupling: Coupling) -> MatrixCoupling:
    if not isinstance(coupling, MatrixCoupling):
        raise InputError(
            f"{feature} requires Dense, Lateral or Sparse couplings, got {type(coupling).__name__}"
        )
    return coupling


class Dense(MatrixCoupling):
    """A full matrix between two layers, of shape `(width of ends[0], width of ends[1])`."""

    def rounded(self) -> Self:
        return self.replace(weights=self.weights.astype(jnp.bfloat16))


class Lateral(MatrixCoupling):
    """All pairs of sites within a layer. Only the upper triangle of `weights` is used.

    Attributes:
        site_widths: The number of columns of each site, or None if all have one. Columns of the
            same site are not coupled.
    """

    site_widths: tuple[int, ...] | None = struct.field(pytree_node=False, default=None)

    def _get_upper_triangle(self) -> Array:
        sites = np.arange(len(self.weights))
        if self.site_widths is not None:
            sites = np.repeat(np.arange(len(self.site_widths)), self.site_widths)
        return jnp.where(jnp.asarray(sites)[:, None] < jnp.asarray(sites), self.weights, 0)

    def compute_matrix(self) -> Array:
        return self._get_upper_triangle() + self._get_upper_triangle().T

    def compute_energy(self, first: Array, second: Array) -> Array:
        return -(matmul_float32(first, self._get_upper_triangle()) * second).sum(-1)


class Sparse(MatrixCoupling):
    """One weight per edge of a graph, or one matrix per edge between sites of several columns.

    Attributes:
        graph: The edges. They are static, like a shape.
    """

    graph: Graph = struct.field(pytree_node=False, kw_only=True)

    @property
    def edge_matrices(self) -> Array:
        """The weights as `(num_edges, first site width, second site width)`."""
        return self.weights[:, None, None] if self.weights.ndim == 1 else self.weights

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.multiply(self.graph.num_sites, self.edge_matrices.shape[1:]).tolist())

    def compute_matrix(self) -> Array:
        rows, columns = self.graph.num_sites
        _, height, width = self.edge_matrices.shape
        first, second = self.graph.edges.T
        zeros = jnp.zeros((rows, height, columns, width), self.weights.dtype)
        matrix = zeros.at[first, :, second].set(self.edge_matrices).reshape(self.shape)
        return matrix + matrix.T if self.is_lateral else matrix

    def _gather_edges(self, x: Array, end: int) -> Array:
        """Return `(num_edges, site width, rows)`. With rows last, the gather is vectorized."""
        shape = self.graph.num_sites[end], self.edge_matrices.shape[1 + end], -1
        return x.reshape(-1, x.shape[-1]).T.reshape(shape)[self.graph.edges[:, end]]

    def divide_weights(self, first: Array, second: Array) -> Self:
        products = self._gather_edges(first, 0) * self._gather_edges(second, 1).mT
        return self.replace(weights=self.weights / products.reshape(self.weights.shape))

    def _compute_messages(self, x: Array, end: int) -> Array:
        """Return each edge's contribution to the field at `end`, from `x` at its other end."""
        matrices = self.edge_matrices.mT if end else self.edge_matrices
        return (matrices[..., None] * self._gather_edges(x, 1 - end)[:, None]).sum(2)

    def compute_field(self, x: Array, target: int) -> Array:
        def sum_messages(end: int) -> Array:
            messages = self._compute_messages(x, end)
            total = jax.ops.segment_sum(
                messages, self.graph.edges[:, end], self.graph.num_sites[end]
            )
            return total.reshape(self.shape[end], -1).T.reshape(*x.shape[:-1], self.shape[end])

        if self.is_lateral:
            return sum_messages(0) + sum_messages(1)
        return sum_messages(self.ends.index(target))

    def compute_energy(self, first: Array, second: Array) -> Array:
        if first.shape[:-1] != second.shape[:-1]:
            return super().compute_energy(first, second)
        total = (self._compute_messages(first, 1) * self._gather_edges(second, 1)).sum((0, 1))
        return -total.reshape(first.shape[:-1])
