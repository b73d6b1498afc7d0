"""The results of a sweep: a table with one row per run, and its summary over seeds."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ebm_jax.base import Model
from ebm_jax.errors import InputError

COMPLETED_STATUSES = ("finished", "early_stopped", "stopped")
_RUN_COLUMNS = ("seed", "status", "steps", "seconds", "shared_by", "folder", "error")
# The columns of `rows` and `summary()` that are neither settings nor metrics.
RESERVED_COLUMNS = (*_RUN_COLUMNS, "runs", "diverged", "not_converged")


@dataclass(frozen=True)
class Outcome:
    """One run of a sweep. The field names are keys in stored JSON.

    Attributes:
        settings: The values of the swept settings.
        seed: The seed.
        status: "pending" until the run ends.
        metrics: The final scores.
        details: The other columns of the run's row, such as `steps` and `seconds`.
        history: The records of `Run.history`.
    """

    settings: dict[str, Any]
    seed: int
    status: str = "pending"
    metrics: dict[str, Any] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list, repr=False)

    @property
    def is_unconverged(self) -> bool:
        """Whether a log-likelihood estimate failed its convergence check."""
        return any(x is False and name.endswith("_converged") for name, x in self.metrics.items())

    @property
    def row(self) -> dict[str, Any]:
        return dict(self.settings, seed=self.seed, status=self.status) | self.metrics | self.details


class Interval(NamedTuple):
    """A mean over seeds, and the half-width of its 95% Student's t interval (NaN for one seed)."""

    mean: Any
    half_width: Any


def _compute_interval(samples: Any) -> Interval:
    samples = np.asarray(samples, np.float64)
    mean = samples.mean(0)
    if len(samples) < 2:
        return Interval(mean, np.nan * mean)
    standard_error = samples.std(0, ddof=1) / np.sqrt(len(samples))
    return Interval(mean, stdtrit(len(samples) - 1, 0.975) * standard_error)


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


class Results:
    """The runs of a sweep. `pandas.DataFrame(results.rows)` converts them to a data frame.

    Attributes:
        outcomes: One `Outcome` per run, with its `settings`, `seed`, `metrics` and `history`.
    """

    def __init__(self, outcomes: Iterable[Outcome], load_model: Callable[[Outcome], Model]) -> None:
        self.outcomes = list(outcomes)
        self._load_model = load_model

    @property
    def rows(self) -> list[dict[str, Any]]:
        """One dict per run, with its settings, seed, status and metrics."""
        return [outcome.row for outcome in self.outcomes]

    @property
    def metrics(self) -> list[str]:
        """The names of the numeric metrics."""
        items = (item for outcome in self.outcomes for item in outcome.metrics.items())
        return list(dict.fromkeys(name for name, value in items if is_number(value)))

    def model(self, index: int) -> Model:
        """Return the trained model of the run in row `index`."""
        if (outcome := self.outcomes[index]).status not in COMPLETED_STATUSES:
            raise InputError(f"run {index} has no model: its status is {outcome.status}")
        return self._load_model(outcome)

    def where(self, **values: Any) -> "Results":
        """Return the runs whose columns have the given `values`, as in `where(hidden=8)`."""
        if unknown := set(values).difference(*self.rows):
            raise InputError(f"the results have no column {min(unknown)}")
        matches = (x for x in self.outcomes if all(x.row.get(k) == values[k] for k in values))
        return Results(matches, self._load_model)

    def group_by_settings(self) -> list[list[Outcome]]:
        groups: dict[str, list[Outcome]] = {}
        for outcome in self.outcomes:
            groups.setdefault(repr(sorted(outcome.settings.items())), []).append(outcome)
        return list(groups.values())

    def summary(self) -> list[dict[str, Any]]:
        """Average each metric over the completed runs of each combination of settings.

        Returns:
            One dict per combination, with its settings, the mean of each metric, and the
            half-width of its 95% interval under `<metric>_ci`. `runs` counts the averaged runs,
            `diverged` the excluded ones, and `not_converged` the averaged runs whose
            log-likelihood estimate failed its convergence check.
        """
        rows = []
        names = [*self.metrics, "seconds"]
        for outcomes in self.group_by_settings():
            completed = [x for x in outcomes if x.status in COMPLETED_STATUSES]
            row = outcomes[0].settings | {
                "runs": len(completed),
                "diverged": sum(x.status == "diverged" for x in outcomes),
                "not_converged": sum(x.is_unconverged for x in completed),
            }
            for name in names:
                if values := [x.row[name] for x in completed if is_number(x.row.get(name))]:
                    row[name], row[f"{name}_ci"] = map(float, _compute_interval(values))
            rows.append(row)
        return rows

    def curve(
        self, outcomes: Sequence[Outcome], metric: str, against: str = "step"
    ) -> tuple[np.ndarray, Interval] | None:
        """Average the learning curves of several runs, at the steps that all of them recorded.

        Args:
            outcomes: The runs. Those that did not complete are ignored.
            metric: The history key of the y values.
            against: The history key of the x values.

        Returns:
            The mean x and the `(mean, half_width)` of y, each of shape `(steps,)`, or None if
            the runs have no step in common.
        """
        curves = [
            {x["step"]: (x[against], x[metric]) for x in run.history if {metric, against} <= set(x)}
            for run in outcomes
            if run.status in COMPLETED_STATUSES
        ]
        if not curves or not (steps := sorted(set.intersection(*map(set, curves)))):
            return None
        points = np.array([[curve[step] for step in steps] for curve in curves])
        return points[..., 0].mean(0), _compute_interval(points[..., 1])

    def __repr__(self) -> str:
        counts = Counter(sorted(outcome.status for outcome in self.outcomes))
        return f"Results({', '.join(f'{count} {status}' for status, count in counts.items())})"
