"""A layer that concatenates several unit types."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ebm_jax.units.base import Moments, Units


def _split_columns(array: Any, lengths: Sequence[int]) -> list[Any]:
    bounds = pairwise(accumulate(lengths, initial=0))
    return [None if array is None else array[..., start:end] for start, end in bounds]


class Groups(Units):
    """The concatenation of several layers, such as pixels followed by a label.

    Attributes:
        groups: The layers, in column order.

    Examples:
        >>> from ebm_jax.units import Bernoulli, Categorical, Groups
        >>> Groups.create(Bernoulli.create(2), Categorical.create(1, 3)).site_widths.tolist()
        [1, 1, 3]
    """

    groups: tuple[Units, ...]

    @classmethod
    def create(cls, *groups: Units) -> Self:
        """Return the layer that concatenates `groups` in this order."""
        return cls(groups)

    def _map_groups(self, function: Callable[..., Any], *arrays: Any) -> tuple[Any, ...]:
        """Call `function` on each group and that group's columns of `arrays`."""
        widths = [group.width for group in self.groups]
        return tuple(map(function, self.groups, *(_split_columns(x, widths) for x in arrays)))

    def _zip_sites(self, per_site: ArrayLike) -> zip:
        site_counts = [group.num_sites for group in self.groups]
        return zip(self.groups, _split_columns(jnp.asarray(per_site), site_counts), strict=True)

    def _concatenate(self, method: str, *arrays: Any) -> Array:
        results = self._map_groups(lambda group, *xs: getattr(group, method)(*xs), *arrays)
        return jnp.concatenate(results, axis=-1)

    def _draw_groups(self, method: str, key: Array, *arrays: Any) -> Array:
        keys = iter(jax.random.split(key, len(self.groups)))
        draws = self._map_groups(lambda x, *xs: getattr(x, method)(next(keys), *xs), *arrays)
        return jnp.concatenate(draws, axis=-1)

    def _fit_groups(self, method: str, moments: Moments) -> Self:
        def fit_group(group: Units, mean: Any, variance: Any, columns: Any) -> Units:
            return getattr(group, method)(Moments(mean, variance, moments.num_rows, columns[0]))

        columns = moments.first_column + np.arange(self.width)
        return self.replace(groups=self._map_groups(fit_group, *moments[:2], columns))

    @property
    def width(self) -> int:
        return sum(group.width for group in self.groups)

    @property
    def support(self) -> str:
        return ", then ".join(f"{group.width} columns of {group.support}" for group in self.groups)

    @property
    def site_widths(self) -> np.ndarray:
        return np.concatenate([group.site_widths for group in self.groups])

    @property
    def site_sizes(self) -> np.ndarray:
        return np.concatenate([group.site_sizes for group in self.groups])

    @property
    def has_counts(self) -> bool:
        return any(group.has_counts for group in self.groups)

    def counts(self, x: Array) -> Array:
        return self._concatenate("counts", x)

    def with_counts(self, counts: ArrayLike) -> Self:
        return self.replace(groups=tuple(x.with_counts(n) for x, n in self._zip_sites(counts)))

    def parts(self) -> list[tuple[int, Units]]:
        starts = accumulate((group.width for group in self.groups), initial=0)
        pairs = zip(starts, self.groups, strict=False)
        return [(start + offset, part) for start, group in pairs for offset, part in group.parts()]

    def from_indices(self, indices: Array) -> Array:
        return jnp.concatenate([group.from_indices(x) for group, x in self._zip_sites(indices)], -1)

    def energy(self, x: Array) -> Array:
        return self._concatenate("energy", x)

    def log_partition(self, field: Array, x: Array | None = None) -> Array:
        return self._concatenate("log_partition", field, x)

    def log_probability(self, field: Array, x: Array) -> Array:
        terms = self._map_groups(lambda group, *arrays: group.log_probability(*arrays), field, x)
        return reduce(jnp.add, terms)

    def mode(self, field: Array, x: Array | None = None) -> Array:
        return self._concatenate("mode", field, x)

    def variance(self, field: Array, x: Array | None = None) -> Array:
        return self._concatenate("variance", field, x)

    def in_support(self, x: Array) -> Array:
        return self._concatenate("in_support", x)

    def standardize(self, x: Array) -> Array:
        return self._concatenate("standardize", x)

    def unstandardize(self, z: Array) -> Array:
        return self._concatenate("unstandardize", z)

    def binarize(self, x: Array, uniform: ArrayLike) -> Array:
        return self._concatenate("binarize", x, jnp.broadcast_to(uniform, x.shape))

    def tail_variance(self) -> Array:
        return self._concatenate("tail_variance")

    def sample(self, key: Array, field: Array, x: Array | None = None) -> Array:
        return self._draw_groups("sample", key, field, x)

    def reconstruct(self, key: Array, field: Array, x: Array | None = None) -> Array:
        return self._draw_groups("reconstruct", key, field, x)

    def matched_to(self, moments: Moments) -> Self:
        return self._fit_groups("matched_to", moments)

    def standardized_to(self, moments: Moments) -> Self:
        return self._fit_groups("standardized_to", moments)

    def shifted(self, field: Array) -> Self:
        return self.replace(groups=self._map_groups(lambda group, f: group.shifted(f), field))

    def tempered(self, beta: ArrayLike) -> Self:
        return self.replace(groups=tuple(group.tempered(beta) for group in self.groups))

    def flat(self) -> Self:
        return self.replace(groups=tuple(group.flat() for group in self.groups))

    def projected(self) -> Self:
        return self.replace(groups=tuple(group.projected() for group in self.groups))
