"""The run directory, which stays consistent at whatever point the process is killed."""

import json
import platform
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict

import filelock
import jax
import numpy as np

import ebm_jax
from ebm_jax.base import Model
from ebm_jax.data import Data
from ebm_jax.diagnostics.statistics import hash_rows
from ebm_jax.errors import BusyError, InputError, require_positive
from ebm_jax.fitting.run import Callback, Run
from ebm_jax.io import files
from ebm_jax.io.checkpoints import checkpoint, model_file
from ebm_jax.io.checkpoints.serialization import SerializedTree
from ebm_jax.io.tabular.schema import Schema

CONFIG_NAME = "config.json"
_HASHES_NAME = "hashes.safetensors"
_HISTORY_NAME = "metrics.jsonl"
_MAX_CHECKPOINTS = 2
_STEP_DIGITS = 10


class _Config(TypedDict):
    settings: dict


def read_config(directory: str | PathLike) -> dict[str, Any] | None:
    """Return the content of `config.json`, or None if `directory` contains no run."""
    path = Path(directory, CONFIG_NAME)
    return files.read_json(path, _Config) if path.is_file() else None


def read_hashes(path: str | PathLike) -> np.ndarray | None:
    """Return the hashes of the training rows, given a run directory or its model file."""
    path = model_file.get_run_file(path, _HASHES_NAME)
    with files.wrap_decode_errors(path):
        return files.read_tensors(path, "hashes")[1]["rows"] if path.is_file() else None


def read_history(directory: str | PathLike) -> list[dict[str, Any]]:
    path = Path(directory, _HISTORY_NAME)
    lines = path.read_bytes().splitlines() if path.is_file() else []
    with files.wrap_decode_errors(path):
        return [files.decode_json(line, checkpoint.HistoryRecord) for line in lines]


def _find_step_files(directory: Path) -> dict[int, Path]:
    """Return the checkpoint or snapshot files in `directory` by step, in ascending order."""
    paths = sorted(directory.glob(f"step-{'[0-9]' * _STEP_DIGITS}.safetensors"))
    return {int(path.stem.removeprefix("step-")): path for path in paths}


def _get_step_path(directory: Path, step: int) -> Path:
    return directory / f"step-{step:0{_STEP_DIGITS}d}.safetensors"


def list_snapshot_steps(directory: str | PathLike) -> list[int]:
    return list(_find_step_files(Path(directory, "snapshots")))


def read_snapshots(folder: str | PathLike, *, unit_types: Sequence[type] = ()) -> list[Model]:
    """Read the models that a run stored at steps 0, 1, 2, 4, 8, …

    Args:
        folder: The run directory.
        unit_types: As in `load`.

    Returns:
        The models, in step order.
    """
    paths = _find_step_files(Path(folder, "snapshots")).values()
    return [model_file.load(path, unit_types=unit_types) for path in paths]


def check_same_settings(directory: Path, stored: Mapping, current: Mapping) -> None:
    """Reject resuming in `directory` with settings that differ from the stored ones."""
    for name in {**current, **stored}:
        if (old := stored.get(name)) != (new := current.get(name)):
            raise InputError(f"cannot resume {directory}: its {name} is {old}, not {new}")


