"""The history of a run: averaged info, validation scores, the best model and early stopping."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ebm_jax.fitting.batches import Segment
from ebm_jax.fitting.run import Run
from ebm_jax.fitting.validation import Validator


def _accumulate(total: Any, terms: np.ndarray) -> np.ndarray:
    """Add strictly in order, so that rounding does not depend on the segment boundaries."""
    terms = terms.copy()
    terms[0] += total
    return np.asarray(terms.cumsum(0)[-1])


def record_segment(
    run: Run, segment: Segment, infos: Any, seconds: float, validator: Validator | None
) -> Run:
    """Add a segment's steps and any records that are due. Only its last step can be validated.

    Each step's info is weighted by its batch, so that the means do not depend on batching.
    """
    start = run.step
    length = segment.length
    weights = segment.weights[:length].sum(1, dtype=np.float64)
    terms = {}
    for path, log in jax.tree.leaves_with_path(infos):
        name = jax.tree_util.keystr(path, simple=True, separator=".") or "info"
        # The info of an empty batch may be infinite.
        values = np.where(weights > 0, np.asarray(log, np.float64)[:length].T, 0)
        terms[name] = (values * weights).T
    while run.step < start + length:
        record_step = run.plan.get_next_record_step(run.stage, run.step)
        steps = slice(run.step - start, min(record_step - start, length))
        run = replace(
            run,
            step=start + steps.stop,
            seconds=run.seconds + seconds * (steps.stop - steps.start) / length,
            info_sums={x: _accumulate(run.info_sums.get(x, 0.0), terms[x][steps]) for x in terms},
            info_weight=float(_accumulate(run.info_weight, weights[steps])),
        )
        run = _add_record(run, validator) if run.step == record_step else run
    return run


def _validate(run: Run, validator: Validator) -> tuple[Run, float, bool]:
    """Update the best model. Also return the score, and whether to stop early."""
    monitor = validator.monitor
    index = len(run.history)
    model = run.state.model
    score = validator.compute_mean(monitor.score, model)
    is_best = not np.isnan(score) and (run.best_score is None or score >= run.best_score)
    should_stop = not is_best and index - (run.best_record or 0) >= (validator.patience or np.inf)
    is_last = should_stop or run.step == run.plan.get_stage_steps(run.stage).stop
    if is_last and not is_best and monitor.judge and run.best_model is not None:
        latest, best = (validator.compute_mean(monitor.judge, x) for x in (model, run.best_model))
        is_best = latest >= best
    if is_best:
        run = replace(run, best_model=model, best_record=index, best_score=score)
    return run, score, should_stop


def _add_record(run: Run, validator: Validator | None) -> Run:
    record = {name: (total / run.info_weight).tolist() for name, total in run.info_sums.items()}
    plan = run.plan
    steps = plan.get_stage_steps(run.stage)
    should_stop = False
    if validator is not None:
        run, record[f"validation_{validator.monitor.name}"], should_stop = _validate(run, validator)
    position: dict[str, Any] = {"stage": run.stage_name} if len(plan.stages) > 1 else {}
    epoch = (run.step - steps.start) // plan.steps_per_epoch
    position |= {"epoch": epoch, "step": run.step, "seconds": run.seconds}
    if "sweeps" in record:  # per update in the info, and cumulative in the history
        previous_step = max(steps.start, run.history[-1]["step"] if run.history else 0)
        previous_sweeps = max((x.get("sweeps", 0) for x in run.history), default=0)
        position["sweeps"] = round(previous_sweeps + record["sweeps"] * (run.step - previous_step))
    history = [*run.history, position | record | position]  # its keys come first, and override
    run = replace(run, history=history, info_sums={}, info_weight=0.0)
    if run.step == plan.num_steps:
        return replace(run, status="finished")
    if should_stop and steps.stop == plan.num_steps:
        return replace(run, status="early_stopped")
    return replace(run, step=steps.stop) if should_stop else run
