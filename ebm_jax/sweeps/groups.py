"""Groups of runs that share one compiled program, whose arguments are their float settings."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from ebm_jax.errors import DivergenceError
from ebm_jax.fitting import executors
from ebm_jax.fitting.context import FitContext
from ebm_jax.fitting.stages import Stage
from ebm_jax.fitting.tracing import trace_settings
from ebm_jax.report.results import Outcome

_KEY = "seed"  # the name of the PRNG key among the settings, since a trainer may depend on it too
# What code raises when it needs a concrete value and gets a tracer. It has already run without one.
# Parsing or looking up a formatted tracer raises ValueError or LookupError.
_TRACING_ERRORS = TypeError, AttributeError, AssertionError, LookupError, ValueError


class Group:
    """Runs that differ only in the settings `traced`. `build(key, settings)` returns a trainer."""

    def __init__(self, build: Callable, runs: list[Outcome], traced: Sequence[str]) -> None:
        self.runs = runs
        self._build = build
        self._traced = traced
        self._static_settings: dict[str, Any] = {}

    def _build_stages(self, traced_values: dict[str, Array]) -> Any:
        settings = self._static_settings | traced_values
        return self._build(settings.pop(_KEY), settings)

    def share_trainers(self, key: Array, run: Outcome, stages: list[Stage]) -> list[Stage]:
        """Return the run's stages, with trainers that compile once for the whole group."""
        self._static_settings = self._static_settings or run.settings | {_KEY: key}
        values = {
            x: key if x == _KEY else jnp.asarray(run.settings[x], float) for x in self._traced
        }
        return trace_settings(self._build_stages, values, stages)


def _partition(runs: list[Outcome], get_settings: Callable) -> list[list[Outcome]]:
    parts: dict[str, list[Outcome]] = {}
    for run in runs:
        parts.setdefault(repr(sorted(get_settings(run))), []).append(run)
    return list(parts.values())


def group_runs(
    runs: list[Outcome], build: Callable, prepare: Callable[[Group, Outcome], FitContext]
) -> list[Group]:
    """Form the fewest groups. A float that `build` needs concretely, as in an `if`, splits them."""

    def make_groups(runs: list[Outcome], traced: list[str]) -> list[Group]:
        def get_static_settings(run: Outcome) -> list[tuple]:
            return [x for x in (run.settings | {_KEY: run.seed}).items() if x[0] not in traced]

        return [Group(build, part, traced) for part in _partition(runs, get_static_settings)]

    def trace(group: Group) -> Group:
        """Trace every stage of the first run, which finds an invalid setting before training."""
        try:
            context = prepare(group, group.runs[0])
        except DivergenceError:
            return group  # the runner marks that run as diverged
        for stage in range(len(context.stages)):
            executors.train_segment.trace(
                context.plan.binarize, context.make_abstract_inputs(stage)
            )
        return group

    def try_tracing(runs: list[Outcome], traced: list[str]) -> Group | None:
        try:
            return trace(make_groups(runs, traced)[0])
        except _TRACING_ERRORS:  # one that tracing did not cause recurs once nothing is traced
            return None

    def get_structure(run: Outcome) -> list[tuple]:
        return [(name, float if isinstance(x, float) else x) for name, x in run.settings.items()]

    groups = []
    for part in _partition(runs, get_structure):
        varying = (k for k, x in part[0].settings.items() if any(y.settings[k] != x for y in part))
        traced = [_KEY, *varying]
        if group := try_tracing(part, traced):
            groups.append(group)
            continue
        traced = [name for name in traced if try_tracing(part, [name])]
        traced = traced if len(traced) < 2 or try_tracing(part, traced) else []
        groups += map(trace, make_groups(part, traced))
    return groups
