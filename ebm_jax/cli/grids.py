"""Parsing a sweep's grid and settings file into option values."""

import difflib
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import tyro

from ebm_jax.cli.options import Sweep
from ebm_jax.errors import InputError

_MAX_FILE_BYTES = 2**20
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_OPTION_TYPES = get_type_hints(Sweep)


def _parse_name(text: str) -> str:
    name = text.strip().lstrip("-").lower().replace("-", "_")
    if name not in _OPTION_TYPES:
        matches = difflib.get_close_matches(name, _OPTION_TYPES, 1)
        hint = "".join(f"; did you mean {match.replace('_', '-')}?" for match in matches)
        raise InputError(f"unknown option {text!r}{hint}")
    return name


def _convert_text(hint: Any, text: str) -> Any:
    """Convert `text` to the type `hint`, or raise ValueError or KeyError."""
    origin = get_origin(hint)
    if origin in (Union, UnionType):
        for member in (x for x in get_args(hint) if x is not NoneType):
            with suppress(ValueError, KeyError):
                return _convert_text(member, text)
        raise ValueError(text)
    if origin is Literal:
        return {choice: choice for choice in get_args(hint)}[text.lower()]
    if origin is tuple and str in get_args(hint):
        return tuple(text.split("\n"))
    if origin is tuple:
        return tuple(map(int, re.split(r"\s*[x×X-]\s*|\s+", text)))
    return _BOOLEANS[text.lower()] if hint is bool else hint(text)


def _parse_value(name: str, text: str) -> Any:
    try:
        return _convert_text(_OPTION_TYPES[name], text.strip())
    except (ValueError, KeyError):
        raise InputError(f"{text!r} is not a value of {name}=; see ebm-jax train --help") from None


def parse_grid(entries: Sequence[str]) -> dict[str, list[Any]]:
    """Return the values of each option, from entries such as hidden=16,64x32."""
    grid: dict[str, list[Any]] = {}
    # The entries are split again, because a shell splits "l2=0.1, 0.2" at the space.
    for entry in re.split(r"\s+(?=[\w-]+\s*=)", " ".join(entries).strip()) if entries else ():
        key, separator, values = entry.partition("=")
        if not separator:
            raise InputError(f"a grid entry must be NAME=A,B,..., got {entry!r}")
        if (name := _parse_name(key)) in grid:
            raise InputError(f"the grid contains {key} twice")
        texts = values.strip().removesuffix(",").split(",")
        if any(len(text.split()) > 1 for text in texts):
            raise InputError(f"in {entry!r}, separate values by commas, and layer sizes by x")
        grid[name] = [_parse_value(name, text) for text in texts]
    return grid


def _format_value(value: Any, separator: str) -> str:
    return separator.join(map(str, value)) if isinstance(value, list) else str(value)


def apply_settings_file(options: Sweep, arguments: Sequence[str]) -> Sweep:
    """Parse the command again, with the values of its settings file as defaults."""
    path = options.settings
    assert path is not None
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds the limit of 1 MiB for a settings file")
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from error
    try:
        settings = {_parse_name(key): value for key, value in document.items()}
        if len(settings) < len(document):
            raise InputError("an option is specified twice")
        grid = settings.pop("grid", {})
        if not isinstance(grid, dict) or settings.keys() & {"data", "out", "settings"}:
            raise InputError("grid must be a table, and data and out must be on the command line")
        defaults = {key: _parse_value(key, _format_value(x, "\n")) for key, x in settings.items()}
        axes = {key: axis if isinstance(axis, list) else [axis] for key, axis in grid.items()}
        entries = [f"{key}={','.join(_format_value(x, 'x') for x in axes[key])}" for key in axes]
        file_entries = dict(zip(parse_grid(entries), entries, strict=True))
        overridden = set(parse_grid(options.grid))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    defaults = {name: value for name, value in defaults.items() if name not in overridden}
    merged = tyro.cli(Sweep, args=arguments, default=Sweep(options.data, options.out, **defaults))
    flags = (re.match(r"--(?:no[-_])?([\w-]+)", argument) for argument in arguments)
    overridden |= {flag[1].replace("-", "_") for flag in flags if flag}
    entries = [entry for name, entry in file_entries.items() if name not in overridden]
    return replace(merged, grid=(*entries, *options.grid))
