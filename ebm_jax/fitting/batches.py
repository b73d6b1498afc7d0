"""The minibatches of a run, prepared many steps at a time."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from ebm_jax import noise, sharding
from ebm_jax.base import Model
from ebm_jax.data import Cases, Data, DataSummary, RowView, get_memmap, iter_chunks, take_rows
from ebm_jax.fitting.run import Plan
from ebm_jax.runtime import cpu
from ebm_jax.runtime.devices import DeviceMesh
from ebm_jax.sampling import missing
from ebm_jax.training.batch import Batch

_MAX_SEGMENT_STEPS = 1024
_MAX_RESIDENT_BYTES = 2**29  # larger data stays on the host and is streamed by segment
_MEMMAP_DIVISOR = 4  # a lower limit for files keeps memory nearly independent of their size
_SEGMENT_BYTES = 2**25


class Segment(NamedTuple):
    """Consecutive batches, padded to a fixed capacity so that every `length` shares one program."""

    rows: Any  # all the data; or, without `indices`, (capacity, at least the batch size, columns)
    indices: np.ndarray | None  # (capacity, batch size)
    weights: np.ndarray
    importance: np.ndarray
    labels: np.ndarray | None
    length: int
    imputation_sweeps: np.ndarray | None  # None if no value is missing

    @property
    def is_resident(self) -> bool:
        return self.indices is not None


def _pack_rows(rows: Data, index: slice | np.ndarray, fits_int8: bool) -> np.ndarray:
    """Return rows in their device dtype: one byte where that is lossless, and otherwise float."""
    if rows.dtype.itemsize == 1:
        return take_rows(rows, index, rows.dtype)
    values = take_rows(rows, index)  # rounded to float first, as they were for `fits_int8`
    with np.errstate(invalid="ignore"):  # held-out rows may not fit, and are never used
        return values.astype(np.int8) if fits_int8 else values


class DeviceDataCache:
    """Keeps the latest table on the device, so that the runs of a sweep share one copy."""

    def __init__(self) -> None:
        self._latest: tuple[Data, Array] | None = None

    def load(self, rows: Data, fits_int8: bool) -> Array:
        dtype = _pack_rows(rows, slice(1), fits_int8).dtype
        if (latest := self._latest) is None or latest[0] is not rows or latest[1].dtype != dtype:
            packed = cpu.allocate_aligned(rows.shape, dtype)
            for chunk in iter_chunks(rows):
                packed[chunk] = _pack_rows(rows, chunk, fits_int8)
            latest = self._latest = rows, jax.device_put(packed)
        return latest[1]


class BatchLoader:
    def __init__(
        self,
        plan: Plan,
        cases: Cases,
        summary: DataSummary,
        device_mesh: DeviceMesh,
        cache: DeviceDataCache | None,
    ) -> None:
        self.cases = cases
        self._plan = plan
        self._device_mesh = device_mesh
        self._fits_int8 = summary.fits_int8
        has_missing = summary.is_incomplete.any()
        self._sweeps = np.asarray(missing.DEFAULT_SWEEPS, np.int32) if has_missing else None
        self._epoch_order: tuple[int, np.ndarray] | None = None
        rows = cases.rows
        self._table, self._table_indices = (
            rows.source if isinstance(rows, RowView) else (rows, None)
        )
        self._resident = None
        row_bytes = _pack_rows(rows, slice(1), self._fits_int8).nbytes
        limit = _MAX_RESIDENT_BYTES // (1 if get_memmap(rows) is None else _MEMMAP_DIVISOR)
        if self._table.shape[0] * row_bytes <= limit and not device_mesh.spans_processes:
            table = (cache or DeviceDataCache()).load(self._table, self._fits_int8)
            self._resident = device_mesh.replicate_to_devices(table)
            row_bytes = 8  # an index and a weight
        if cases.labels is not None:
            row_bytes += cases.labels[0].nbytes
        max_steps = _SEGMENT_BYTES // (row_bytes * plan.batch_size)
        self.capacity = max(1, min(max_steps, _MAX_SEGMENT_STEPS))

    def _get_order(self, epoch: int) -> np.ndarray:
        """Return the row indices of an epoch's batches. The last batch is padded with repeats."""
        plan = self._plan
        if self._epoch_order is None or self._epoch_order[0] != epoch:
            order = np.arange(plan.steps_per_epoch * plan.batch_size)
            if plan.shuffle:
                np.random.default_rng([*plan.seed, epoch]).shuffle(order[: plan.num_rows])
            order[plan.num_rows :] = order[: len(order) - plan.num_rows]
            self._epoch_order = epoch, order.reshape(-1, plan.batch_size)
        return self._epoch_order[1]

    def _pad(self, array: np.ndarray) -> np.ndarray:
        padded = np.zeros((self.capacity, *array.shape[1:]), array.dtype)
        padded[: len(array)] = array
        return padded

    def _read_rows(self, indices: np.ndarray) -> np.ndarray:
        rows = _pack_rows(self._table, indices.ravel(), self._fits_int8)
        return self._pad(rows.reshape(*indices.shape, -1))

    def _stream_rows(self, indices: np.ndarray) -> Any:
        """Read a segment's rows. Each process reads only those of its own devices."""
        if (mesh := self._device_mesh.mesh) is None:
            return self._read_rows(indices)
        divisible = np.pad(indices, ((0, 0), (0, -indices.shape[1] % mesh.size)), "edge")
        return jax.make_array_from_callback(
            (self.capacity, divisible.shape[1], self._table.shape[1]),
            NamedSharding(mesh, PartitionSpec(None, sharding.ROW_AXIS)),
            lambda shard: self._read_rows(divisible[:, shard[1]]),  # type: ignore[index]
        )

    def load_segment(self, start: int, length: int) -> Segment:
        plan = self._plan
        period = plan.steps_per_epoch
        stop = start + length
        epoch_starts = range(start - start % period, stop, period)
        indices = np.concatenate(
            [self._get_order(x // period)[max(start - x, 0) : stop - x] for x in epoch_starts]
        )
        offsets = np.arange(start, stop)[:, None] % period * plan.batch_size
        is_real = offsets + np.arange(plan.batch_size) < plan.num_rows
        weights = self.cases.weights[indices] * is_real
        weights = weights.astype(jax.dtypes.canonicalize_dtype(float))
        importance = (weights.sum(1) / is_real.sum(1)).astype(weights.dtype)
        labels = None if self.cases.labels is None else self._pad(self.cases.labels[indices])
        rest = self._pad(weights), self._pad(importance), labels, length, self._sweeps
        indices = indices if self._table_indices is None else self._table_indices[indices]
        if self._resident is None:
            return Segment(self._stream_rows(indices), None, *rest)
        return Segment(self._resident, self._pad(indices.astype(np.int32)), *rest)


def get_batch(key: Array, model: Model, segment: Any, index: Any, binarize: str | None) -> Batch:
    """Return one batch of the segment, binarized and imputed."""
    if segment.is_resident:
        values = segment.rows.at[segment.indices[index]].get(mode="promise_in_bounds")
    else:
        values = segment.rows[index, : segment.weights.shape[1]]
    values = sharding.split_rows(values.astype(float))
    if binarize is not None:
        threshold = noise.uniform(key, values.shape) if binarize == "sample" else 0.5
        values = model.visible.binarize(values, threshold)
    if segment.imputation_sweeps is not None:
        values = missing.fill(jax.random.fold_in(key, 1), model, values, segment.imputation_sweeps)
    labels = None if segment.labels is None else segment.labels[index]
    return Batch(values, segment.weights[index], segment.importance[index], labels)
