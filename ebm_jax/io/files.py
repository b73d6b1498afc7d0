"""Atomic writes, versioned JSON files, and checksummed safetensors files with a JSON header."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any, TypedDict

import msgspec
import numpy as np
import safetensors.numpy

from ebm_jax.errors import InputError

FORMAT_VERSION = 1
PARTIAL_SUFFIX = ".partial"
LOCK_NAME = ".lock"
_DECODE_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


class _Versioned(TypedDict):
    format_version: int


@contextmanager
def open_atomic(path: str | PathLike) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` only after it is completely written."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    try:
        with partial_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial_path.unlink(missing_ok=True)


def write_atomically(path: str | PathLike, content: bytes) -> None:
    with open_atomic(path) as file:
        file.write(content)


def is_empty_directory(directory: Path) -> bool:
    """Return whether `directory` is absent, or contains only a lock file and partial files."""
    names = (entry.name for entry in directory.iterdir()) if directory.exists() else ()
    return all(name == LOCK_NAME or name.endswith(PARTIAL_SUFFIX) for name in names)


@contextmanager
def wrap_decode_errors(path: str | PathLike, remedy: str = "") -> Iterator[None]:
    """Convert an error in decoding a file that this library wrote into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except _DECODE_ERRORS as error:
        cause = f"{type(error).__name__}: {error!s:.200}"
        raise InputError(f"{path} is damaged, or is not from ebm_jax ({cause}){remedy}") from error


def decode_json(text: bytes, expected_type: Any) -> Any:
    """Parse JSON and validate it against `expected_type`. Keys that the type omits are kept."""
    content = json.loads(text)  # msgspec's parser rejects NaN, which a metric may be
    msgspec.convert(content, expected_type)
    return content


def read_json(path: Path, expected_type: Any) -> dict[str, Any]:
    """Read a file from `write_json`, and validate its format version and then its content."""
    with wrap_decode_errors(path):
        text = path.read_bytes()
        _check_version(path, decode_json(text, _Versioned)["format_version"])
        return decode_json(text, expected_type)


def write_json(path: Path, content: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2)
    write_atomically(path, f"{text}\n".encode())


def _check_version(path: str | PathLike, version: object) -> None:
    if str(version) != str(FORMAT_VERSION):
        raise InputError(
            f"{path} has format version {version}, expected {FORMAT_VERSION}; upgrade ebm_jax"
        )


def _compute_checksum(header: str, arrays: dict[str, np.ndarray]) -> str:
    checksum = zlib.crc32(header.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.tobytes(), checksum)
    return str(checksum)


def write_tensors(path: str | PathLike, kind: str, header: Any, arrays: dict[str, Any]) -> None:
    """Write `arrays` and the JSON value `header` in the format `ebm_jax.{kind}`."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(header)
    metadata = {"format": f"ebm_jax.{kind}", "format_version": str(FORMAT_VERSION)}
    metadata |= {"header": text, "checksum": _compute_checksum(text, arrays)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read_tensors(path: str | PathLike, kind: str) -> tuple[Any, dict[str, np.ndarray]]:
    """Return the header and arrays of a file from `write_tensors`, after verifying its checksum."""
    try:
        with wrap_decode_errors(path), safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"ebm_jax.{kind}":
                raise InputError(f"{path} is not an ebm_jax {kind} file")
            _check_version(path, metadata.get("format_version"))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if metadata.get("checksum") != _compute_checksum(metadata.get("header", ""), arrays):
                raise InputError(f"{path} is damaged: its checksum does not match its contents")
            return json.loads(metadata["header"]), arrays
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is truncated, damaged or not a {kind} file ({error})") from error
