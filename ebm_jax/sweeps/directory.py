"""The directory of a sweep: one run directory per run, and the tables. Processes may share it."""

import json
import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypedDict

import filelock

from ebm_jax.errors import InputError
from ebm_jax.io.checkpoints.checkpoint import HistoryRecord
from ebm_jax.io.checkpoints.model_file import load
from ebm_jax.io.checkpoints.run_directory import RunFolder, check_same_settings
from ebm_jax.io.files import (
    LOCK_NAME,
    decode_json,
    is_empty_directory,
    read_json,
    wrap_decode_errors,
    write_atomically,
    write_json,
)
from ebm_jax.io.tabular.writing import format_csv
from ebm_jax.report.results import Outcome, Results
from ebm_jax.sweeps.grid import format_run_name

_CONFIG_NAME = "sweep.json"
_RESULT_NAME = "result.json"
_TABLE_INTERVAL_SECONDS = 30


class _Config(TypedDict):
    common: dict


class _StoredOutcome(TypedDict):
    settings: dict
    seed: int
    status: str
    metrics: dict
    details: dict
    history: list[HistoryRecord]


def read_common(directory: Path) -> dict[str, Any] | None:
    """Return the settings shared by the runs in `directory`, or None if it holds no sweep."""
    path = directory / _CONFIG_NAME
    return read_json(path, _Config)["common"] if path.is_file() else None


def _lists_to_tuples(value: Any) -> Any:
    return tuple(map(_lists_to_tuples, value)) if isinstance(value, list) else value


class SweepDirectory:
    """Stores runs that share the JSON values `common`, and rejects any others."""

    def __init__(
        self,
        path: Path,
        runs: list[Outcome],
        common: dict[str, Any],
        every_seconds: float,
        schema: Any,
    ) -> None:
        self.path = path
        self._runs = runs
        self._common = json.loads(json.dumps(common))
        self._run_options = {"resume": True, "schema": schema, "every_seconds": every_seconds}
        self._tables_written_at = time.monotonic()
        self._lock = filelock.FileLock(path / LOCK_NAME)

    def check_contents(self, resume: bool) -> None:
        if is_empty_directory(self.path):
            return
        if (stored := read_common(self.path)) is None:
            raise InputError(f"{self.path} holds other files; use a new or empty directory")
        if not resume:
            raise InputError(f"{self.path} already holds a sweep; resume it, or use another path")
        check_same_settings(self.path, stored, self._common)

    def initialize(self, resume: bool) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock:
            self.check_contents(resume)
            write_json(self.path / _CONFIG_NAME, {"common": self._common})

    def _get_run_path(self, run: Outcome) -> Path:
        return self.path / "runs" / format_run_name(run)

    def make_callback(self, run: Outcome) -> RunFolder:
        # The settings are only notes, because the directory's name already identifies them.
        notes = {"sweep_settings": run.settings, "seed": run.seed}
        return RunFolder(self._get_run_path(run), notes=notes, **self._run_options)

    def _read_outcome(self, run_path: Path) -> Outcome:
        path = run_path / _RESULT_NAME
        with wrap_decode_errors(path, ". Delete it, and the run is scored again"):
            stored = Outcome(**decode_json(path.read_bytes(), _StoredOutcome))
        settings = {name: _lists_to_tuples(value) for name, value in stored.settings.items()}
        details = stored.details | {"folder": f"runs/{run_path.name}"}
        return replace(stored, settings=settings, details=details)

    def load_outcome(self, run: Outcome) -> Outcome:
        """Return the outcome that any process has stored, or `run` itself if there is none."""
        if not (self._get_run_path(run) / _RESULT_NAME).exists():
            return run
        return replace(self._read_outcome(self._get_run_path(run)), settings=run.settings)

    def store_outcome(self, outcome: Outcome) -> None:
        content = json.dumps(asdict(outcome)).encode()
        write_atomically(self._get_run_path(outcome) / _RESULT_NAME, content)
        if time.monotonic() - self._tables_written_at > _TABLE_INTERVAL_SECONDS:
            self.write_tables()

    def load_results(self, unit_types: Iterable[type] = ()) -> Results:
        outcomes = map(self.load_outcome, self._runs)
        return Results(outcomes, lambda run: load(self._get_run_path(run), unit_types=unit_types))

    def write_tables(self) -> None:
        """Write the CSV tables, including stored runs that are not in the current grid."""
        with self._lock:
            self._tables_written_at = time.monotonic()
            stored = {path.parent for path in self.path.glob(f"runs/*/{_RESULT_NAME}")}
            others = sorted(stored - set(map(self._get_run_path, self._runs)))
            results = self.load_results()
            results.outcomes += map(self._read_outcome, others)
            write_atomically(self.path / "results.csv", format_csv(results.rows))
            write_atomically(self.path / "summary.csv", format_csv(results.summary()))
