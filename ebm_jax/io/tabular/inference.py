"""Inference of which columns are features, and of the unit type of each."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from enum import StrEnum
from typing import get_args

import numpy as np

from ebm_jax.data import is_id_column
from ebm_jax.errors import InputError
from ebm_jax.io.formats.options import Kind
from ebm_jax.io.formats.raw_table import RawTable, format_list
from ebm_jax.io.tabular.profile import MAX_CATEGORIES, Profile
from ebm_jax.io.tabular.schema import Column, Level

_MAX_INFERRED_LEVELS = 12
_MIN_IMAGE_COLUMNS = 32
_MIN_ID_ROWS = 20
_LIKELY_ID = re.compile(r".*id|(patient|sample|subject|participant|respondent|case|record)s?", re.I)
_GENOTYPE = re.compile(r"(([a-z])[/|]?\2)+|[a-eg-lo-xz]", re.I)  # y, n, m and f are abbreviations
_AMOUNT = re.compile(r"[-+−(]?([$€£¥] ?-?[\d.,' ]+|[\d.,' ]+\s?[%$€£¥])\)?")


class ExclusionReason(StrEnum):
    """Why a column is not a feature. The values appear in notes and in the output of `inspect`."""

    EMPTY = "empty"
    ID = "an id"
    CONSTANT = "the same word in every row"
    FREE_TEXT = "free text"
    ID_OR_FREE_TEXT = "an id or free text"
    IGNORED = "ignored"
    LABEL = "the labels"
    WEIGHT = "the weights"
    GROUP = "the groups"
    NOT_IN_MODEL = "not in the model"


def _has_unique_integers(profile: Profile, position: int) -> bool:
    """Return whether a column is integer-valued and has no duplicates in its first rows."""
    head = profile.head[:, position][~np.isnan(profile.head[:, position])]
    span = profile.high[position] - profile.low[position] + 1
    can_be_unique = profile.is_integer[position] and span >= profile.num_numbers[position]
    return bool(can_be_unique) and len(np.unique(head)) == len(head)


def _is_row_index(table: RawTable, profile: Profile, position: int) -> bool:
    if table.width == 1 or not _has_unique_integers(profile, position):
        return False
    row_count = profile.num_rows
    is_leading = table.array is None and position == 0
    span = profile.high[position] - profile.low[position]
    if span < row_count <= 1.1 * profile.num_numbers[position]:
        return row_count >= (4 if is_leading and profile.low[position] in (0, 1) else 10)
    if table.names is not None:
        return row_count >= _MIN_ID_ROWS and bool(_LIKELY_ID.fullmatch(table.names[position]))
    is_increasing = bool((np.diff(profile.head[:, position]) > 0).all())
    return row_count >= _MIN_ID_ROWS and is_leading and is_increasing


def _are_amounts(levels: Collection[Level]) -> bool:
    return all(_AMOUNT.fullmatch(str(level)) for level in levels)


def find_exclusion(table: RawTable, profile: Profile, position: int) -> ExclusionReason | None:
    num_strings = profile.num_strings[position]
    levels = profile.levels.get(position, ())
    if not num_strings + profile.num_numbers[position]:
        return ExclusionReason.EMPTY
    name = table.name(position)
    if position in table.id_columns or (position == 0 and not name) or is_id_column(name):
        return ExclusionReason.ID
    if not num_strings:
        return ExclusionReason.ID if _is_row_index(table, profile, position) else None
    if profile.num_numbers[position] > num_strings or _are_amounts(levels):
        return None  # a numeric column with invalid cells, which `_infer_column` reports
    if len(levels) == 1 and num_strings == profile.num_rows > 1:
        return ExclusionReason.CONSTANT
    max_levels = min(max(num_strings / 2, _MAX_INFERRED_LEVELS), MAX_CATEGORIES)
    if len(levels) == num_strings > 2 or len(levels) > max_levels:
        is_prose = np.mean([" " in str(level) for level in levels]) > 0.5
        return ExclusionReason.FREE_TEXT if is_prose else ExclusionReason.ID_OR_FREE_TEXT
    return None


def _merge_levels(counts: Counter[Level]) -> tuple[Level, ...]:
    """Sort the categories, merging "Yes" with "yes" but not genotypes such as "AA" and "Aa"."""
    strings = [level for level, _ in counts.most_common() if isinstance(level, str)]
    groups: dict[str, list[str]] = defaultdict(list)
    for level in strings:
        groups[level.casefold()].append(level)

    def can_merge(group: list[str]) -> bool:
        cases = {change(group[0]) for change in (str.lower, str.upper, str.title, str.capitalize)}
        return len(group) == 1 or (set(group) <= cases and not _GENOTYPE.fullmatch(group[0]))

    if len(groups) > 1 and all(map(can_merge, groups.values())):
        strings = [group[0] for group in groups.values()]
    strings.sort(key=lambda level: (level.casefold(), level))
    return (*sorted(level for level in counts if not isinstance(level, str)), *strings)


def _make_string_error(name: str, row: int, cell: object) -> InputError:
    if str(cell).strip("+-").casefold() in ("inf", "infinity"):
        return InputError(f"row {row} has infinity in column {name!r}; remove it, or make it NaN")
    return InputError(
        f"column {name!r} is numeric, but row {row} has {cell!r}. Fix the cell, list it in "
        "missing_values=, make the column categorical with types=, or exclude it with ignore="
        + ". If that row contains the column names, pass header_line="
        * (row <= 3)
    )


def _with_levels(column: Column, levels: tuple[Level, ...], kind: str | None) -> Column:
    if len(levels) > MAX_CATEGORIES:
        raise InputError(f"column {column.name!r} exceeds the limit of {MAX_CATEGORIES} categories")
    kind = kind or ("bernoulli" if len(levels) == 2 else "categorical")
    if kind == "bernoulli" and len(levels) != 2:
        raise InputError(
            f"Bernoulli column {column.name!r} needs two values, got {format_list(levels)}"
        )
    return replace(column, kind=kind, levels=levels)


def _infer_column(table: RawTable, profile: Profile, position: int, kind: str | None) -> Column:
    is_integer = bool(profile.is_integer[position])
    bounds = [float(x[position]) for x in (profile.low, profile.high) if not np.isnan(x[position])]
    column = Column(table.name(position), position, kind or "gaussian", None, is_integer, *bounds)
    levels = profile.levels.get(position, Counter())
    if kind == "categorical" or (kind is None and position in table.categorical):
        return _with_levels(column, _merge_levels(levels), kind)
    if profile.num_strings[position]:
        if profile.num_numbers[position] or _are_amounts(levels) or kind not in (None, "bernoulli"):
            raise _make_string_error(column.name, *profile.first_string[position])
        return _with_levels(column, _merge_levels(levels), kind)
    if kind not in (None, "bernoulli") or (values := profile.get_small_integers(position)) is None:
        return column
    if kind == "bernoulli":
        return replace(column, levels=values) if len(values) == 2 and values != (0, 1) else column
    if set(values) <= {0, 1} or values == (-1, 1):
        return replace(column, kind="spin" if values == (-1, 1) else "bernoulli")
    are_codes = 1 < len(values) <= min(_MAX_INFERRED_LEVELS, profile.num_numbers[position] / 2)
    return _with_levels(column, values, None) if are_codes and table.array is None else column


def _infer_shared_kind(table: RawTable, profile: Profile, columns: list[Column]) -> str | None:
    """Return one unit type for all columns if they measure the same quantity, as pixels do."""
    positions = [column.position for column in columns]
    if profile.num_strings[positions].any() or table.categorical & set(positions):
        return None
    if profile.low[positions].min() >= 0 and profile.high[positions].max() <= 1:
        return "bernoulli"
    if all(set(profile.get_small_integers(i) or [0]) <= {-1, 1} for i in positions):
        return "spin"
    gaussian_count = sum(column.kind == "gaussian" for column in columns)
    is_image = table.array is not None or _MIN_IMAGE_COLUMNS <= len(columns) < 2 * gaussian_count
    return "gaussian" if is_image and profile.is_integer[positions].all() else None


def _infer_shared_levels(columns: list[Column], num_categories: int | None) -> tuple[int, ...]:
    low = min(column.low or 0 for column in columns)
    high = max(column.high or 0 for column in columns)
    if not 0 <= low <= high < MAX_CATEGORIES or (num_categories or 0) > MAX_CATEGORIES:
        raise InputError(
            f"the limit is {MAX_CATEGORIES} categories, coded from 0, but the data ranges from "
            f"{low:g} to {high:g} and num_categories is {num_categories}"
        )
    return tuple(range(num_categories or max(int(high) + 1, 2)))


def infer_columns(
    table: RawTable,
    profile: Profile,
    positions: Collection[int],
    default_kind: str | None,
    kinds: Mapping[int, str],
    num_categories: int | None,
) -> tuple[Column, ...]:
    """Return the features in model order. `default_kind` applies to positions not in `kinds`."""
    declared = [_infer_column(table, profile, i, kinds[i]) for i in positions if i in kinds]
    others = [i for i in positions if i not in kinds]
    is_numeric = not profile.num_strings[others].any()
    has_codes = is_numeric and default_kind in ("categorical", "bernoulli")
    kind = "gaussian" if has_codes else default_kind
    columns = [_infer_column(table, profile, i, kind) for i in others]
    if columns and default_kind and has_codes:
        is_bernoulli = default_kind == "bernoulli"
        levels = None if is_bernoulli else _infer_shared_levels(columns, num_categories)
        columns = [replace(column, kind=default_kind, levels=levels) for column in columns]
    elif columns and default_kind is None:
        shared_kind = _infer_shared_kind(table, profile, columns)
        has_reals = any(x.kind == "gaussian" and x.low != x.high for x in columns)
        for index, column in enumerate(columns):
            if shared_kind or (has_reals and column.levels is None and column.low == column.high):
                columns[index] = replace(column, kind=shared_kind or "gaussian", levels=None)
    get_rank = get_args(Kind).index
    return tuple(sorted(declared + columns, key=lambda x: (get_rank(x.kind), x.width, x.position)))


def iter_warnings(table: RawTable, profile: Profile, columns: Collection[Column]) -> Iterator[str]:
    """Yield warnings about `columns`, whose types were inferred."""
    merged = (x for x in columns if len(profile.levels.get(x.position, ())) > len(x.levels or ()))
    if names := [column.name for column in merged]:
        yield f"Strings that differ only in letter case were merged in {format_list(names)}."
    if profile.num_rows >= _MIN_ID_ROWS and table.array is None:
        numeric = (column for column in columns if not column.levels)
        if names := [x.name for x in numeric if _has_unique_integers(profile, x.position)]:
            yield f"No number repeats in {format_list(names)}. If it is an ID, pass ignore=."
