from collections import OrderedDict
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from flax.core import FrozenDict

import ebm_jax as ebm
from ebm_jax.io import files
from ebm_jax.io.checkpoints import serialization
from ebm_jax.io.tabular.schema import Column
from ebm_jax.network import couplings
from tests import cases

STORED_FIELDS = {
    "Network": "layers couplings",
    "Dense": "weights ends strength",
    "Lateral": "weights ends strength site_widths",
    "Sparse": "weights ends strength graph",
    "Graph": "edges num_sites colors digest",
    "BeliefNet": "generative recognition top classes",
    "FeedForward": "stack classes dbm top_down",
    "Recommender": "network by sites levels centered",
    "Autoencoder": "visible encoder decoder input_scale activations",
    "Vae": "visible encoder decoder input_scale activations spread",
    "HopfieldNet": "spins is_zero_one network rule",
    "DenseMemory": "spins is_zero_one degree",
    "ModernMemory": "spins is_zero_one beta",
    "Bernoulli": "bias",
    "Categorical": "bias num_categories",
    "DoubleRelu": "bias variance_scale kink skew",
    "Frozen": "value",
    "Gaussian": "bias log_variance location scale",
    "Groups": "groups",
    "Isotropic": "bias log_variance location scale",
    "Multinomial": "bias num_categories count",
    "Relu": "bias variance_scale",
    "Spin": "bias",
}
X = np.float32([1, 2])


class Dense(NamedTuple):
    """A user's class with the name of a library class."""

    weights: Any


class Renamed(struct.PyTreeNode):
    offset: Any
    sizes: tuple = struct.field(pytree_node=False, default=(1, "a"))

    stored_names: ClassVar = {"offset": "bias"}


class UserCoupling(couplings.Coupling):
    pass


TREES = {
    "array": X,
    "tuple": (X, (2 * X,), None),
    "list": [X, [], (X, [X])],
    "dict": {"schema": X, "type": {"array": X, "items": {}}},
    "other keys": {2: X, 10: {("a", "b"): X}},
    "other mappings": OrderedDict(b=X, a=FrozenDict(c={"d": X})),
    "dtypes": (X.astype(jnp.bfloat16), X.astype(np.float16), X.astype(np.int32), X > 1),
    "classes": {"a": Dense(X), "b": couplings.Dense(X), "c": Renamed(X), "d": UserCoupling(X)},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_tags_and_stored_field_names_are_pinned():
    actual = {
        tag: " ".join(serialization.get_stored_names(cls).values())
        for tag, cls in serialization.STORED_TYPES.items()
    }
    assert actual == STORED_FIELDS


def test_every_concrete_unit_type_has_a_tag():
    exported = (getattr(ebm.units, name) for name in ebm.units.__all__)
    untagged = {x.__name__ for x in exported if x not in serialization.STORED_TYPES.values()}
    assert untagged == {"Units", "LinearUnits", "Moments"}


@pytest.mark.parametrize("tree", TREES.values(), ids=TREES)
@pytest.mark.parametrize("schema", [None, ebm.Schema((), 0)])
def test_pytree_round_trips_with_its_structure(path, tree, schema):
    ebm.save(path, tree, schema)
    loaded = ebm.load(path, unit_types=[Dense, Renamed, UserCoupling])
    assert jax.tree.structure(loaded) == jax.tree.structure(tree)
    for actual, expected in zip(jax.tree.leaves(loaded), jax.tree.leaves(tree), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert ebm.load_schema(path) == schema


def test_prng_key_and_python_scalar_round_trip(path, key):
    ebm.save(path, (key, 0.5))
    assert ebm.load(path) == (key, 0.5)


def test_file_uses_stored_names(path):
    ebm.save(path, Renamed(X))
    header, arrays = files.read_tensors(path, "model")
    assert list(header["fields"]) == ["bias", "sizes"]
    assert list(arrays) == ["model.bias"]


def test_user_class_is_not_replaced_by_library_class_of_same_name(path):
    ebm.save(path, Dense(X))
    with pytest.raises(ebm.InputError, match=r"unit_types=\[Dense\]"):
        ebm.load(path)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("model.safetensors", r"save\(path, model\)"),
        (None, r"save\(path, model\)"),
        (ebm.Schema((), 0), r"save\(path, model\)"),
        (Renamed(X, np.tanh), "cannot describe model.sizes"),
        ({"a.b": X, "a": {"b": X}}, "two arrays have the path model.a.b"),
    ],
)
def test_save_rejects_what_load_cannot_rebuild(path, model, message):
    with pytest.raises(ebm.InputError, match=message):
        ebm.save(path, model)
    assert not path.exists()


def test_save_rejects_swapped_arguments(path):
    with pytest.raises(ebm.InputError, match=r"save\(path, model\)"):
        ebm.save(cases.model_r()[0], path)


def test_stored_schema_layout_is_pinned(path):
    column = Column("a", 3, "bernoulli", ("no", "yes"), True, 0.0, 1.0)
    ebm.save(path, X, ebm.Schema((column,), 4))
    assert files.read_tensors(path, "model")[0]["schema"] == {
        "columns": [["a", 3, "bernoulli", ["no", "yes"], True, 0.0, 1.0]],
        "file_width": 4,
        "has_names": False,
        "alphabet": None,
        "missing_values": [],
        "label_column": None,
        "weight_column": None,
    }
