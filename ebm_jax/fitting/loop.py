"""The training loop. It advances one run, or several in lockstep, one segment at a time."""

import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ebm_jax.errors import DivergenceError, InputError
from ebm_jax.fitting import executors, history
from ebm_jax.fitting.batches import Segment
from ebm_jax.fitting.context import FitContext
from ebm_jax.fitting.executors import SegmentExecutor, SegmentInputs
from ebm_jax.fitting.resume import load_initial_run
from ebm_jax.fitting.run import Callback, Run, Status
from ebm_jax.inference.checks import find_model_error
from ebm_jax.training.state import TrainState

Callbacks = Sequence[Callback | Callable[[Run], bool | None]]

_SEGMENT_SECONDS = 0.5  # bounds the delay of a request to stop


class _FunctionCallback(Callback):
    def __init__(self, function: Callable[[Run], bool | None]) -> None:
        self.on_record = function  # type: ignore[assignment, method-assign]


class ActiveRun:
    """A run in progress, with its callbacks. `resources` closes them."""

    def __init__(
        self,
        context: FitContext,
        callbacks: Callbacks,
        resources: ExitStack,
        resume: Run | None = None,
    ) -> None:
        hooks = (x if isinstance(x, Callback) else _FunctionCallback(x) for x in callbacks)
        self._callbacks = [
            resources.enter_context(closing(hook))
            for hook in hooks
            if context.device_mesh.is_leader or not hook.is_for_leader
        ]
        self.run = load_initial_run(context, self._callbacks, resume)
        self.context = context._replace(plan=self.run.plan)
        self.is_active = False
        self.error: DivergenceError | None = None
        self._is_observed = bool(self._callbacks) or context.device_mesh.spans_processes

    def start(self) -> None:
        for callback in self._callbacks:
            callback.on_start(self.run)
        self.is_active = True
        if self.run.is_done:
            self.stop()

    def stop(self, status: Status = "running") -> None:
        if self.is_active:
            self.is_active = False
            self.run = self.run if self.run.is_done else replace(self.run, status=status)
            for callback in self._callbacks:
                callback.on_end(self.run)

    def advance_stage(self) -> Run:
        """Return the run, moved to the next stage if its current one is complete."""
        run = self.run
        if run.step < run.plan.get_stage_steps(run.stage).stop:
            return run
        stage = run.stage + 1
        state = self.context.init_stage(stage, self.context.stages[stage].convert(run.model))
        return Run(run.plan, state, stage, run.step, seconds=run.seconds, history=run.history)

    def get_segment_end(self, run: Run) -> int:
        """Return the next step at which the host needs the model."""
        next_record = run.plan.get_next_record_step(run.stage, run.step)
        if self._is_observed:
            return min(next_record, 1 << run.step.bit_length())
        if self.context.validators[run.stage] is not None:
            return next_record
        return run.plan.get_stage_steps(run.stage).stop

    def apply_segment_result(
        self, before: Run, segment: Segment, state: TrainState, infos: Any, seconds: float
    ) -> None:
        """Record a trained segment, and notify the callbacks."""
        if find_model_error(state.model):
            if self._is_observed:
                self.error = self._locate_divergence(before, segment.length)
                self.stop("diverged")
                self.error.run = self.run
            self._is_observed = True  # repeat it in short segments, to keep the valid part
            return
        validator = self.context.validators[before.stage]
        run = history.record_segment(
            replace(before, state=state), segment, infos, seconds, validator
        )
        has_new_record = len(run.history) > len(before.history)
        if has_new_record and self.context.device_mesh.spans_processes:
            self._check_processes_agree(state.model)
        self.run = run
        replies = [callback.on_progress(run) for callback in self._callbacks]
        replies += [callback.on_record(run) for callback in self._callbacks if has_new_record]
        should_stop = any(np.asarray(reply).dtype == bool and reply for reply in replies)
        if any(self.context.device_mesh.all_gather(should_stop)) or run.is_done:
            self.stop("stopped")

    def _check_processes_agree(self, model: Any) -> None:
        """Trainers cannot be compared across processes, but their models can."""
        norms = [float(np.abs(x).sum()) for x in jax.tree.leaves(model)]
        all_norms = self.context.device_mesh.all_gather(norms)
        if not np.allclose(all_norms, all_norms[0], rtol=1e-4):
            raise InputError("the processes' models have drifted apart; give all the same trainer")

    def _locate_divergence(self, run: Run, length: int) -> DivergenceError:
        """Replay a failed segment step by step, which is cheaper than checking every step."""
        execute = executors.make_sequential_executor(self.context.device_mesh)
        state = run.state
        for step in range(run.step + 1, run.step + length + 1):
            inputs = self.context.make_inputs(run.stage, state, step - 1, 1)
            ((state, _),) = execute(run.plan.binarize, [inputs])
            if cause := find_model_error(state.model):
                break
        cause = cause or "its parameters are no longer finite"
        message = f"the model diverged at step {step}: {cause}. Lower the learning rate"
        return DivergenceError(message, step)


def _run_segment(
    active_runs: list[ActiveRun], execute: SegmentExecutor, segment_lengths: dict[int, int]
) -> None:
    """Train one segment of the runs that are furthest behind."""
    step, *later_steps = sorted({active.run.step for active in active_runs})
    ready = [(active, active.advance_stage()) for active in active_runs if active.run.step == step]
    context = ready[0][0].context
    stage = ready[0][1].stage
    end = min([*(active.get_segment_end(run) for active, run in ready), *later_steps])
    length = min(segment_lengths.get(stage, 1), context.loader.capacity, end - step)

    def make_inputs(length: int) -> list[SegmentInputs]:
        return [active.context.make_inputs(stage, run.state, step, length) for active, run in ready]

    if stage not in segment_lengths:  # an empty segment compiles outside the timed region
        empty = [x._replace(segment=x.segment._replace(length=0)) for x in make_inputs(1)]
        jax.block_until_ready(execute(context.plan.binarize, empty))
    start_time = time.perf_counter()
    inputs = make_inputs(length)
    results = jax.block_until_ready(execute(context.plan.binarize, inputs))
    seconds = context.device_mesh.all_gather(time.perf_counter() - start_time)[0]
    segment_lengths[stage] = max(1, int(length * _SEGMENT_SECONDS / seconds))
    for (active, run), item, (state, infos) in zip(ready, inputs, results, strict=True):
        active.apply_segment_result(run, item.segment, state, infos, seconds)


def run_training_loop(runs: Sequence[ActiveRun], execute: SegmentExecutor) -> None:
    """Train runs of one shape until each has ended. Ctrl-C ends them all, with a warning."""
    segment_lengths: dict[int, int] = {}  # by stage
    with ExitStack() as cleanup:
        for active in runs:
            cleanup.callback(active.stop)
            active.start()
        try:
            while remaining := [active for active in runs if active.is_active]:
                _run_segment(remaining, execute, segment_lengths)
        except KeyboardInterrupt:
            for active in runs:
                active.stop("interrupted")
            warnings.warn(f"training was interrupted at step {runs[0].run.step}", stacklevel=3)
