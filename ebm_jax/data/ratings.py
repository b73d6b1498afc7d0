"""The container of (user, item, rating) triples."""

from typing import Any, NamedTuple

import numpy as np


class Ratings(NamedTuple):
    """Three columns of equal length, with one entry per rating.

    Attributes:
        users: The user IDs, which are integers or strings.
        items: The item IDs, which are integers or strings.
        values: The numeric ratings.
    """

    users: Any
    items: Any
    values: Any

    def at(self, index: Any) -> "Ratings":
        """Return the ratings that the NumPy `index` (a slice, mask or integer array) selects."""
        return Ratings(*(np.asarray(column)[index] for column in self))
