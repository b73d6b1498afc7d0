"""The options of `read`. The command line imports this module at start-up, so it stays light."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

Kind = Literal["bernoulli", "spin", "gaussian", "categorical", "multinomial"]
Alphabet = Literal["protein", "rna", "dna"]
# A column's name, or its number: 1 is the first column and −1 the last.
Name = str | int


class ReadOptions(TypedDict, total=False):
    """The keyword options that `read` documents."""

    array: str | None
    transpose: bool
    header_line: int | None
    decimal: Literal[".", ","] | None
    alphabet: Alphabet | None
    label_column: Name | None
    weight_column: Name | None
    group_column: Name | None
    ignore: Sequence[Name]
    missing_values: Sequence[str | float]
    types: Kind | Mapping[Name, Kind] | None
    num_categories: int | None
