"""The devices and processes that share a computation.

The compiler shards the rows and chains, so results do not depend on the number of devices.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from ebm_jax.errors import InputError, require_count
from ebm_jax.sharding import ROW_AXIS

Devices = int | Literal["all"] | Sequence[Any] | None


def select_devices(devices: Any, is_local: bool = False) -> list[Any]:
    available = jax.local_devices() if is_local else jax.devices()
    if devices is None or (isinstance(devices, str) and devices == "all"):
        return available
    if np.ndim(devices) == 0:
        require_count("devices, unless it is 'all' or a list,", devices)
        if devices > len(available):
            count = f"{len(available)} ({available[0].platform})"
            raise InputError(f"{devices} devices were requested, but JAX sees {count}")
        return available[:devices]
    selected = list(devices)
    is_valid = selected and all(isinstance(x, jax.Device) for x in selected)
    if (
        not is_valid
        or len(set(selected)) < len(selected)
        or len({x.platform for x in selected}) > 1
    ):
        raise InputError(f"devices must list distinct JAX devices of one platform, got {devices!r}")
    if is_local and any(x.process_index != jax.process_index() for x in selected):
        raise InputError("only training can use the devices of other processes")
    return selected


def make_mesh(devices: Sequence[Any], axis_name: str) -> Mesh:
    return Mesh(np.array(devices), (axis_name,), axis_types=(AxisType.Auto,))


class DeviceMesh(NamedTuple):
    mesh: Mesh | None = None  # None is JAX's default device

    @classmethod
    def create(cls, devices: Devices, is_local: bool = False) -> "DeviceMesh":
        if devices is None:
            return cls()
        selected = select_devices(devices, is_local)
        processes = {device.process_index for device in selected}
        if processes != {jax.process_index()} and len(processes) < jax.process_count():
            raise InputError("devices must all be local, or include some from every process")
        return cls(make_mesh(selected, ROW_AXIS))

    @property
    def spans_processes(self) -> bool:
        return self.mesh is not None and self.mesh.is_multi_process

    @property
    def is_leader(self) -> bool:
        """Whether this process writes files and prints."""
        return not self.spans_processes or jax.process_index() == 0

    def replicate_to_devices(self, tree: Any) -> Any:
        if (mesh := self.mesh) is None:
            return tree
        replicated = NamedSharding(mesh, PartitionSpec())

        def replicate_array(x: Any) -> Any:
            if not isinstance(x, jax.Array) or x.sharding.device_set == replicated.device_set:
                return x
            copies = [jax.device_put(x, device) for device in mesh.local_devices]
            return jax.make_array_from_single_device_arrays(x.shape, replicated, copies)

        return jax.tree.map(replicate_array, tree)

    def use_mesh(self) -> Any:
        return nullcontext() if self.mesh is None else jax.set_mesh(self.mesh)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a program whose results are replicated, and return one copy of them."""
        if self.mesh is None:
            return function(*arguments)
        arguments = self.replicate_to_devices(arguments)
        with self.use_mesh():
            results = function(*arguments)
        return jax.tree.map(lambda x: x.addressable_data(0), results)

    def require_same(self, values: dict[str, Any]) -> None:
        leader, *others = self.all_gather(values)
        for name in (name for name in leader if any(x[name] != leader[name] for x in others)):
            raise InputError(f"every process needs the same key, data and options; {name} differs")

    def all_gather(self, value: Any) -> list[Any]:
        """Collect a JSON value from each process, the leader's first. All must call it."""
        if not self.spans_processes:
            return [value]
        text = json.dumps(value).encode()
        length = int(multihost_utils.process_allgather(np.int32(len(text))).max())
        padded = np.frombuffer(text.ljust(max(1 << length.bit_length(), 64)), np.uint8)
        return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


@contextmanager
def shard_inputs(devices: Devices, *trees: Any) -> Iterator[tuple[Any, ...]]:
    """Shard rows and chains over local `devices` in this context. Yield `trees` replicated."""
    device_mesh = DeviceMesh.create(devices, is_local=True)
    replicated = device_mesh.replicate_to_devices(trees)
    with device_mesh.use_mesh():
        yield replicated
