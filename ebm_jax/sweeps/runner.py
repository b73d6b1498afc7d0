"""Training and scoring the runs of a sweep: on threads on a CPU, and vectorized otherwise."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from ebm_jax.base import Model
from ebm_jax.data import Cases, as_rows
from ebm_jax.errors import BusyError, DivergenceError, InputError
from ebm_jax.fitting import executors, validation
from ebm_jax.fitting.batches import DeviceDataCache
from ebm_jax.fitting.context import FitContext, prepare_fit, validate_cases
from ebm_jax.fitting.executors import SegmentExecutor
from ebm_jax.fitting.loop import ActiveRun, run_training_loop
from ebm_jax.fitting.run import Callback, Run
from ebm_jax.fitting.stages import as_stages
from ebm_jax.inference.metrics import Scores, evaluate
from ebm_jax.inference.rows import average_rows
from ebm_jax.models import capabilities
from ebm_jax.report.results import Outcome
from ebm_jax.runtime import cpu
from ebm_jax.runtime.devices import DeviceMesh
from ebm_jax.sweeps.grid import format_run_name
from ebm_jax.sweeps.groups import Group

if TYPE_CHECKING:
    from ebm_jax.sweeps.directory import SweepDirectory

_MEMORY_FRACTION = 0.5
_MAX_RUNS_PER_DEVICE = 64  # more gain little speed, and a killed job would finish none of them
# Keys of `evaluate` that describe the method, and get no column.
_DETAIL_PREFIXES = ("rows", "log_partition", "method", "num_", "forward_", "reverse_")


def run_keys(seed: int) -> Array:
    """Return the three PRNG keys with which a sweep makes, fits and scores a run of this `seed`."""
    return jax.random.split(jax.random.key(np.uint32(seed)), 3)


class StopSignal(Callback):
    """Stops every run of a sweep once it is set, or once `should_stop()` returns True."""

    def __init__(self, should_stop: Callable[[], bool]) -> None:
        self._should_stop = should_stop
        self._event = threading.Event()
        self.set = self._event.set

    def is_set(self) -> bool:
        if not self._event.is_set() and self._should_stop():
            self.set()
        return self._event.is_set()

    def on_progress(self, run: Run) -> bool:
        return self.is_set()


@dataclass
class Runner:
    make: Callable[..., tuple]
    options: dict[str, Any]  # those of `fit`, and the data
    test: Cases | None
    score: Callable[..., dict[str, Any]]
    directory: "SweepDirectory | None"
    stop_signal: StopSignal
    on_run: Callable[[dict[str, Any]], Any]
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)  # kept only without a directory
    _cache: DeviceDataCache = field(default_factory=DeviceDataCache)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def make_run(self, key: Array, settings: dict[str, Any]) -> tuple[Any, Model, dict[str, Any]]:
        result = self.make(key, **settings)
        if type(result) is not tuple or len(result) not in (2, 3):
            raise InputError("make must return (trainer, model), or those and a dict of options")
        return result[0], result[1], self.options | (result[2] if len(result) > 2 else {})

    def _prepare(self, group: Group, run: Outcome) -> tuple[FitContext, Sequence[Callback]]:
        make_key, fit_key, _ = run_keys(run.seed)
        trainer, model, options = self.make_run(make_key, run.settings)
        stages = group.share_trainers(make_key, run, as_stages(trainer))
        data = options.pop("data")
        callbacks = options.pop("callbacks", ())
        arguments = fit_key, stages, model, data, DeviceMesh(), None, self._cache
        return prepare_fit(*arguments, **options), callbacks

    def validate_run(self, group: Group, run: Outcome) -> FitContext:
        context, _ = self._prepare(group, run)
        if self.test is not None:
            validate_cases(context.models[-1:], self.test, "test")
        return context

    def _score_split(self, run: Outcome, active: ActiveRun, cases: Cases) -> dict[str, Any]:
        model = active.run.model
        binarize: Any = "threshold" if active.context.is_thresholded else "sample"
        if self.score is not evaluate or validation.has_default_monitor(model):
            options = {"weights": cases.weights, "binarize": binarize, "ladder": active.run.ladder}
            return self.score(
                run_keys(run.seed)[2], model, cases.rows, labels=cases.labels, **options
            )
        if (loss := active.context.stages[-1].trainer.loss) is None:
            return {}
        labels = None if cases.labels is None else np.asarray(cases.labels)
        scores = validation.score_loss(
            loss, active.run.plan.binarize, model, as_rows(cases.rows), labels
        )
        return {"loss": -average_rows(scores, cases.weights)}

    def _compute_metrics(self, run: Outcome, active: ActiveRun) -> dict[str, Any]:
        context = active.context
        held_out = next((x.cases for x in context.validators if x is not None), None)
        splits = {k: x for k, x in {"validation": held_out, "test": self.test}.items() if x}
        classes = capabilities.get_classes(active.run.model)
        metrics = {}
        for split, cases in (splits or {"train": context.loader.cases}).items():
            if split != "test" and cases.labels is not None and classes:  # `fit` has encoded them
                cases = cases._replace(labels=np.array([*classes, None], object)[cases.labels])
            scores = self._score_split(run, active, cases)
            for name, value in scores.items():
                if np.ndim(value):
                    raise InputError(f"a metric must be one value, but {name} is {np.shape(value)}")
                if not (isinstance(scores, Scores) and name.startswith(_DETAIL_PREFIXES)):
                    metrics[f"{split}_{name}"] = np.asarray(value).item()
        return metrics

    def _store_outcome(self, outcome: Outcome, model: Model = None) -> None:
        with self._lock:
            if self.directory is None:
                self.outcomes[format_run_name(outcome)] = outcome
                self.models[format_run_name(outcome)] = model
            else:
                self.directory.store_outcome(outcome)
            self.on_run(outcome.row)

    def _start_run(self, group: Group, run: Outcome, resources: ExitStack) -> ActiveRun | None:
        is_done = self.directory and self.directory.load_outcome(run).status != "pending"
        if self.stop_signal.is_set() or is_done:
            return None
        try:
            context, callbacks = self._prepare(group, run)
            saving = [] if self.directory is None else [self.directory.make_callback(run)]
            return ActiveRun(context, [self.stop_signal, *saving, *callbacks], resources)
        except DivergenceError as error:
            self._store_outcome(replace(run, status="diverged", details={"error": str(error)}))
        except BusyError:
            pass  # the process that holds the lock stores the outcome
        return None

    def _train(self, group: Group, runs: Sequence[Outcome], execute: SegmentExecutor) -> None:
        with ExitStack() as resources:
            # A float setting may affect the options of `fit`, and lockstep needs equal plans.
            by_plan: dict[str, list[tuple[Outcome, ActiveRun]]] = {}
            for run in runs:
                if active := self._start_run(group, run, resources):
                    plan = active.run.plan
                    sizes = plan.num_rows, plan.batch_size, active.context.loader.capacity
                    name = repr((plan.stages, plan.binarize, sizes))
                    by_plan.setdefault(name, []).append((run, active))
            for pairs in by_plan.values():
                run_training_loop([active for _, active in pairs], execute)
                if any(active.run.status == "interrupted" for _, active in pairs):
                    raise KeyboardInterrupt
                for run, active in pairs:
                    if self.stop_signal.is_set():  # a finished run is saved, and scored on resuming
                        return
                    self._store_outcome(
                        self._make_outcome(run, active, len(pairs)), active.run.model
                    )

    def _make_outcome(self, run: Outcome, active: ActiveRun, num_runs: int) -> Outcome:
        details = {"steps": active.run.step, "seconds": active.run.seconds, "shared_by": num_runs}
        run = replace(run, status=active.run.status, details=details, history=active.run.history)
        if active.error is not None:
            return replace(run, details={**details, "error": str(active.error)})
        return replace(run, metrics=self._compute_metrics(run, active))

    def run_in_threads(self, groups: list[Group]) -> None:
        """On a CPU, `vmap` gains nothing, and a single run leaves cores idle."""
        execute = executors.make_sequential_executor(DeviceMesh())
        # Interleaving the groups makes them compile in parallel.
        items = sorted(((i, x) for x in groups for i in range(len(x.runs))), key=lambda x: x[0])
        cpu.map_in_threads(
            lambda x: self._train(x[1], [x[1].runs[x[0]]], execute), items, self.stop_signal.set
        )

    def run_vectorized(self, groups: list[Group], devices: list[Any], width: int | None) -> None:
        for group in groups:
            limit = width or len(devices) * self._count_runs_that_fit(group, devices[0])
            size = math.ceil(len(group.runs) / math.ceil(len(group.runs) / limit))
            execute = executors.VectorizedExecutor(devices, size + -size % len(devices))
            for start in range(0, len(group.runs), size):
                self._train(group, group.runs[start : start + size], execute)

    def _count_runs_that_fit(self, group: Group, device: Any) -> int:
        try:
            context, _ = self._prepare(group, group.runs[0])
        except DivergenceError:
            return 1
        inputs = map(context.make_abstract_inputs, range(len(context.stages)))
        run_bytes = max(executors.estimate_memory(context.plan.binarize, x) for x in inputs)
        stats = device.memory_stats() or {"bytes_limit": 2**32}
        free_bytes = stats["bytes_limit"] - stats.get("bytes_in_use", 0)
        count = int(_MEMORY_FRACTION * free_bytes / max(run_bytes, 1))
        return min(max(count, 1), _MAX_RUNS_PER_DEVICE)
