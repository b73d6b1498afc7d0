"""`RunFolder` with parameters that are not a library model."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from flax import struct

import ebm_jax as ebm
from tests import cases

ROWS = np.float32([[0, 1], [2, 3]])
ZEROS = np.zeros(2, np.float32)


@jax.tree_util.register_pytree_node_class
class CustomNode:
    def __init__(self, value):
        self.value = value

    def tree_flatten(self):
        return (self.value,), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


class Layer(struct.PyTreeNode):
    bias: Any
    activation: Any = struct.field(pytree_node=False, default=jnp.tanh)


def compute_loss(key, model, batch):
    return jnp.square(batch.values - sum(jax.tree.leaves(model))).sum(-1)


@pytest.fixture
def fit_and_resume(key, tmp_path):
    fit = partial(ebm.fit, key, ebm.descent(compute_loss, optax.sgd(0.1)), data=ROWS)

    def run_twice(model):
        fit(model, num_epochs=1, callbacks=[ebm.RunFolder(tmp_path)])
        resumed = fit(model, num_epochs=2, callbacks=[ebm.RunFolder(tmp_path, resume=True)])
        cases.assert_trees_equal(resumed.model, fit(model, num_epochs=2).model)
        return resumed.model

    return run_twice


@pytest.mark.parametrize(
    "model", [ZEROS, pytest.param({"a": [ZEROS], "b": {3: (ZEROS,)}}, marks=pytest.mark.slow)]
)
def test_pytree_run_resumes_and_its_model_loads(fit_and_resume, tmp_path, model):
    trained = fit_and_resume(model)
    cases.assert_trees_equal(ebm.load(tmp_path), trained)
    cases.assert_trees_equal(ebm.read_snapshots(tmp_path)[0], model)


def test_opaque_pytree_run_resumes_and_stores_arrays_by_path(fit_and_resume, tmp_path):
    with pytest.warns(UserWarning, match="cannot rebuild model.layer.activation"):
        trained = fit_and_resume({"layer": Layer(ZEROS), "node": CustomNode(ZEROS)})
    arrays = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    expected = {"model.layer.bias": trained["layer"].bias, "model.node.0": trained["node"].value}
    cases.assert_trees_equal(arrays, expected)
    with pytest.raises(ebm.InputError, match="cannot be rebuilt"):
        ebm.load(tmp_path, unit_types=[Layer])


def test_ambiguous_array_paths_are_rejected_before_training(fit_and_resume, tmp_path):
    with pytest.raises(ebm.InputError, match="two arrays have the path"):
        fit_and_resume({"a.b": ZEROS, "a": {"b": ZEROS}})
    assert not (tmp_path / "config.json").exists()
