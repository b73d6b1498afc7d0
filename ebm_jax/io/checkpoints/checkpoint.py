"""Checkpoints: the complete state of a run, from which it resumes bitwise identically."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from ebm_jax.errors import InputError
from ebm_jax.fitting.run import Plan, Run
from ebm_jax.io.checkpoints.serialization import SerializedTree
from ebm_jax.io.files import read_tensors, wrap_decode_errors, write_tensors


class HistoryRecord(TypedDict):
    """The keys that every record of a stored history has."""

    epoch: int
    step: int
    seconds: float


class _PlanHeader(TypedDict):
    stages: dict[str, int]
    num_rows: int
    batch_size: int
    patience: int | None


class _Header(TypedDict):
    stage: int
    step: int
    status: str
    seconds: float
    history: list[HistoryRecord]
    best_record: int | None
    best_score: float | None
    info_weight: float
    info_sums: dict
    model: Any
    plan: _PlanHeader


def write_checkpoint(path: Path, run: Run) -> None:
    header = run.header() | {"model": SerializedTree(run.state.model, exact=False).description}
    write_tensors(path, "checkpoint", header, run.arrays())


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the validated header and the arrays of a checkpoint."""
    header, arrays = read_tensors(path, "checkpoint")
    with wrap_decode_errors(path):
        msgspec.convert(header, _Header)
        plan = Plan(**header["plan"])
        steps = plan.get_stage_steps(range(len(plan.stages)).index(header["stage"]))
        if not steps.start <= header["step"] <= steps.stop:
            raise ValueError(f"step {header['step']} is outside stage {header['stage']}")
        if header["best_record"] not in (None, *range(len(header["history"]))):
            raise ValueError(f"best_record {header['best_record']} is not an index of history")
    return header, arrays


def _migrate_schedule_free(names: Iterable[str], arrays: dict[str, Any]) -> dict[str, Any]:
    """Add the `IterateState` arrays that a schedule-free optimizer lacks in older runs."""
    migrated = dict(arrays)
    for name in set(names) - set(arrays):
        match = re.search(r"\.(private_parameters|iterate_offset)\.(.+)", name)
        for source in (x for x in arrays if match and x.endswith(f".z.{match[2]}")):
            migrated[name] = arrays[source] * (".private_parameters." in name)  # the offset is 0
    return migrated


def restore_run(template: Run, header: dict[str, Any], arrays: dict[str, Any]) -> Run:
    """Rebuild a stored run. `template` is a new run of the same trainer and model."""
    run = template.with_header(header)
    expected = {name: array.shape for name, array in run.arrays().items()}
    arrays = _migrate_schedule_free(expected, arrays)
    stored = {name: array.shape for name, array in arrays.items()}
    if differences := expected.items() ^ stored.items():
        name = min(differences)[0]
        raise InputError(
            f"cannot resume with another model or trainer: {name} has shape "
            f"{stored.get(name, 'none')} in the checkpoint and {expected.get(name, 'none')} now"
        )
    if header["model"] != SerializedTree(template.state.model, exact=False).description:
        raise InputError("cannot resume with another model: its unit types or static fields differ")
    return run.with_arrays(arrays)
