"""The meaning of a table's columns, and their mapping to and from a model's visible units."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ebm_jax.errors import InputError
from ebm_jax.io.formats.cells import widen_float32
from ebm_jax.models import rbm
from ebm_jax.units import Bernoulli, Categorical, Groups, Spin, Units

Level = int | float | str

_WILDCARDS = ".?X"
_BINARY_KINDS: dict[type, str] = {Bernoulli: "bernoulli", Spin: "spin"}


@dataclass(frozen=True)
class Column:
    """One feature. Model files store its fields as a list, in this order."""

    name: str
    position: int  # in the file, from 0
    kind: str  # the unit type
    levels: tuple[Level, ...] | None = None  # the categories, or the values that 0 and 1 encode
    is_whole: bool = False
    low: float | None = None
    high: float | None = None

    @property
    def width(self) -> int:
        return len(self.levels or ()) if self.kind == "categorical" else 1

    @property
    def has_words(self) -> bool:
        return any(isinstance(level, str) for level in self.levels or ())


@dataclass(frozen=True, repr=False)
class Schema:
    """A table's features. A model file stores it, so that later data is encoded identically.

    Attributes:
        columns: The features in model order, in which columns of equal type are adjacent.
        file_width: The number of columns in the file, including those that are not features.
        has_names: Whether the file had column names.
        alphabet: For an alignment, "protein", "rna" or "dna".
        missing_values: The option of `read`.
        label_column: The name of the label column.
        weight_column: The name of the weight column.
    """

    columns: tuple[Column, ...]
    file_width: int
    has_names: bool = False
    alphabet: str | None = None
    missing_values: tuple[str, ...] = ()
    label_column: str | None = None
    weight_column: str | None = None

    def __repr__(self) -> str:
        counts = [f"{n} {kind}" for kind, n in Counter(x.kind for x in self.columns).items()]
        return f"Schema({', '.join(filter(None, [*counts, self.alphabet]))})"

    @classmethod
    def of_units(cls, units: Units, *, one_hot: bool = False) -> "Schema":
        """Make a schema of numbered columns, for a model that has none.

        Args:
            units: The model's visible layer.
            one_hot: The data has a column per category, not a column of codes per site.
        """
        types: list[tuple[str, tuple | None]] = []
        for _, part in units.parts():
            if isinstance(part, Categorical) and not one_hot:
                types += [("categorical", tuple(range(part.num_categories)))] * part.num_sites
            else:
                types += [(_BINARY_KINDS.get(type(part), "gaussian"), None)] * part.width
        columns = (Column(str(i + 1), i, *x, x[0] != "gaussian") for i, x in enumerate(types))
        return cls(tuple(columns), len(types))

    @cached_property
    def file_order(self) -> np.ndarray:
        """The permutation that sorts `columns` by their position in the file."""
        return np.argsort([column.position for column in self.columns])

    @property
    def in_file_order(self) -> list[Column]:
        return [self.columns[i] for i in self.file_order]

    @property
    def names(self) -> list[str]:
        """The names of the features, in file order."""
        return [column.name for column in self.in_file_order]

    @property
    def state_names(self) -> list[str]:
        """The names of the model's visible columns. A category is named NAME=CATEGORY."""
        names = []
        for column in self.columns:
            levels = (column.levels or ())[-column.width :]
            names += [f"{column.name}={level}" for level in levels] or [column.name]
        return names

    @cached_property
    def _blocks(self) -> list[tuple[Column, slice, slice]]:
        """For each block of one unit type: its first column, and its slices of codes and states."""
        blocks = []
        codes = states = slice(0, 0)
        for (_, width), group in groupby(self.columns, lambda x: (x.kind, x.width)):
            codes = slice(codes.stop, codes.stop + (count := len(list(group))))
            states = slice(states.stop, states.stop + count * width)
            blocks.append((self.columns[codes.start], codes, states))
        return blocks

    def units(self) -> Units:
        """Return the visible layer for these columns."""
        parts = [
            Categorical.create(codes.stop - codes.start, column.width)
            if column.kind == "categorical"
            else rbm.layer(column.kind, codes.stop - codes.start)
            for column, codes, _ in self._blocks
        ]
        return parts[0] if len(parts) == 1 else Groups.create(*parts)

    def states(self, codes: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """Expand category indices to one-hot vectors.

        Args:
            codes: `(rows, features)` in model order. A negative or NaN index is missing.
            dtype: The dtype of the result.

        Returns:
            Visible states of shape `(rows, width)`.
        """
        states = np.empty((len(codes), self._blocks[-1][2].stop), dtype)
        for column, source, target in self._blocks:
            block = codes[:, source]
            if column.kind == "categorical":
                is_missing = ~(block >= 0)[..., None]
                block = block[..., None] == np.arange(column.width)
                if is_missing.any():
                    block = np.where(is_missing, np.float32("nan"), block)
            states[:, target] = block.reshape(len(codes), -1)
        return states

    def codes(self, states: ArrayLike) -> np.ndarray:
        """Invert `states`, by taking the most probable category. Missing values stay NaN.

        Args:
            states: Visible states or their means, `(rows, width)`.

        Returns:
            Codes of shape `(rows, features)`, in model order.
        """
        rows = np.asarray(states)
        if rows.shape[1:] != (width := self._blocks[-1][2].stop,):
            raise InputError(f"expected rows of {width} columns, got shape {rows.shape}")
        codes = np.empty((len(rows), len(self.columns)), np.result_type(rows.dtype, np.float32))
        for column, target, source in self._blocks:
            block = rows[:, source]
            if column.kind == "categorical":
                sites = block.reshape(len(rows), -1, column.width)
                block = np.where(np.isnan(sites[..., 0]), np.nan, sites.argmax(-1))
            codes[:, target] = block
        return codes

    def values(self, states: ArrayLike, *, legal: bool = True) -> np.ndarray:
        """Decode states to the values that the file would contain, taking the likeliest category.

        Args:
            states: Visible states or their means, `(rows, width)`.
            legal: Also round binary and integer columns, and clip numbers to the training range.

        Returns:
            `(rows, features)` in the order of `names`, with the object dtype if there are strings.
        """
        codes = self.codes(states)
        levels = [level for group in {x.levels or () for x in self.columns} for level in group]
        has_strings = any(isinstance(level, str) for level in levels)
        if has_strings or (np.array(levels).astype(codes.dtype) != np.array(levels)).any():
            codes = widen_float32(codes)
        cells = codes.astype(object if has_strings else codes.dtype)
        for index, (column, code) in enumerate(zip(self.columns, codes.T, strict=True)):
            if column.levels is not None:
                missing = None if column.has_words else np.nan
                lookup = np.array([*column.levels, missing], cells.dtype)
                cells[:, index] = lookup[np.nan_to_num(np.round(code), nan=-1).astype(int)]
            elif legal and column.kind == "spin":
                cells[:, index] = np.sign(code) + (code == 0)
            elif legal:
                if column.kind == "gaussian" and column.low is not None:
                    code = np.clip(code, column.low, column.high)
                cells[:, index] = np.round(code) if column.is_whole else code
        return cells[:, self.file_order]

    def expected(self, means: ArrayLike) -> np.ndarray:
        """Compute the expected value of each feature.

        Args:
            means: The means of the visible states, `(rows, width)`.

        Returns:
            `(rows, features)` in the order of `names`. A column of two strings gives the
            probability of the second, and a column of more strings gives NaN.
        """
        stops = np.cumsum([column.width for column in self.columns])
        blocks = np.split(np.asarray(means, np.float64), stops, axis=1)
        results = []
        for column, block in zip(self.columns, blocks, strict=False):
            is_categorical = column.kind == "categorical"
            if column.levels is None or column.has_words:
                results.append(block[:, 0] * (np.nan if is_categorical else 1))
            else:
                probabilities = block if is_categorical else np.hstack([1 - block, block])
                results.append(probabilities @ np.array(column.levels))
        return np.column_stack(results)[:, self.file_order]

    def sequences(self, states: ArrayLike) -> list[str]:
        """Decode one-hot `states` of shape `(rows, width)` to a string per row, X where missing."""
        if self.alphabet is None:
            raise InputError("only a model of an alignment has sequences")
        return ["".join(letter or "X" for letter in row) for row in self.values(states)]

    def _parse_template(self, template: str) -> Iterator[list[bool]]:
        """Yield, for each site of `template`, whether it allows each letter."""
        letters = "".join(map(str, self.columns[0].levels or ()))
        for token in re.findall(r"\[[^][]*\]|\S", template.upper()):
            listed = token.strip("[]").removeprefix("^")
            if token in _WILDCARDS or (token == "N" and self.alphabet != "protein"):
                yield [True] * len(letters)
            elif not listed or set(listed) - set(letters):
                raise InputError(f"{token!r} is not among the {self.alphabet} letters {letters}")
            else:
                yield [(letter in listed) != token.startswith("[^") for letter in letters]

    def allowed(self, template: str | None = None, forbid: str = "") -> np.ndarray:
        """Build the `allowed` argument of `sample` for an alignment.

        Args:
            template: One token per site. A letter fixes the site, `.` or `X` allows any letter,
                `[FY]` allows those listed, and `[^C]` all others.
            forbid: Letters to exclude at every site that is not fixed.

        Returns:
            A boolean mask of shape `(sites, letters)`.
        """
        if self.alphabet is None:
            raise InputError("a template needs a model of an alignment")
        length = len(self.columns)
        mask = np.array(list(self._parse_template("." * length if template is None else template)))
        if len(mask) != length:
            raise InputError(f"the template has {len(mask)} sites, but the model {length}")
        if forbid:
            mask[mask.sum(1) != 1] &= ~np.array(next(self._parse_template(f"[{forbid}]")))
        return mask

    def encode(self, sequence: str) -> np.ndarray:
        """Encode an aligned `sequence` as a one-hot float32 array of shape `(width,)`."""
        mask = self.allowed(sequence)
        if (is_ambiguous := mask.sum(1) != 1).any():
            raise InputError(f"site {is_ambiguous.argmax() + 1} of the sequence is not one letter")
        return mask.ravel().astype(np.float32)
