"""The role of each column of a table: a feature, the labels, weights or groups, or none."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any, get_args

import numpy as np

from ebm_jax.data import is_id_column
from ebm_jax.errors import InputError, require_choice
from ebm_jax.io.formats.cells import ChunkParser
from ebm_jax.io.formats.options import Kind, ReadOptions
from ebm_jax.io.formats.raw_table import RawTable, format_list
from ebm_jax.io.tabular import inference
from ebm_jax.io.tabular.inference import ExclusionReason
from ebm_jax.io.tabular.profile import Profile
from ebm_jax.io.tabular.schema import Schema

ROLES = ("label", "weight", "group")


def _to_list(values: Any) -> list[Any]:
    return [] if values is None else [values] if np.isscalar(values) else list(values)


class Layout:
    """The options of `read`, resolved against a table and any training schema.

    Attributes:
        role_positions: For each of `ROLES` that is a column, its position.
        role_arrays: For each of `ROLES` that is another array in the file, its name.
        excluded: The reason why a column is not a feature, by position.
    """

    def __init__(self, table: RawTable, options: ReadOptions, schema: Schema | None) -> None:
        self.table = table
        self.notes = list(table.notes)
        missing = [x for x in schema.missing_values if self._is_applicable(x)] if schema else []
        missing += map(str, _to_list(options.get("missing_values")))
        self.missing_values = tuple(dict.fromkeys(missing))
        self.parser = ChunkParser(table, self.missing_values)
        ignored = map(table.get_position, _to_list(options.get("ignore")))
        self.excluded = dict.fromkeys(ignored, ExclusionReason.IGNORED)
        self.role_positions: dict[str, int] = {}
        self.role_arrays = {x: f"{x}s" for x in ROLES[:2] if f"{x}s" in table.other_arrays}
        for role in ROLES:
            name: Any = options.get(f"{role}_column")
            if name in table.other_arrays:
                self.role_arrays[role] = name
            elif name is not None or (schema and (name := self._find_stored_role(schema, role))):
                self.role_positions[role] = table.get_position(name)
                self.excluded[self.role_positions[role]] = ExclusionReason[role.upper()]
        types = options.get("types")
        kinds = dict(types) if isinstance(types, Mapping) else {}
        self._default_kind = kinds.pop("*", types if isinstance(types, str) else None)
        self._kinds = {table.get_position(name): kind for name, kind in kinds.items()}
        for kind in filter(None, (self._default_kind, *self._kinds.values())):
            require_choice("a value of types", kind, get_args(Kind))

    def _is_applicable(self, missing_value: str) -> bool:
        name, has_column, _ = missing_value.rpartition("=")
        return not has_column or self.table.find_position(name) is not None

    def _find_stored_role(self, schema: Schema, role: str) -> str | None:
        """Return the name of the training file's column for `role`, if this table has it too."""
        name = getattr(schema, f"{role}_column", None)
        if name and schema.has_names:
            return name if name.casefold() in map(str.casefold, self.table.names or ()) else None
        return name if self.table.width == schema.file_width else None

    @cached_property
    def _profile(self) -> Profile:
        default = self._default_kind if self.table.array is None else None
        declared = {
            i for i in range(self.table.width) if self._kinds.get(i, default) == "categorical"
        }
        return Profile(self.table, self.parser, declared | self.table.categorical)

    def _get_candidates(self) -> list[int]:
        return [i for i in range(self.table.width) if i not in self.excluded]

    def _select_features(self) -> list[int]:
        """Exclude the columns that cannot be features, with a note, and return the others."""
        names_by_reason = defaultdict(list)
        for position in (i for i in self._get_candidates() if i not in self._kinds):
            if reason := inference.find_exclusion(self.table, self._profile, position):
                self.excluded[position] = reason
                if (name := self.table.name(position)) or reason is not ExclusionReason.EMPTY:
                    names_by_reason[reason].append(name)
        for reason, names in names_by_reason.items():
            self.notes.append(f"Left out as {reason}: {format_list(names)}. types= keeps a column.")
        if not (positions := self._get_candidates()):
            raise InputError(" ".join(["no column remains as a feature.", *self.notes]))
        return positions

    def infer_schema(self, num_categories: int | None) -> Schema:
        table = self.table
        features = self._select_features()
        columns = inference.infer_columns(
            table, self._profile, features, self._default_kind, self._kinds, num_categories
        )
        for code, positions in self._profile.iter_sentinels():
            if names := [table.name(i) for i in positions.tolist() if i not in self.excluded]:
                self.notes.append(
                    f"{code} is an outlier in {format_list(names)}. If it is a missing value, list "
                    f"{code}, or 'NAME={code}' for one column, in missing_values=."
                )
        inferred = [column for column in columns if column.position not in self._kinds]
        self.notes += inference.iter_warnings(table, self._profile, inferred)
        roles = {role: table.name(position) for role, position in self.role_positions.items()}
        stored = (self.missing_values, roles.get("label"), roles.get("weight"))
        return Schema(columns, table.width, bool(table.names), None, *stored)

    def _match_names(self, schema: Schema, names: list[str]) -> list[int]:
        if all(names[x.position : x.position + 1] == [x.name] for x in schema.columns):
            return [column.position for column in schema.columns]
        folded = set(map(str.casefold, names))
        if absent := [x.name for x in schema.columns if x.name.casefold() not in folded]:
            raise InputError(
                f"the model needs the columns {format_list(absent)}, got {format_list(names)}"
            )
        counts = Counter(names)
        unique = {name: i for i, name in enumerate(names) if counts[name] == 1}
        return [unique.get(x.name) or self.table.get_position(x.name) for x in schema.columns]

    def match_schema(self, schema: Schema) -> list[int]:
        """Return the table's position of each column of `schema`, by name or else by order."""
        if schema.has_names and self.table.names is not None and schema.alphabet is None:
            return self._match_names(schema, self.table.names)
        if schema.has_names and self.table.array is None:
            self.notes.append("It has no column names, so its columns are matched by position.")
        if self.table.width == schema.file_width and not (self.table.names or schema.has_names):
            return [column.position for column in schema.columns]
        positions = self._get_candidates()
        width = len(schema.columns)
        if len(positions) != width or any(is_id_column(self.table.name(i)) for i in positions):
            positions = self._select_features()
        if len(positions) != width:
            raise InputError(f"the data has {len(positions)} columns, but the model has {width}")
        return [positions[rank] for rank in np.argsort(schema.file_order)]
