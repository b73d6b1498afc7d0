"""The validated arguments of `fit`. A run is a function of these and of its step."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import accumulate
from numbers import Real
from typing import Any, Literal, NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ebm_jax import noise
from ebm_jax.base import AssociativeMemory, Model
from ebm_jax.data import Cases, Data, DataSummary, as_weights, hold_out
from ebm_jax.errors import DivergenceError, InputError, require_choice, require_count
from ebm_jax.fitting import executors, validation
from ebm_jax.fitting.batches import BatchLoader, DeviceDataCache
from ebm_jax.fitting.executors import SegmentInputs, as_partial
from ebm_jax.fitting.run import Plan, Run
from ebm_jax.fitting.stages import Stage, as_stages
from ebm_jax.fitting.validation import Monitor, Validator
from ebm_jax.inference.checks import find_model_error, validate_rows
from ebm_jax.inference.predictions import validate_labels
from ebm_jax.inference.rows import Binarize
from ebm_jax.models import capabilities
from ebm_jax.network import Network
from ebm_jax.runtime.devices import DeviceMesh
from ebm_jax.training.state import Trainer, TrainState

_MAX_STEPS = 2**31 - 1


class FitOptions(TypedDict, total=False):
    """The options that `fit` documents. `sweep` takes them too."""

    labels: Any
    num_epochs: int | None
    batch_size: int | None
    weights: Any
    shuffle: bool
    binarize: Binarize | Literal["auto"] | None
    validation: Data | float | None
    groups: Any
    validation_weights: Any
    validation_labels: Any
    monitor: Monitor | None
    patience: int | None


def choose_batch_size(num_rows: int) -> int:
    """At most 100 rows, in batches of nearly equal size."""
    return math.ceil(num_rows / math.ceil(num_rows / 100))


def choose_num_epochs(num_rows: int, batch_size: int) -> int:
    """More data supports more updates before it is overfitted."""
    num_updates = min(500 * math.sqrt(num_rows), 200_000)
    return math.ceil(num_updates / math.ceil(num_rows / batch_size))


class FitContext(NamedTuple):
    init_keys: Sequence[Array]  # this and the next four have one item per stage
    batch_keys: Sequence[Array]
    stages: Sequence[Stage]
    models: Sequence[Model]  # untrained, with the structure that the stage starts from
    validators: Sequence[Validator | None]
    plan: Plan
    loader: BatchLoader
    device_mesh: DeviceMesh
    has_default_length: bool
    is_thresholded: bool  # also if the training rows have no values in (0, 1)

    def _get_init_arguments(self, stage: int, model: Model) -> tuple[Any, ...]:
        segment = self.loader.load_segment(self.plan.get_stage_steps(stage).start, 1)
        return as_partial(self.stages[stage].trainer.init), self.init_keys[stage], model, segment

    def init_stage(self, stage: int, model: Model) -> TrainState:
        init = partial(executors.init_stage, self.plan.binarize)
        state = self.device_mesh.call(init, *self._get_init_arguments(stage, model))
        return _set_num_steps(state, self.plan, stage)

    def make_initial_run(self, stage: int) -> Run:
        """Return the run at step 0, or for a later stage a template with its structure."""
        if stage >= len(self.stages):
            raise InputError(f"cannot resume: the run has more than {len(self.stages)} stages")
        return Run(self.plan, self.init_stage(stage, self.models[stage]), stage)

    def make_inputs(self, stage: int, state: TrainState, start: int, length: int) -> SegmentInputs:
        step = as_partial(self.stages[stage].trainer.step)
        segment = self.loader.load_segment(start, length)
        return SegmentInputs(step, self.batch_keys[stage], state, segment)

    def make_abstract_inputs(self, stage: int) -> SegmentInputs:
        """Return a stage's first inputs with a state of shapes only. Nothing is compiled."""
        arguments = self._get_init_arguments(stage, self.models[stage])
        with self.device_mesh.use_mesh():
            init = partial(executors.init_stage, self.plan.binarize)
            state = jax.eval_shape(init, *self.device_mesh.replicate_to_devices(arguments))
        return self.make_inputs(stage, state, self.plan.get_stage_steps(stage).start, 1)

    def resume_run(self, run: Run) -> Run:
        """Put an earlier run under this plan. Only `patience` and the last stage may grow."""
        plan = self.plan
        if self.has_default_length and list(plan.stages) == list(run.plan.stages):
            plan = replace(plan, stages=run.plan.stages)
        *_, (last_name, last_epochs) = run.plan.stages.items()
        stages = run.plan.stages | {last_name: max(last_epochs, plan.stages.get(last_name, 0))}
        allowed = asdict(replace(run.plan, stages=stages, patience=plan.patience))
        for name in (name for name in allowed if getattr(plan, name) != allowed[name]):
            is_data = name in ("data_checksum", "validation_checksum")
            cause = "other data or another split" if is_data else "another plan"
            subject = "epochs by stage are" if name == "stages" else f"{name} is"
            values = f"{getattr(run.plan, name)}, not {getattr(plan, name)}"
            raise InputError(f"cannot resume with {cause}: the run's {subject} {values}")
        has_more_patience = (plan.patience or math.inf) > (run.plan.patience or 0)
        if run.status == "early_stopped" and not has_more_patience:
            return run
        status = run.status if run.is_done and run.step == plan.num_steps else "running"
        state = _set_num_steps(run.state, plan, run.stage)
        return replace(run, plan=plan, state=state, status=status)


