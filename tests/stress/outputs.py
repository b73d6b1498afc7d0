"""Read the output directory of a run or sweep into a form that can be compared."""

import csv
import json
from pathlib import Path

import ebm_jax as ebm
from ebm_jax.io.files import read_tensors

_FILE_KINDS = {"checkpoints": "checkpoint", "ladder": "ladder", "hashes": "hashes"}
_NONDETERMINISTIC_KEYS = ("seconds", "seconds_ci", "shared_by", "directory", "out")


def _normalize_value(value):
    """Drop the nondeterministic keys, and replace leaves by their `repr` so that NaN equals NaN."""
    if isinstance(value, dict):
        names = [name for name in value if name not in _NONDETERMINISTIC_KEYS]
        return {name: _normalize_value(value[name]) for name in names}
    return list(map(_normalize_value, value)) if isinstance(value, list) else repr(value)


def _parse_file(path):
    if path.suffix == ".safetensors":
        kind = _FILE_KINDS.get(path.parent.name) or _FILE_KINDS.get(path.stem, "model")
        if kind == "model":
            ebm.load(path)
        header, arrays = read_tensors(path, kind)
        return [header, {name: array.tobytes() for name, array in arrays.items()}]
    if path.suffix == ".csv":
        return list(csv.DictReader(path.read_text().splitlines()))
    if path.suffix == ".jsonl":
        return list(map(json.loads, path.read_text().splitlines()))
    return json.loads(path.read_text()) if path.suffix == ".json" else None


def read_contents(directory):
    """Parse every file, raising if one is corrupt. Only each run's latest checkpoint is kept."""
    contents = {}
    for path in sorted(Path(directory).rglob("[!.]*.*")):
        if path.is_file():
            name = path.parent if path.parent.name == "checkpoints" else path
            contents[str(name.relative_to(directory))] = _normalize_value(_parse_file(path))
    return contents


def get_latest_steps(directory):
    """Return the step of each run's latest checkpoint."""
    paths = sorted(Path(directory).glob("**/checkpoints/step-*"))
    return {path.parent: int(path.stem.removeprefix("step-")) for path in paths}


def find_partial_files(directory):
    return list(Path(directory).rglob("*.partial"))