class RunFolder(Callback):
    """A callback that stores a run: its settings, metrics, checkpoints, snapshots and model.

    Any pytree is checkpointed and resumed. If `load` cannot rebuild it, for example because a
    static field is a function, a warning says so and the model files store its arrays by path.

    Args:
        path: The run directory.
        resume: Resume the run in `path`, if there is one. If False, `path` must be empty or absent.
        settings: JSON values for `config.json`. A run resumes only with equal settings.
        notes: Further JSON values for `config.json`, which may change on resuming.
        schema: The schema of the training data, to store in the model file.
        trained_on: The training rows. Their hashes are stored, to detect copies among test rows.
        export: Maps the run's model to the pytree that the model file stores.
        every_seconds: The interval between checkpoints.
    """

    is_for_leader = True

    def __init__(
        self,
        path: str | PathLike,
        *,
        resume: bool = False,
        settings: dict[str, Any] | None = None,
        notes: dict[str, Any] | None = None,
        schema: Schema | None = None,
        trained_on: Data | None = None,
        export: Callable[[Model], Model] = lambda model: model,
        every_seconds: float = 60.0,
    ) -> None:
        require_positive("every_seconds", every_seconds, allow_zero=True)
        self.path = Path(path)
        self._model_path = self.path / model_file.MODEL_NAME
        self._checkpoints = self.path / "checkpoints"
        self._snapshots = self.path / "snapshots"
        self._lock = filelock.FileLock(self.path / files.LOCK_NAME, timeout=0)
        self._resume = resume
        self._settings = json.loads(json.dumps(settings or {}))
        self._notes = notes or {}
        self._schema = schema
        self._trained_on = trained_on
        self._export = export
        self._every_seconds = every_seconds
        self._saved_at = 0.0

    def _check_contents(self) -> None:
        if (config := read_config(self.path)) is None:
            if not files.is_empty_directory(self.path):
                raise InputError(f"{self.path} holds other files; use a new or empty directory")
        elif self._resume:
            check_same_settings(self.path, config["settings"], self._settings)
        else:
            raise InputError(f"{self.path} already holds a run; pass resume=True or another path")

    def _acquire_lock(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        if not (self.path / files.LOCK_NAME).exists():
            self._check_contents()  # so that no lock file is created in an unrelated directory
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise BusyError(f"another process is training in {self.path}") from None
        self._check_contents()

    def store(self, model: Model) -> None:
        """Write `config.json` and the model file for a `model` that was computed without `fit`."""
        with closing(self):
            self._acquire_lock()
            if not self._model_path.exists():
                self._write_config({})
                model_file.save(self._model_path, model, self._schema)
                return
            old = files.read_tensors(self._model_path, "model")[1]
            new = SerializedTree(model).arrays
            if old.keys() != new.keys() or not all(np.array_equal(old[x], new[x]) for x in old):
                raise InputError(f"{self.path} already holds another model; use another directory")

    def restore(self, fresh: Callable[[int], Run]) -> Run | None:
        self._acquire_lock()
        paths = list(_find_step_files(self._checkpoints).values())
        if not paths and self._model_path.exists():  # checkpoints are written first
            raise InputError(f"{self.path} has a model but no checkpoints, so it cannot resume")
        while paths:
            try:
                header, arrays = checkpoint.read_checkpoint(paths.pop())
            except InputError as error:
                if not paths:
                    raise
                warnings.warn(f"{error}; resuming from the checkpoint before it", stacklevel=2)
            else:
                return checkpoint.restore_run(fresh(header["stage"]), header, arrays)
        return None

    def _write_config(self, entries: dict[str, Any]) -> None:
        versions = {"ebm_jax": ebm_jax.__version__, "python": platform.python_version()}
        versions |= {name: version(name) for name in ("jax", "jaxlib", "optax", "flax", "numpy")}
        config = {"settings": self._settings, **self._notes, **entries}
        config |= {"device": jax.devices()[0].device_kind, "versions": versions}
        files.write_json(self.path / CONFIG_NAME, config)

    def on_start(self, run: Run) -> None:
        if opaque_paths := SerializedTree(run.model).opaque_paths:
            message = f"ebm.load cannot rebuild {opaque_paths[0]}, but the run can be resumed"
            warnings.warn(f"{message}, and its model files store the arrays by path", stacklevel=2)
        self._write_config({"plan": asdict(run.plan)})
        if self._trained_on is not None:
            hashes = {"rows": hash_rows(self._trained_on)}
            files.write_tensors(self.path / _HASHES_NAME, "hashes", {}, hashes)
        # Steps after the restored one are recomputed, possibly under a longer plan.
        for directory in (self._snapshots, self._checkpoints):
            stale = [path for step, path in _find_step_files(directory).items() if step > run.step]
            if stale and directory == self._checkpoints and self._model_path.exists():
                backup_path = self.path / f"model-{stale[-1].name}"
                files.write_atomically(backup_path, self._model_path.read_bytes())
            for path in (*stale, *directory.glob(f".step-*{files.PARTIAL_SUFFIX}")):
                path.unlink()
        self._save(run)
        self._save_snapshot(run)

    def on_progress(self, run: Run) -> None:
        self._save_snapshot(run)
        if time.monotonic() - self._saved_at >= self._every_seconds:
            self._save(run)

    def on_record(self, run: Run) -> None:
        lines = "".join(json.dumps(record) + "\n" for record in run.history)
        files.write_atomically(self.path / _HISTORY_NAME, lines.encode())

    def on_end(self, run: Run) -> None:
        if run.status != "running":  # "running" here means an exception, possibly a failed write
            self._save(run)

    def close(self) -> None:
        self._lock.release(force=True)

    def _save_snapshot(self, run: Run) -> None:
        if run.step.bit_count() <= 1:
            model_file.write_model(_get_step_path(self._snapshots, run.step), run.state.model)

    def _save(self, run: Run) -> None:
        checkpoint.write_checkpoint(_get_step_path(self._checkpoints, run.step), run)
        for path in list(_find_step_files(self._checkpoints).values())[:-_MAX_CHECKPOINTS]:
            path.unlink()
        if ladder := run.ladder:
            model_file.save_ladder(self.path, ladder)
        else:
            (self.path / model_file.LADDER_NAME).unlink(missing_ok=True)  # from an earlier stage
        model_file.write_model(self._model_path, self._export(run.model), self._schema)
        self.on_record(run)
        self._saved_at = time.monotonic()
