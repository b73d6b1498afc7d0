"""Sharding annotations for the pure functions. On one device they have no effect."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

from ebm_jax.errors import InputError
from ebm_jax.trees import flatten_children

ROW_AXIS = "ebm_jax_rows"  # the mesh axis over which the host loops shard rows and chains


def require_axis(axis_name: Hashable) -> None:
    try:
        jax.lax.axis_size(axis_name)
    except NameError:
        raise InputError(
            f"axis_name={axis_name!r} requires an enclosing pmap or shard_map; fit takes devices="
        ) from None


def make_row_spec(x: Any, axis_name: Hashable) -> PartitionSpec:
    """Shard a `(..., rows, columns)` array by rows, and replicate a vector or scalar."""
    return PartitionSpec(*[None] * (x.ndim - 2), axis_name) if x.ndim > 1 else PartitionSpec()


def make_chain_specs(tree: Any, axis_name: Hashable, is_chains: bool = False) -> Any:
    """Shard the fields named `chains`, or listed in a node's `chain_fields`; replicate the rest."""
    if jax.tree_util.all_leaves([tree]):
        return make_row_spec(tree, axis_name) if is_chains else PartitionSpec()
    children, structure = flatten_children(tree)
    chain_fields = getattr(tree, "chain_fields", children if is_chains else ("chains",))
    specs = (make_chain_specs(x, axis_name, name in chain_fields) for name, x in children.items())
    return structure.unflatten(specs)


def constrain_sharding(tree: Any, specs: Any) -> Any:
    """Request this layout from the compiler if a host loop's mesh is active."""
    has_mesh = ROW_AXIS in jax.sharding.get_abstract_mesh().axis_names
    return jax.lax.with_sharding_constraint(tree, specs) if has_mesh else tree


def split_rows(tree: Any) -> Any:
    return constrain_sharding(tree, jax.tree.map(lambda x: make_row_spec(x, ROW_AXIS), tree))


def replicate(tree: Any) -> Any:
    return constrain_sharding(tree, PartitionSpec())


def mark_varying(tree: Any, reference: Array) -> Any:
    """Under `shard_map`, type `tree` as varying over the same mesh axes as `reference`.

    A loop carry needs that type from the start, and gradients with respect to values without it
    are summed over the devices.
    """
    always = jnp.ones_like(reference, bool, shape=())
    return jax.tree.map(lambda x: jnp.where(always, x, x), tree)
