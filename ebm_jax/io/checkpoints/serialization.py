"""Conversion between a pytree and its stored form: a JSON description and arrays named by path."""

import dataclasses
import json
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.core import FrozenDict

from ebm_jax import units
from ebm_jax.errors import InputError
from ebm_jax.models import autoencoder, dbn, feedforward, hopfield, recommender, vae
from ebm_jax.network import Network, couplings, graph

# The tags are part of the file format: a class may be renamed, but its tag may not. To rename a
# field, give the class an attribute `stored_names = {field name: stored name}`.
STORED_TYPES: dict[str, type] = {
    "Network": Network,
    "Dense": couplings.Dense,
    "Lateral": couplings.Lateral,
    "Sparse": couplings.Sparse,
    "Graph": graph.Graph,
    "BeliefNet": dbn.BeliefNet,
    "FeedForward": feedforward.FeedForward,
    "Recommender": recommender.Recommender,
    "Autoencoder": autoencoder.Autoencoder,
    "Vae": vae.Vae,
    "HopfieldNet": hopfield.HopfieldNet,
    "DenseMemory": hopfield.DenseMemory,
    "ModernMemory": hopfield.ModernMemory,
    "Bernoulli": units.Bernoulli,
    "Categorical": units.Categorical,
    "DoubleRelu": units.DoubleRelu,
    "Frozen": units.Frozen,
    "Gaussian": units.Gaussian,
    "Groups": units.Groups,
    "Isotropic": units.Isotropic,
    "Multinomial": units.Multinomial,
    "Relu": units.Relu,
    "Spin": units.Spin,
}
_TAGS = {cls: tag for tag, cls in STORED_TYPES.items()}
_MAPPING_TYPES: dict[str, Any] = {cls.__name__: cls for cls in (dict, OrderedDict, FrozenDict)}
ARRAY_TYPES = (jax.Array, np.ndarray, np.generic, jax.ShapeDtypeStruct)


def get_stored_names(cls: Any) -> dict[str, str]:
    """Map each field name of a dataclass or NamedTuple to its name in files."""
    names = cls._fields if issubclass(cls, tuple) else [x.name for x in dataclasses.fields(cls)]
    overrides = getattr(cls, "stored_names", {})
    return {name: overrides.get(name, name) for name in names if name != "node_type"}


class SerializedTree:
    """The stored form of `tree`.

    Attributes:
        description: A JSON value from which `deserialize_tree` rebuilds the tree. If `exact` is
            False it omits container types, and serves only to compare classes and static fields.
        arrays: The arrays, by their path below `root`.
        opaque_paths: The nodes that cannot be rebuilt, such as functions. Their arrays are stored.
    """

    def __init__(self, tree: Any, root: str = "model", *, exact: bool = True) -> None:
        self._exact = exact
        self.arrays: dict[str, Any] = {}
        self.opaque_paths: list[str] = []
        self.description = self._describe(tree, root)

    def _describe_all(self, children: Iterable[tuple[Any, Any]], path: str) -> dict[str, Any]:
        return {str(key): self._describe(child, f"{path}.{key}") for key, child in children}

    def _describe(self, node: Any, path: str) -> Any:
        cls = type(node)
        if node is None or isinstance(node, bool | int | float | str):
            return node
        if isinstance(node, ARRAY_TYPES):
            if path in self.arrays:
                raise InputError(f"two arrays have the path {path}; remove the dots from dict keys")
            if isinstance(node, jax.Array) and jnp.issubdtype(node.dtype, jax.dtypes.prng_key):
                self.arrays[path] = jax.random.key_data(node)
                return {"array": path, "prng": str(jax.random.key_impl(node))}
            self.arrays[path] = node
            return {"array": path}
        if dataclasses.is_dataclass(cls) or (self._exact and hasattr(cls, "_fields")):
            fields = ((new, getattr(node, old)) for old, new in get_stored_names(cls).items())
            marker = {"is_user_type": True} if self._exact and cls not in _TAGS else {}
            tag = _TAGS.get(cls, cls.__name__)
            return {"type": tag, "fields": self._describe_all(fields, path), **marker}
        if isinstance(node, tuple | list):
            items = list(self._describe_all(enumerate(node), path).values())
            return {"list": items} if self._exact and cls is list else items
        has_string_keys = cls is dict and all(isinstance(key, str) for key in node)
        if has_string_keys or (isinstance(node, dict) and not self._exact):
            return {"items": self._describe_all(sorted(node.items()), path)}
        if cls in _MAPPING_TYPES.values():
            pairs = [[self._describe(x, f"{path}.{key}") for x in (key, node[key])] for key in node]
            return {"mapping": cls.__name__, "pairs": pairs}
        self.opaque_paths.append(f"{path} (a {cls.__name__})")
        for key_path, leaf in jax.tree.leaves_with_path(node):
            if key_path:
                suffix = jax.tree_util.keystr(key_path, simple=True, separator=".")
                self._describe(leaf, f"{path}.{suffix}")
        return {"opaque": self.opaque_paths[-1]}


def deserialize_tree(description: Any, arrays: dict, user_types: Iterable[type]) -> Any:
    """Rebuild a tree. Only the classes in `STORED_TYPES` and `user_types` are instantiated."""
    user_classes = {_TAGS.get(cls, cls.__name__): cls for cls in user_types}
    # In a file that marks no user type, a user's class may have the name of a library class.
    has_markers = '"is_user_type"' in json.dumps(description)
    unmarked_classes = STORED_TYPES if has_markers else STORED_TYPES | user_classes

    def build_node(node: Any) -> Any:
        match node:
            case [*items] | {"tuple": items}:
                return tuple(map(build_node, items))
            case {"list": items}:
                return list(map(build_node, items))
            case {"items": items}:
                return {key: build_node(child) for key, child in items.items()}
            case {"mapping": name, "pairs": pairs}:
                return _MAPPING_TYPES[name](dict(build_node(pairs)))
            case {"array": path, "prng": implementation}:
                return jax.random.wrap_key_data(arrays[path], impl=implementation)
            case {"array": path}:  # float32 and float64 follow `jax_enable_x64`
                return jnp.asarray(arrays[path], float if arrays[path].dtype.char in "fd" else None)
            case {"opaque": path}:
                raise InputError(
                    f"{path} cannot be rebuilt from a file. Resume the run with `fit` to get the "
                    "model, or read its arrays by path with safetensors.numpy.load_file"
                )
            case dict():
                tag = node["type"]
                classes = user_classes if "is_user_type" in node else unmarked_classes
                if (cls := classes.get(tag)) is None:
                    raise InputError(
                        f"it uses the class {tag}; call ebm.load(path, unit_types=[{tag}])"
                    )
                names = {stored: name for name, stored in get_stored_names(cls).items()}
                return cls(**{names[key]: build_node(x) for key, x in node["fields"].items()})
        return node

    return build_node(description)
