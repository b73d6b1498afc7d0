"""Layer-wise training of a belief network with any RBM trainer."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network
from ebm_jax.base import RbmStack
from ebm_jax.errors import InputError, require_choice
from ebm_jax.network import Network
from ebm_jax.sampling import ancestral
from ebm_jax.training.batch import Batch
from ebm_jax.training.state import KeyStream, Trainer, TrainState, get_stream_keys
from ebm_jax.units import Groups


def _duplicate_layer(model: Network, index: int) -> Network:
    """Return the RBM with two copies of one layer, each with half the weights."""
    layers = list(model.layers)
    layers[index] = Groups.create(layers[index], layers[index])
    return network.stack(layers, [jnp.concatenate([model.couplings[0].matrix / 2] * 2, index)])


def _merge_copies(model: Network, index: int) -> Network:
    """Invert `_duplicate_layer`. Averaging the copies after each update keeps them tied."""
    layers: list[Any] = list(model.layers)
    layers[index] = jax.tree.map(lambda a, b: (a + b) / 2, *layers[index].groups)
    return network.stack(layers, [jnp.add(*jnp.split(model.couplings[0].matrix, 2, index))])


def greedy(
    trainer: Trainer,
    layer: int,
    *,
    inputs: str = "sample",
    for_dbm: bool = False,
    axis_name: Hashable = None,
) -> Trainer:
    """Build a trainer that applies an RBM trainer to one RBM of a belief network.

    It ties that RBM's recognition and generative weights, so use it before `up_down`.

    Args:
        trainer: An RBM trainer, such as `cd()`.
        layer: The index of the RBM, from 0 at the bottom.
        inputs: "sample" trains on samples from the layers below, which improves the variational
            bound. "mean" trains on their means, as in Hinton's recipes.
        for_dbm: Duplicate the lowest RBM's visible layer and the highest RBM's hidden layer, so
            that `dbm.from_stack` can halve all weights (Salakhutdinov and Hinton 2009).
        axis_name: The `axis_name` of `trainer`, so that each device samples its own inputs.

    Returns:
        A trainer of belief networks.
    """
    require_choice("inputs", inputs, ("sample", "mean"))

    def find_duplicated_layer(model: RbmStack) -> int | None:
        depth = len(model.to_rbms())
        return {0: 0, depth - 1: 1}.get(layer) if for_dbm and depth > 1 else None

    def extract_rbm(model: RbmStack) -> Network:
        if not isinstance(model, RbmStack) or not 0 <= layer < len(model.to_rbms()):
            raise InputError(f"greedy requires a belief network with an RBM at index {layer}")
        rbm = model.to_rbms()[layer]
        index = find_duplicated_layer(model)
        return rbm if index is None else _duplicate_layer(rbm, index)

    def insert_rbm(model: RbmStack, state: TrainState) -> TrainState:
        rbms = model.to_rbms()
        index = find_duplicated_layer(model)
        rbms[layer] = state.model if index is None else _merge_copies(state.model, index)
        return state.replace(model=model.with_rbms(rbms))

    def make_input(keys: Array, model: RbmStack, rows: Batch | ArrayLike) -> Batch:
        batch = Batch.of(rows)
        key = keys[KeyStream.LAYER_INPUT] if inputs == "sample" else None
        values = ancestral.propagate(key, model.recognition, batch.values, range(layer + 1))[-1]
        if layer == len(model.recognition.layers) - 1:
            values = model.make_top_input(keys[KeyStream.LABEL], values, batch.labels)
        is_duplicated = find_duplicated_layer(model) == 0
        return batch.replace(values=jnp.tile(values, 2) if is_duplicated else values)

    def init(
        key: Array, model: RbmStack, batch: Batch | ArrayLike, num_steps: ArrayLike = jnp.inf
    ) -> TrainState:
        input_key, key = jax.random.split(key)
        rbm = extract_rbm(model)
        batch = make_input(jax.random.split(input_key, len(KeyStream)), model, batch)
        return insert_rbm(model, trainer.init(key, rbm, batch, num_steps))

    def step(state: TrainState, batch: Batch | ArrayLike) -> tuple[TrainState, Any]:
        batch = make_input(get_stream_keys(state, axis_name), state.model, batch)
        new, info = trainer.step(state.replace(model=extract_rbm(state.model)), batch)
        return insert_rbm(state.model, new), info

    return Trainer(init, step)
