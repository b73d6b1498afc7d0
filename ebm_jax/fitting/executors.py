"""The compiled programs of training: stage initialization, and segments of one run or many."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec
from jax.tree_util import Partial

from ebm_jax import sharding
from ebm_jax.fitting.batches import Segment, get_batch
from ebm_jax.runtime import cpu, devices
from ebm_jax.runtime.devices import DeviceMesh
from ebm_jax.training.state import TrainState, state_specs


class SegmentInputs(NamedTuple):
    step: Partial  # a pytree, so that its settings are arguments and not constants
    key: Array
    state: TrainState
    segment: Segment


# Returns, for each item, the state after its segment and the info of each step.
SegmentExecutor = Callable[[str | None, Sequence[SegmentInputs]], list[tuple[TrainState, Any]]]


def as_partial(function: Callable[..., Any]) -> Partial:
    return function if isinstance(function, Partial) else Partial(function)


@partial(jax.jit, static_argnums=0)
def init_stage(binarize: str | None, init: Partial, key: Array, model: Any, segment: Any) -> Any:
    init_key, batch_key = jax.random.split(key)
    batch = get_batch(batch_key, model, segment, 0, binarize)
    return sharding.replicate(init(init_key, model, batch))


@partial(jax.jit, static_argnums=0)
def train_segment(binarize: str | None, inputs: SegmentInputs) -> tuple[TrainState, Any]:
    """The trip count is traced, so results are bitwise identical wherever the loop is split."""
    step, key, state, segment = inputs

    @jax.jit  # one trace serves both `eval_shape` and the loop
    def update(state: TrainState, index: Array) -> tuple[TrainState, Any]:
        batch_key = jax.random.fold_in(key, state.step)
        state, info = step(state, get_batch(batch_key, state.model, segment, index, binarize))
        return sharding.constrain_sharding(state, state_specs(state, sharding.ROW_AXIS)), info

    def update_and_log(index: Array, carry: tuple[TrainState, Any]) -> tuple[TrainState, Any]:
        state, info = update(carry[0], index)
        return state, jax.tree.map(lambda log, value: log.at[index].set(value), carry[1], info)

    zero = jnp.zeros((), jnp.int32)
    shapes = jax.eval_shape(update, state, zero)[1]
    logs = jax.tree.map(lambda x: jnp.zeros((len(segment.weights), *x.shape), x.dtype), shapes)
    length = jnp.int32(segment.length)
    return sharding.replicate(jax.lax.fori_loop(zero, length, update_and_log, (state, logs)))


@partial(cpu.jit, static_argnums=0)  # only the outermost jit may have compiler options
def _train_one(binarize: str | None, inputs: SegmentInputs) -> tuple[TrainState, Any]:
    return train_segment(binarize, inputs)


def make_sequential_executor(device_mesh: DeviceMesh) -> SegmentExecutor:
    """Train the runs one at a time, each on all devices of the mesh."""
    return lambda binarize, items: [
        device_mesh.call(partial(_train_one, binarize), inputs) for inputs in items
    ]


def estimate_memory(binarize: str | None, inputs: SegmentInputs) -> int:
    """Return the bytes that one run's segment needs, excluding data shared between runs."""
    usage: Any = train_segment.lower(binarize, inputs).compile().memory_analysis()
    shared = inputs.segment.rows.nbytes if inputs.segment.is_resident else 0
    arrays = usage.argument_size_in_bytes + usage.output_size_in_bytes - shared
    return 2 * arrays + usage.temp_size_in_bytes  # states exist both stacked and separately


class _SharedInputs(NamedTuple):
    """Unmapped inputs. A mapped step would make each `cond` evaluate both branches."""

    step: np.ndarray
    length: int
    rows: Array | None


@partial(cpu.jit, static_argnums=0)
def _train_stacked(binarize: str | None, stacked: SegmentInputs, shared: _SharedInputs) -> Any:
    def train(inputs: SegmentInputs) -> tuple[TrainState, Any]:
        rows = inputs.segment.rows if shared.rows is None else shared.rows
        segment = inputs.segment._replace(rows=rows, length=shared.length)
        state = inputs.state.replace(step=shared.step)
        return train_segment(binarize, inputs._replace(state=state, segment=segment))

    return jax.vmap(train)(stacked)


_stack = jax.jit(lambda trees: jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees))


def _unstack(tree: Any, count: int) -> list[Any]:
    return [jax.tree.map(lambda x, i=i: x[i], tree) for i in range(count)]


_unstack_on_device = jax.jit(_unstack, static_argnums=1)


class VectorizedExecutor:
    """Trains up to `width` runs at the same step in one `vmap`, sharded over the devices."""

    def __init__(self, device_list: Sequence[Any], width: int) -> None:
        mesh = devices.make_mesh(device_list, "runs")
        self._device_mesh = DeviceMesh(mesh)
        self._sharding = NamedSharding(mesh, PartitionSpec("runs"))
        self._first_device = device_list[0]
        self._width = width
        self._cached_rows: tuple[Any, Any] = (None, None)  # the source, and its replicas

    def _get_shared_rows(self, segments: list[Segment]) -> Array | None:
        rows = segments[0].rows
        if any(segment.rows is not rows or not segment.is_resident for segment in segments):
            return None
        if self._cached_rows[0] is not rows:
            self._cached_rows = rows, self._device_mesh.replicate_to_devices(rows)
        return self._cached_rows[1]

    def __call__(self, binarize: str | None, items: Sequence[SegmentInputs]) -> list[Any]:
        padding = self._width - len(items)
        segments = [item.segment for item in items] + [items[-1].segment] * padding
        rows = self._get_shared_rows(segments)
        shared = _SharedInputs(np.asarray(items[0].state.step), segments[0].length, rows)
        if rows is not None:
            segments = [segment._replace(rows=None) for segment in segments]
        arguments = jax.device_put([item[:3] for item in items], self._first_device)
        step, key, state = _stack(arguments + arguments[-1:] * padding)
        stacked = SegmentInputs(step, key, state, jax.tree.map(lambda *x: np.stack(x), *segments))
        states, infos = _train_stacked(binarize, jax.device_put(stacked, self._sharding), shared)
        states = _unstack_on_device(jax.device_put(states, self._first_device), self._width)
        return list(zip(states, _unstack(jax.device_get(infos), len(items)), strict=False))
