"""What the commands share: seeds, devices, models, input tables and outputs."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import ebm_jax as ebm
from ebm_jax.cli.messages import log_message
from ebm_jax.cli.options import ModelOptions, Train
from ebm_jax.errors import InputError
from ebm_jax.io.tabular import writing
from ebm_jax.models.recommender import Recommender
from ebm_jax.recipes import sources
from ebm_jax.runtime.devices import Devices, select_devices


def make_key(seed: int) -> jax.Array:
    if not 0 <= seed < 2**32:
        raise InputError(f"--seed must be from 0 to 2**32 - 1, got {seed}")
    return jax.random.key(np.uint32(seed))


def parse_partition(flag: str, text: str) -> tuple[int, int]:
    """Return the index and the count in I/N."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if match is None or int(match[1]) >= int(match[2]):
        raise InputError(f"{flag} must be I/N, with I from 0 to N - 1, got {text!r}")
    return int(match[1]), int(match[2])


def describe_devices(devices: Devices = None) -> str:
    first, *others = select_devices(devices or 1)
    return f"{len(others) + 1} × {first.device_kind}" if others else first.device_kind


def log_annealing_round(score: ebm.Likelihood) -> None:
    log_message(f"{score.num_temperatures} temperatures: {score}")


def load_model(path: Path) -> Any:
    if isinstance(model := ebm.load(path), Recommender):
        raise InputError(f"{path} is a ratings model, which only recommend and report accept")
    return model


def load_schema(path: Path, model: Any) -> ebm.Schema:
    return ebm.load_schema(path) or ebm.Schema.of_units(model.visible)


def load_model_and_table(
    options: ModelOptions, source: str | None, split: str = "test"
) -> tuple[Any, ebm.Table]:
    """Load MODEL, and read `source` with its columns matched to the model's."""
    model = load_model(options.model)
    like = ebm.load_schema(options.model) or model.visible
    arguments = sources.get_reader_arguments(options)
    return model, sources.read_table(source, split, like=like, **arguments)


def make_directory(options: Train, setting_names: Sequence[str], **arguments: Any) -> ebm.RunFolder:
    """Return the run directory of a model that `train_model` does not cover."""
    settings = {name: getattr(options, name) for name in setting_names}
    arguments |= {"resume": options.resume, "every_seconds": options.checkpoint_seconds}
    return ebm.RunFolder(options.out, settings=settings, **arguments)


def has_suffix(path: Path | None, *suffixes: str) -> bool:
    return path is not None and path.suffix.lower() in suffixes


def check_output(path: Path | None, suffixes: Sequence[str], *inputs: str | None) -> None:
    """Validate `--out` before any computation."""
    if path is None:
        return
    if not has_suffix(path, *suffixes):
        raise InputError(f"--out must end in {' or '.join(suffixes)}, got {path.name!r}")
    if path.is_dir():
        raise InputError(f"--out {path} is a directory")
    if any(path.resolve() == Path(source).resolve() for source in inputs if source):
        raise InputError(f"--out {path} would overwrite the input")


def write_table(
    path: Path | None,
    names: Sequence[str],
    chunks: Iterable[np.ndarray],
    types: dict[str, Any] | None = None,
) -> None:
    """Write a table to `path` or, if that is None, to standard output."""
    if path is None:
        sys.stdout.flush()
        writing.write_text(sys.stdout.buffer, names, chunks, ",")
    else:
        writing.write_cells(path, names, chunks, types)
        print(f"Wrote {path}.")
