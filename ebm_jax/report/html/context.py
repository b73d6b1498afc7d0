"""The inputs that the sections of a report share, and the types that they return."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax import Array
from matplotlib.axes import Axes

from ebm_jax.base import DirectedModel, Model
from ebm_jax.data import Cases
from ebm_jax.diagnostics import statistics
from ebm_jax.errors import SamplingError
from ebm_jax.inference.rows import validate_states
from ebm_jax.inference.samples import sample
from ebm_jax.io.tabular import writing
from ebm_jax.io.tabular.schema import Schema
from ebm_jax.models import capabilities
from ebm_jax.network import Network
from ebm_jax.report import images, plots

MAX_COMPARED_ROWS = 5000
MAX_IMAGES = 64
MAX_TABLE_ROWS = 8
_MAX_TABLE_COLUMNS = 40
_FALLBACK_SWEEPS = 2000


class Plot(NamedTuple):
    caption: str
    draw: Callable[..., Axes]  # takes the keyword `ax`
    layout: Literal["square", "wide"] = "square"


@dataclass
class Section:
    title: str
    text: str
    plots: list[Plot] = field(default_factory=list)
    tables: dict[str, list[list[Any]]] = field(default_factory=dict)  # the first row is the header
    listings: dict[str, list[str]] = field(default_factory=dict)
    headlines: dict[str, str] = field(default_factory=dict)
    warning: str | None = None


class Samples(NamedTuple):
    values: np.ndarray
    method: str
    warning: str | None = None


@dataclass
class ReportContext:
    """A run and its data. Results that several sections use are cached."""

    key: Array
    directory: Path
    model: Model
    stored_schema: Schema | None
    train: Cases | None
    held_out: Cases | None
    num_samples: int
    sampler_options: dict[str, Any]  # for both `sample` and `evaluate`
    image_shape: tuple[int, int] | None
    unit_types: tuple[type, ...]

    def derive_key(self, index: int) -> Array:
        return jax.random.fold_in(self.key, index)

    @cached_property
    def schema(self) -> Schema:
        return self.stored_schema or Schema.of_units(self.model.visible)

    @cached_property
    def energy_model(self) -> Model:
        return capabilities.get_energy_model(self.model)

    @property
    def can_sample(self) -> bool:
        """Whether the model has a likelihood, and a kernel if it needs one."""
        if self.energy_model is None:
            return capabilities.has_likelihood(self.model)
        return isinstance(self.energy_model, Network) or "kernel" in self.sampler_options

    @property
    def is_tabular(self) -> bool:
        """Whether rows are shown as a table, and not as images."""
        count = len(self.schema.columns)
        images.picture_shape(count, self.image_shape)  # validates `image_shape`
        return self.schema.has_names and count <= _MAX_TABLE_COLUMNS and not self.image_shape

    def subsample_states(self, cases: Cases | None, count: int = MAX_COMPARED_ROWS) -> Any:
        """Return up to `count` rows, stochastically binarized if necessary, or None for no data."""
        if cases is None:
            return None
        rows, _ = validate_states(self.model, cases.rows, "sample", allows_missing=True)
        return statistics.subsample_rows(rows, cases.weights, count)

    @cached_property
    def samples(self) -> Samples:
        methods: list[str] = []
        data = None if isinstance(self.model, DirectedModel) else self.subsample_states(self.train)
        draw = partial(sample, self.derive_key(0), self.model, self.num_samples, data=data)
        options: dict[str, Any] = self.sampler_options | {"on_done": methods.append}
        try:
            return Samples(draw(**options), methods[0])
        except SamplingError as error:
            options |= {"ladder": None, "num_sweeps": _FALLBACK_SWEEPS}
            values = draw(**options)
            warning = f"The samples may not follow the model's distribution: {error}"
            return Samples(values, methods[0], warning)

    def add_examples(self, section: Section, name: str, rows: np.ndarray) -> None:
        """Add the first `rows` to `section` as sequences, a table or images."""
        if self.schema.alphabet:
            section.listings[name] = self.schema.sequences(rows[: 2 * MAX_TABLE_ROWS])
        elif self.is_tabular:
            values = self.schema.values(rows[:MAX_TABLE_ROWS], legal=False)
            section.tables[name] = [self.schema.names, *values.tolist()]
        else:
            values = writing.as_array(self.schema, rows[:MAX_IMAGES], False)
            section.plots.append(Plot(name, partial(plots.pictures, values, self.image_shape)))
