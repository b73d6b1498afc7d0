"""Sequential updates of a laterally coupled layer, by site or by graph color.

Arrays here have the chain axis last, so that reading one site is a contiguous vector load.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ebm_jax.network import graph
from ebm_jax.network.couplings import Coupling, Sparse
from ebm_jax.network.products import matmul_float32
from ebm_jax.units import Units

Update = Callable[[Units, Array, Array, Array | None], Array]  # (units, key, field, current)

_BLOCK_COLUMNS = 64
_MAX_UNROLLED_DEGREE = 32


class SweepPlan(NamedTuple):
    """The constants of a sweep. Arrays are `(width, chains)`."""

    units: Units
    coupling: Coupling
    update: Update
    external_field: Array | None
    is_clamped: Array | None

    def update_columns(
        self, key: Array, units: Units, lateral_field: Array, old: Array, columns: Array
    ) -> Array:
        """Return new standardized values for `columns`, given their unscaled lateral field."""
        field = self.coupling.apply_strength(lateral_field)
        if self.external_field is not None:
            field += self.external_field[columns]
        new = units.standardize(self.update(units, key, field.T, units.unstandardize(old.T))).T
        return new if self.is_clamped is None else jnp.where(self.is_clamped[columns], old, new)


def run_sweeps(key: Array, plan: SweepPlan, z: Array, num_sweeps: int | Array) -> Array:
    """Update each site of the standardized state `z`, `(width, chains)`, `num_sweeps` times."""
    if isinstance(plan.coupling, Sparse):
        return _sweep_by_color(key, plan, plan.coupling, z, num_sweeps)
    matrix = plan.coupling.compute_matrix()

    def sweep(index: Array, z: Array) -> Array:
        for start, part in plan.units.parts():
            part_key = jax.random.fold_in(jax.random.fold_in(key, index), start)
            z = _sweep_by_site(part_key, plan, matrix, part, start, z)
        return z

    return jax.lax.fori_loop(0, num_sweeps, sweep, z)


def _sweep_by_site(
    key: Array, plan: SweepPlan, matrix: Array, part: Units, start: int, z: Array
) -> Array:
    """Update the sites of one part in random order.

    A block of sites gets its field from one matrix product. Each site then corrects it only for
    the changes within the block.
    """
    site_width = part.width // part.num_sites
    num_blocks = -(-part.num_sites // max(_BLOCK_COLUMNS // site_width, 1))
    shape = num_blocks, -(-part.num_sites // num_blocks)
    order_key, key = jax.random.split(key)
    order = jnp.resize(jax.random.permutation(order_key, part.num_sites), shape)
    is_padding = jnp.arange(np.prod(shape)).reshape(shape) >= part.num_sites

    def update_block(z: Array, inputs: tuple[Array, ...]) -> tuple[Array, None]:
        keys, sites, is_padding = inputs
        columns = start + sites[:, None] * site_width + jnp.arange(site_width)
        rows = matrix[columns]
        field = matmul_float32(rows, z)
        block_weights = rows[..., columns.ravel()]
        before = z[columns]

        def update_site(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            after, change = carry
            site_field = field[i] + matmul_float32(block_weights[i], change.reshape(-1, z.shape[1]))
            units = part.subset(columns[i] - start)
            new = plan.update_columns(keys[i], units, site_field, before[i], columns[i])
            new = jnp.where(is_padding[i], before[i], new)
            return after.at[i].set(new), change.at[i].set(new - before[i])

        after, _ = jax.lax.fori_loop(0, shape[1], update_site, (before, jnp.zeros_like(before)))
        return z.at[columns].set(after, unique_indices=True), None

    return jax.lax.scan(update_block, z, (jax.random.split(key, shape), order, is_padding))[0]


def _sweep_by_color(
    key: Array, plan: SweepPlan, coupling: Sparse, z: Array, num_sweeps: int | Array
) -> Array:
    """Update one color at a time, with the sites sorted so that each block is one slice."""
    matrices = coupling.edge_matrices
    num_chains = z.shape[1]
    width = matrices.shape[1]
    arc_weights = jnp.concatenate([matrices, matrices.mT, jnp.zeros((1, width, width), z.dtype)])
    blocks = [
        (start, part, block)
        for start, part in plan.units.parts()
        for block in graph.make_color_blocks(
            coupling.graph, start // width + np.arange(part.num_sites)
        )
    ]
    order = np.concatenate([block.sites for *_, block in blocks])
    sorted_index = np.argsort(order).astype(np.int32)
    steps = []
    for start, part, block in blocks:
        columns = (block.sites[:, None] * width + np.arange(width)).ravel()
        inputs = arc_weights[block.arcs][..., None], sorted_index[block.neighbors]
        steps.append((sorted_index[block.sites[0]], part.subset(columns - start), columns, inputs))

    def sweep(index: Array, z: Array) -> Array:
        keys = jax.random.split(jax.random.fold_in(key, index), len(steps))
        for block_key, (first, units, columns, inputs) in zip(keys, steps, strict=True):
            old = z[first : first + units.num_sites]
            field = _sum_neighbors(*inputs, z).reshape(-1, num_chains)
            new = plan.update_columns(block_key, units, field, old.reshape(field.shape), columns)
            z = jax.lax.dynamic_update_slice_in_dim(z, new.reshape(old.shape), first, 0)
        return z

    z = jax.lax.fori_loop(0, num_sweeps, sweep, z.reshape(-1, width, num_chains)[order])
    return z[sorted_index].reshape(-1, num_chains)


def _sum_neighbors(weights: Array, neighbors: np.ndarray, z: Array) -> Array:
    def compute_terms(weights: Array, neighbors: np.ndarray) -> Array:
        values = z.at[neighbors].get(mode="promise_in_bounds")
        return (weights * values[..., None, :, :]).sum(-2)

    if not 0 < len(neighbors) <= _MAX_UNROLLED_DEGREE:
        return compute_terms(weights, neighbors).sum(0)
    first, *rest = map(compute_terms, weights, neighbors)  # unrolled, it fuses with the draw
    return sum(rest, first)
