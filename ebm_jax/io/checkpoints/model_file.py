"""Model files: safetensors files whose header describes the pytree that holds the arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from os import PathLike
from pathlib import Path

import jax
import msgspec
import numpy as np

from ebm_jax.base import Model
from ebm_jax.errors import InputError
from ebm_jax.io.checkpoints.serialization import ARRAY_TYPES, SerializedTree, deserialize_tree
from ebm_jax.io.files import read_tensors, wrap_decode_errors, write_tensors
from ebm_jax.io.tabular.schema import Column, Schema
from ebm_jax.models import rbm
from ebm_jax.network import Network

MODEL_NAME = "model.safetensors"
LADDER_NAME = "ladder.safetensors"
_NPZ_ARRAYS = ("weights", "visible_bias", "hidden_bias")


def _has_parameters(tree: Model) -> bool:
    return any(isinstance(leaf, (float, *ARRAY_TYPES)) for leaf in jax.tree.leaves(tree))


def write_model(path: str | PathLike, model: Model, schema: Schema | None = None) -> None:
    """Write a model file, even if `load` cannot rebuild the pytree from it."""
    tree = SerializedTree(model)
    header = tree.description
    if schema is not None:
        width = sum(column.width for column in schema.columns)
        if hasattr(model, "visible") and width != getattr(model.visible, "width", width):
            raise InputError(f"the schema has {width} columns, but the model {model.visible.width}")
        header = header if isinstance(header, dict) else {"tuple": header}
        header["schema"] = {field.name: getattr(schema, field.name) for field in fields(schema)}
        header["schema"]["columns"] = [list(vars(column).values()) for column in schema.columns]
    write_tensors(path, "model", header, tree.arrays)


def save(path: str | PathLike, model: Model, schema: Schema | None = None) -> None:
    """Write a model to a safetensors file, atomically.

    Args:
        path: The output file.
        model: An array, or a pytree of dicts, lists, tuples, NamedTuples and dataclasses whose
            leaves and static fields are arrays, numbers, strings or None.
        schema: The schema of the training data, which `load_schema` returns.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     ebm.save(f"{directory}/model.safetensors", {"bias": [np.float32([1, 2])]})
        ...     ebm.load(directory)
        {'bias': [Array([1., 2.], dtype=float32)]}
    """
    if not isinstance(path, str | PathLike) or not _has_parameters(model):
        types = f"({type(path).__name__}, {type(model).__name__})"
        raise InputError(f"save(path, model) needs a path and a model (a pytree), got {types}")
    if Path(path).suffix.lower() == ".npz":
        raise InputError(f"{path}: model files are safetensors, so name it *.safetensors")
    if opaque_paths := SerializedTree(model).opaque_paths:
        raise InputError(f"a model file cannot describe {opaque_paths[0]}")
    write_model(path, model, schema)


def _find_model_file(path: str | PathLike) -> Path:
    path = Path(path, MODEL_NAME) if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise InputError(f"there is no model file {path}")
    return path


def get_run_file(path: str | PathLike, name: str) -> Path:
    """Return the path of the file `name` in a run, given the run directory or its model file."""
    return Path(path).with_name(name) if Path(path).name == MODEL_NAME else Path(path, name)


def _read_tree(path: Path, kind: str, unit_types: Iterable[type]) -> Model:
    description, arrays = read_tensors(path, kind)
    with wrap_decode_errors(path):
        try:
            tree = deserialize_tree(description, arrays, unit_types)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if not _has_parameters(tree):
            raise InputError(f"{path} contains no parameters")
    return tree


def load(path: str | PathLike, *, unit_types: Iterable[type] = ()) -> Model:
    """Read a model. Loading never imports or runs code from the file.

    Args:
        path: A model file, a run directory, or an `.npz` of a Bernoulli RBM with the arrays
            `weights` (visible × hidden), `visible_bias` and `hidden_bias`.
        unit_types: The user-defined classes in the model: unit types, couplings, dataclasses and
            NamedTuples.

    Returns:
        A pytree with the structure that was saved.
    """
    if (path := _find_model_file(path)).suffix.lower() != ".npz":
        return _read_tree(path, "model", unit_types)
    from ebm_jax.io.formats.sources import wrap_read_errors  # slow to import

    with wrap_read_errors(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        if not set(_NPZ_ARRAYS) <= set(archive):
            raise InputError(f"it must contain {', '.join(_NPZ_ARRAYS)}, got {sorted(archive)}")
        try:
            return rbm.from_arrays(*(np.asarray(archive[name], float) for name in _NPZ_ARRAYS))
        except InputError as error:
            raise InputError(f"{error} (weights are visible × hidden)") from error


def load_schema(path: str | PathLike) -> Schema | None:
    """Read the schema of a model's training data.

    Args:
        path: A model file or a run directory.

    Returns:
        The schema, or None if the model was saved without one.
    """
    if (path := _find_model_file(path)).suffix.lower() == ".npz":
        return None
    header, _ = read_tensors(path, "model")
    if not isinstance(header, dict) or (schema := header.get("schema")) is None:
        return None
    with wrap_decode_errors(path):
        columns = [vars(Column(*values)) for values in schema["columns"]]
        return msgspec.convert(schema | {"columns": columns}, Schema)


def save_ladder(directory: Path, ladder: Sequence[Network]) -> None:
    tree = SerializedTree(tuple(ladder), "ladder")
    write_tensors(directory / LADDER_NAME, "ladder", tree.description, tree.arrays)


def load_ladder(path: str | PathLike, *, unit_types: Iterable[type] = ()) -> list[Network] | None:
    """Read the earlier models that a `ptt` run stored, for the `ladder` argument of `sample`.

    Args:
        path: A run directory, or the model file in it.
        unit_types: As in `load`.

    Returns:
        The models in training order, or None if the run has no ladder.
    """
    path = get_run_file(path, LADDER_NAME)
    return list(_read_tree(path, "ladder", unit_types)) if path.is_file() else None
