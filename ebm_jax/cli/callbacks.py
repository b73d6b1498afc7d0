"""The training callbacks of the `train` command."""

from collections import Counter
from pathlib import Path
from typing import Any

from ebm_jax.cli import common, exits
from ebm_jax.cli.messages import log_message
from ebm_jax.fitting.run import Callback, Run
from ebm_jax.io.checkpoints.run_directory import read_config
from ebm_jax.recipes.train import TrainingJob

_BINARIZATION = {"sample": ", stochastically binarized", "threshold": ", thresholded at 0.5"}


class StopCallback(Callback):
    """Stops training on a `StopRequest`."""

    def __init__(self, stop: exits.StopRequest) -> None:
        self._stop = stop

    def on_progress(self, run: Run) -> bool:
        return self._stop.reason is not None


class RunSummaryCallback(Callback):
    """Prints the model and the plan. It must precede the callback that rewrites `config.json`."""

    is_for_leader = True

    def __init__(self, job: TrainingJob, directory: Path) -> None:
        self._job = job
        self._directory = directory

    def on_start(self, run: Run) -> None:
        options = self._job.options
        plan = run.plan
        method = options.method.upper() + (f"-{options.sweeps}" if options.sweeps else "")
        method = "backpropagation" if options.method == "auto" else method
        stages = ", ".join(f"{name} {epochs}" for name, epochs in plan.stages.items())
        sizes: Counter[str] = Counter()
        for _, part in run.model.visible.parts():
            sizes[type(part).__name__] += part.width if part.has_counts else part.num_sites
        visible = ", ".join(f"{size} {name}" for name, size in sizes.items())
        log_message(
            f"Model: {options.model} with {visible} visible and "
            f"{'-'.join(map(str, options.hidden or ()))} "
            f"{options.activation or options.hidden_type.capitalize()} hidden "
            f"units{_BINARIZATION.get(plan.binarize or '', '')}.\n"
            f"Training: {method} with {options.optimizer} at learning rate "
            f"{options.learning_rate:g}, {plan.num_epochs} "
            f"epochs{f' ({stages})' * (len(plan.stages) > 1)} of {plan.num_rows} rows in batches "
            f"of {plan.batch_size}, {self._job.num_validation_rows} rows for validation. "
            f"Device: {common.describe_devices(options.devices)}."
        )
        if run.is_done:
            hint = " A larger --patience, or 0, resumes it." * (run.status == "early_stopped")
            log_message(f"The run has already ended; there is nothing to train.{hint}")
        elif run.step:
            log_message(f"Resuming at step {run.step} of {plan.num_steps}.")
            self._log_extension(run)

    def _log_extension(self, run: Run) -> None:
        config: dict[str, Any] = read_config(self._directory) or {}
        *_, previous_epochs = config["plan"]["stages"].values()
        *_, epochs = run.plan.stages.values()
        if previous_epochs == epochs:
            return
        effect = "The learning rate is constant, so the schedule is unchanged."
        if self._job.options.schedule == "linear":
            steps = run.plan.get_stage_steps(len(run.plan.stages) - 1)
            fraction = min((steps.stop - run.step) / len(steps), 1)
            effect = f"The learning rate returns to {fraction:.0%} of its initial value."
        log_message(f"The run is extended from {previous_epochs} to {epochs} epochs. {effect}")