def _set_num_steps(state: TrainState, plan: Plan, stage: int) -> TrainState:
    return state.replace(num_steps=jnp.asarray(np.float32(len(plan.get_stage_steps(stage)))))


def prepare_fit(
    key: Array,
    trainer: Trainer | Sequence[Stage],
    model: Model,
    data: Data,
    device_mesh: DeviceMesh,
    previous_plan: Plan | None = None,
    cache: DeviceDataCache | None = None,
    /,
    **options: Any,
) -> FitContext:
    """Validate the arguments of `fit`, split the data and plan the run."""
    for name in options:
        require_choice("an option of fit", name, FitOptions.__annotations__)
    binarize = options.get("binarize", "auto")
    require_choice("binarize", binarize, ("auto", "sample", "threshold", None))
    if error := find_model_error(model):
        raise DivergenceError(f"the model is unusable at step 0: {error}", 0)
    stages = as_stages(trainer)
    models = list(accumulate(stages, lambda x, stage: stage.convert(x), initial=model))[1:]
    if binarize == "auto":
        binarize = None if capabilities.is_autoencoder(models[-1]) else "sample"
    split_key, order_key, key = jax.random.split(key, 3)

    get_option = options.get
    monitor = get_option("monitor")
    patience = get_option("patience")
    num_epochs = get_option("num_epochs")
    if previous_plan is not None:
        splits_by_default = previous_plan.validation_checksum is not None
    else:
        has_score = monitor or stages[-1].trainer.loss or validation.has_default_monitor(models[-1])
        is_open_ended = num_epochs is None and stages[-1].num_epochs is None
        splits_by_default = bool(has_score and is_open_ended)
        splits_by_default &= not isinstance(model, AssociativeMemory)

    cases = Cases(data, get_option("weights"), get_option("labels"))
    held_out = source = get_option("validation")
    if isinstance(source, Real) or (source is None and splits_by_default):
        cases, held_out = hold_out(split_key, cases, get_option("validation"), get_option("groups"))
    elif source is not None:
        held_out = Cases(source, get_option("validation_weights"), get_option("validation_labels"))
    cases, summary = validate_cases(models, cases)

    validators: list[Validator | None] = [None] * len(stages)
    validation_checksum = None
    if held_out is not None:
        held_out, held_out_summary = validate_cases(models[-1:], held_out, "validation")
        validation_checksum = held_out_summary.checksum(held_out.weights, held_out.labels)
        if patience is not None:
            require_count("patience", patience)
        for index in (i for i, stage in enumerate(stages) if stage.validates):
            stage_monitor = monitor or validation.choose_monitor(
                models[index], stages[index].trainer, binarize, held_out, held_out_summary
            )
            validators[index] = Validator(held_out, stage_monitor, patience, device_mesh)
    elif patience is not None or monitor is not None:
        raise InputError("patience and monitor need validation data")

    plan = Plan(
        *_choose_sizes(stages, cases.rows.shape[0], num_epochs, get_option("batch_size")),
        shuffle=get_option("shuffle", True),
        binarize=binarize if summary.has_probabilities else None,
        seed=noise.make_host_seed(order_key),
        data_checksum=summary.checksum(cases.weights, cases.labels),
        patience=patience,
        validation_checksum=validation_checksum,
    )
    device_mesh.require_same(asdict(plan))
    keys = [jax.random.fold_in(key, index) for index in range(2 * len(stages))]
    context = FitContext(
        init_keys=keys[::2],
        batch_keys=keys[1::2],
        stages=stages,
        models=models,
        validators=validators,
        plan=plan,
        loader=BatchLoader(plan, cases, summary, device_mesh, cache),
        device_mesh=device_mesh,
        has_default_length=num_epochs is None and all(x.num_epochs is None for x in stages),
        is_thresholded=binarize == "threshold",
    )
    for index in range(1, len(stages)):  # an invalid later stage fails before any training
        context.make_abstract_inputs(index)
    return context


def validate_cases(
    models: Sequence[Model], cases: Cases, split: str | None = None
) -> tuple[Cases, DataSummary]:
    """Check rows, weights and labels against the last model. Errors name the `split`."""
    allows_missing = all(isinstance(model, Network) for model in models)
    try:
        rows, summary = validate_rows(models[-1], cases.rows, allows_missing=allows_missing)
        count = rows.shape[0]
        labels = None if cases.labels is None else validate_labels(models[-1], cases.labels, count)
        return Cases(rows, as_weights(cases.weights, count), labels), summary
    except InputError as error:
        if split is None:
            raise
        raise InputError(f"in the {split} data: {error}") from None


def _choose_sizes(
    stages: list[Stage], num_rows: int, num_epochs: int | None, batch_size: int | None
) -> tuple[dict[str, int], int, int]:
    """Return the epochs of each stage, the number of rows and the batch size."""
    batch_size = choose_batch_size(num_rows) if batch_size is None else batch_size
    require_count("batch_size", batch_size)
    batch_size = min(int(batch_size), num_rows)
    num_epochs = choose_num_epochs(num_rows, batch_size) if num_epochs is None else num_epochs
    epochs = {x.name: num_epochs if x.num_epochs is None else x.num_epochs for x in stages}
    if len(epochs) < len(stages):
        raise InputError("each stage needs a distinct name")
    for count in epochs.values():
        require_count("num_epochs", count)
    epochs = {name: int(count) for name, count in epochs.items()}
    if sum(epochs.values()) * math.ceil(num_rows / batch_size) > _MAX_STEPS:
        raise InputError(f"the epochs exceed the limit of {_MAX_STEPS} updates")
    return epochs, num_rows, batch_size
