"""Pytree base classes, and operations that distinguish learned from frozen arrays."""

from collections.abc import Callable, Iterator
from dataclasses import fields
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

_MAX_REPR_ITEMS = 6


class Node(struct.PyTreeNode):
    """A pytree whose repr shows array shapes and omits fields that are None."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(repr=False, **options)

    def _get_repr_fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.repr}

    def __repr__(self) -> str:
        parts = (
            f"{name}={_summarize(x)}"
            for name, x in self._get_repr_fields().items()
            if x is not None
        )
        return f"{type(self).__name__}({', '.join(parts)})"


def _summarize(value: Any) -> str:
    if isinstance(value, Frozen):
        return _summarize(value.value)
    if type(value) in (tuple, list):
        ellipsis = [f"… {len(value)} in all"] * (len(value) > _MAX_REPR_ITEMS)
        return f"({', '.join([*map(_summarize, value[:_MAX_REPR_ITEMS]), *ellipsis])})"
    if not hasattr(value, "dtype") or not hasattr(value, "shape"):
        return repr(value)
    if value.shape == () and _is_concrete_number(value):
        return str(value)
    return f"{value.dtype}[{','.join(map(str, value.shape))}]"


def _is_concrete_number(array: Any) -> bool:
    if not isinstance(array, jax.Array):
        return isinstance(array, np.generic | np.ndarray)
    if isinstance(array, jax.core.Tracer) or array.is_deleted():
        return False
    return jnp.issubdtype(array.dtype, jnp.number)


class TypedNode(Node):
    """A pytree whose class is part of its structure.

    JAX compares dataclass structures by their fields alone, so `jit` could otherwise reuse a
    program compiled for Bernoulli units on spins.
    """

    node_type: type = struct.field(pytree_node=False, default=object, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        # Stores the class, not its name: rerunning a notebook cell redefines it under that name.
        object.__setattr__(self, "node_type", type(self))


class Frozen(Node):
    """Marks arrays as constants that no trainer updates. A new value causes no recompilation.

    Attributes:
        value: An array or a pytree of arrays.
    """

    value: Any


def _is_frozen(node: Any) -> bool:
    return isinstance(node, Frozen)


def filter_learned[Tree](tree: Tree) -> Tree:
    """Replace every `Frozen` node by None."""
    return jax.tree.map(lambda x: None if _is_frozen(x) else x, tree, is_leaf=_is_frozen)


def merge_learned[Tree](tree: Tree, learned: Any) -> Tree:
    """The inverse of `filter_learned`: take `Frozen` nodes from `tree`, the rest from `learned`."""
    return map_learned(lambda _, leaf: leaf, tree, learned)


def map_learned[Tree](function: Callable[..., Any], tree: Tree, *others: Any) -> Tree:
    """Like `jax.tree.map`, but only over learned arrays.

    Args:
        function: Takes one leaf from each tree.
        tree: A pytree, such as a model.
        *others: Pytrees with the same structure.

    Returns:
        A pytree like `tree`, with its `Frozen` nodes unchanged.
    """
    return jax.tree.map(
        lambda leaf, *rest: leaf if _is_frozen(leaf) else function(leaf, *rest),
        tree,
        *others,
        is_leaf=_is_frozen,
    )


def project_parameters[Tree](tree: Tree) -> Tree:
    """Enforce constraints by calling `projected()` on each outermost node that defines it."""

    def is_constrained(node: Any) -> bool:
        return callable(getattr(node, "projected", None))

    return jax.tree.map(
        lambda node: node.projected() if is_constrained(node) else node,
        tree,
        is_leaf=lambda node: is_constrained(node) or _is_frozen(node),
    )


def weight_mask(tree: Any) -> Any:
    """Select the weights of a model, for `optax.add_decayed_weights` and the like.

    Args:
        tree: A pytree of parameters.

    Returns:
        A pytree of the same structure, True for matrices and coupling weights and False for biases.
    """

    def is_weight(path: tuple, parameter: jax.Array) -> bool:
        return parameter.ndim > 1 or jax.tree_util.keystr(path).endswith(".weights")

    return jax.tree.map_with_path(is_weight, tree)


def get_learned_weights(model: Any) -> list[jax.Array]:
    learned = filter_learned(model)
    return list(compress(jax.tree.leaves(learned), jax.tree.leaves(weight_mask(learned))))


def get_layout(tree: Any) -> tuple[Any, list[tuple[int, ...]]]:
    """Return the structure and the leaf shapes of `tree`, for comparisons."""
    return jax.tree.structure(tree), [leaf.shape for leaf in jax.tree.leaves(tree)]


def flatten_children(tree: Any) -> tuple[dict[str, Any], Any]:
    """Flatten one level of a pytree node into its children by name, and its structure."""
    pairs, structure = jax.tree.flatten_with_path(tree, is_leaf=lambda node: node is not tree)
    return {jax.tree_util.keystr(path, simple=True): child for path, child in pairs}, structure


def iter_stored_names(tree: Any, prefix: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the dotted path of each leaf. A node's `stored_names` overrides its field names."""
    if jax.tree_util.all_leaves([tree]):
        yield ".".join(filter(None, prefix))
        return
    stored_names = getattr(tree, "stored_names", {})
    for name, child in flatten_children(tree)[0].items():
        yield from iter_stored_names(child, (*prefix, stored_names.get(name, name)))
