"""A training run as an immutable value, and the callbacks that observe one."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from ebm_jax.base import Model
from ebm_jax.network import Network
from ebm_jax.training import trajectory
from ebm_jax.training.state import TrainState
from ebm_jax.trees import iter_stored_names

Status = Literal["running", "finished", "early_stopped", "stopped", "interrupted", "diverged"]

_MAX_RECORDS = 100
_JSON_FIELDS = (
    *("stage", "step", "status", "seconds", "history"),
    *("best_record", "best_score", "info_weight"),
)


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


@dataclass(frozen=True)
class Plan:
    """The schedule of a run. Every batch is a function of it and of the step."""

    stages: dict[str, int]  # the epochs of each stage, in order
    num_rows: int
    batch_size: int
    shuffle: bool
    binarize: str | None
    seed: list[int]
    data_checksum: int
    validation_checksum: int | None
    patience: int | None

    @property
    def num_epochs(self) -> int:
        return sum(self.stages.values())

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.num_rows // self.batch_size)

    @property
    def num_steps(self) -> int:
        return self.num_epochs * self.steps_per_epoch

    def get_stage_steps(self, stage: int) -> range:
        """Return the steps of a stage, counted from the start of the run."""
        epochs = list(self.stages.values())
        start = sum(epochs[:stage]) * self.steps_per_epoch
        return range(start, start + epochs[stage] * self.steps_per_epoch)

    def get_next_record_step(self, stage: int, step: int) -> int:
        steps = self.get_stage_steps(stage)
        period = self.steps_per_epoch * -(-len(steps) // (self.steps_per_epoch * _MAX_RECORDS))
        return min(steps.stop, step + period - (step - steps.start) % period)


@dataclass(frozen=True, repr=False)
class Run:
    """A training run at some step. Pass it to `fit` as `resume` to continue.

    Attributes:
        plan: The epochs of each stage, the batch size and the data's checksums.
        state: The trainer's latest state. `state.model` is the latest model.
        stage: The index of the current stage.
        step: The number of updates over all stages.
        status: "running", "finished", "early_stopped", "stopped", "interrupted" or "diverged".
        seconds: The training time, excluding compilation, validation and saving.
        history: One dict per epoch, or at most 100 evenly spaced ones per stage.
        best_model: The model of this stage with the best validation score, if any.
        best_record: Its index in `history`.
        best_score: Its validation score.
        info_sums: The weighted sums of the trainer's info since the last record.
        info_weight: Their total weight.
    """

    plan: Plan
    state: TrainState
    stage: int = 0
    step: int = 0
    status: Status = "running"
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    best_model: Model = None
    best_record: int | None = None
    best_score: float | None = None
    info_sums: dict[str, np.ndarray] = field(default_factory=dict)
    info_weight: float = 0.0

    @property
    def model(self) -> Model:
        """The model with the best validation score, or the latest without validation."""
        return self.state.model if self.best_model is None else self.best_model

    @property
    def ladder(self) -> list[Network] | None:
        """After `ptt`, the checkpoints for `sample` and `log_likelihood` to anneal through."""
        is_last_stage = self.stage == len(self.plan.stages) - 1
        return trajectory.get_ladder(self.state) if is_last_stage else None

    @property
    def stage_name(self) -> str:
        return list(self.plan.stages)[self.stage]

    @property
    def is_done(self) -> bool:
        return self.status in ("finished", "early_stopped")

    def header(self) -> dict[str, Any]:
        """Return everything except the arrays, as JSON values."""
        sums = {name: total.tolist() for name, total in self.info_sums.items()}
        values = {name: getattr(self, name) for name in _JSON_FIELDS}
        return values | {"plan": asdict(self.plan), "info_sums": sums}

    def with_header(self, header: dict[str, Any]) -> "Run":
        """Return the run that `header` describes, with this run's arrays as placeholders."""
        return replace(
            self,
            plan=Plan(**header["plan"]),
            info_sums={name: np.array(total) for name, total in header["info_sums"].items()},
            best_model=None if header["best_record"] is None else self.state.model,
            **{name: header[name] for name in _JSON_FIELDS},
        )

    def _flatten(self) -> tuple[list[tuple[str, Any]], Any]:
        trees = {"state": self.state, "best_model": self.best_model}
        leaves, structure = jax.tree.flatten(trees)
        return list(zip(iter_stored_names(trees), leaves, strict=True)), structure

    def arrays(self) -> dict[str, Any]:
        """Return every array, keyed by its path in the state."""
        return {name: jax.random.key_data(x) if _is_key(x) else x for name, x in self._flatten()[0]}

    def with_arrays(self, arrays: dict[str, Any]) -> "Run":
        def convert(name: str, leaf: Any) -> Any:
            if _is_key(leaf):
                return jax.random.wrap_key_data(arrays[name], impl=jax.random.key_impl(leaf))
            return jnp.asarray(arrays[name], leaf.dtype)

        leaves, structure = self._flatten()
        return replace(self, **structure.unflatten(convert(*pair) for pair in leaves))

    def __repr__(self) -> str:
        progress = f"step {self.step} of {self.plan.num_steps}"
        return f"Run({self.status}, {progress}, {self.seconds:.1f} s)"


class Callback:
    """Hooks into `fit`. A function in `callbacks` is used as `on_record`.

    Attributes:
        is_for_leader: If True, only the first of several processes calls it.
    """

    is_for_leader = False

    def restore(self, fresh: Callable[[int], Run]) -> Run | None:
        """Return a run to resume, or None. `fresh(stage)` returns a template of its structure."""
        return None

    def on_start(self, run: Run) -> None:
        """Called with the initial or resumed run."""

    def on_progress(self, run: Run) -> bool | None:
        """Called about twice a second, and at each step that is a power of 2. True stops."""
        return None

    def on_record(self, run: Run) -> bool | None:
        """Called when `run.history` has a new record. True stops the run."""
        return None

    def on_end(self, run: Run) -> None:
        """Called with the last valid run, however training ends."""

    def close(self) -> None:
        """Called last, even if the run could not start."""
