"""A progress bar for `fit`."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from ebm_jax.fitting.run import Callback, Run

_LOG_LINE_COUNT = 10


def _format_status(run: Run) -> str:
    plan = run.plan
    epoch = (run.step - plan.get_stage_steps(run.stage).start) // plan.steps_per_epoch
    parts = [run.stage_name] if len(plan.stages) > 1 else []
    parts.append(f"epoch {epoch}/{plan.stages[run.stage_name]}")
    if run.history and run.history[-1].get("stage", run.stage_name) == run.stage_name:
        for name, value in run.history[-1].items():
            if name != "seconds" and isinstance(value, float):
                parts.append(f"{name.replace('_', ' ')} {value:.4g}")
    return ", ".join(parts)


class ProgressBar(Callback):
    """Shows the epoch and the latest metrics on standard error.

    If standard error is not a terminal, it prints about ten lines per run instead.
    """

    is_for_leader = True

    def on_start(self, run: Run) -> None:
        self._progress = Progress(
            BarColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
        )
        total = run.plan.num_steps
        self._task = self._progress.add_task(_format_status(run), total=total, completed=run.step)
        self._last_line = _LOG_LINE_COUNT * run.step // total
        self._progress.start()

    def on_progress(self, run: Run) -> None:
        self._progress.update(self._task, completed=run.step, description=_format_status(run))

    def on_record(self, run: Run) -> None:
        console = self._progress.console
        line = _LOG_LINE_COUNT * run.step // run.plan.num_steps
        if self._last_line < line < _LOG_LINE_COUNT and not (
            console.is_terminal or console.is_jupyter
        ):
            console.print(_format_status(run), markup=False, soft_wrap=True)
            self._last_line = line

    def on_end(self, run: Run) -> None:
        self._progress.stop()
