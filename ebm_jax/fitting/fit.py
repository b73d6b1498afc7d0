"""`fit`: one training run."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Unpack

from jax import Array

from ebm_jax.base import Model
from ebm_jax.data import Data
from ebm_jax.fitting import executors
from ebm_jax.fitting.context import FitOptions, prepare_fit
from ebm_jax.fitting.loop import ActiveRun, Callbacks, run_training_loop
from ebm_jax.fitting.run import Run
from ebm_jax.fitting.stages import Stage
from ebm_jax.runtime.devices import DeviceMesh, Devices
from ebm_jax.training.state import Trainer


def fit(
    key: Array,
    trainer: Trainer | Sequence[Stage],
    model: Model,
    data: Data,
    *,
    callbacks: Callbacks = (),
    resume: Run | None = None,
    devices: Devices = None,
    **options: Unpack[FitOptions],
) -> Run:
    """Train a model with a given trainer. Ctrl-C returns the run so far, with a warning.

    Args:
        key: PRNG key.
        trainer: A trainer, or stages to run in order.
        model: The initial model: any pytree of parameters that the trainer accepts.
        data: `(rows, width)`: an array, a memory map or a SciPy sparse matrix. For a `Network`, NaN
            marks missing values, which are resampled for every batch.
        callbacks: `Callback`s such as `ProgressBar()` and `RunFolder(path)`, or functions of the
            run that are called after each history record.
        resume: An earlier run of the same call, to continue. Its last stage may be lengthened.
        devices: A count, "all" or a list of devices to shard batches and chains over. Results are
            the same up to rounding.
        num_epochs: The default depends on the number of rows.
        batch_size: The default is at most 100.
        shuffle: Whether to shuffle the rows for each epoch. The default is True.
        labels: One per row: a class of the model, or None if unlabelled; or numeric targets.
        weights: Sample weights, `(rows,)`.
        binarize: For values in (0, 1) under Bernoulli units: "sample" binarizes each batch
            stochastically, "threshold" rounds at 0.5, and None keeps them. The default is "sample",
            or None if the final model is a deterministic autoencoder.
        validation: Rows, or a fraction of `data` to hold out, scored at every history record.
            `run.model` is then the best model. Without this and `num_epochs`, a tenth is held out
            if the model can be scored. 0 disables validation.
        groups: A group label per row. Rows of one group stay on the same side of the split.
        validation_weights: The sample weights of explicit validation rows.
        validation_labels: The labels of explicit validation rows.
        monitor: The validation score. The default is `default_monitor(model)`, or the loss of a
            `descent` trainer if the model has no score of its own.
        patience: Stop after this many records without a better validation score.

    Returns:
        The `Run`, with the trained `model` and the `history`.

    Raises:
        DivergenceError: If the model stops being a valid distribution. The error names the step,
            and its `run` is the last valid one.

    Examples:
        >>> key = jax.random.key(0)
        >>> rows = ebm.datasets.bars_and_stripes(3).train
        >>> run = ebm.fit(key, ebm.pcd(), ebm.rbm.init(key, rows, 4), rows, num_epochs=10)
        >>> run.status, len(run.history)
        ('finished', 10)
    """
    previous_plan = None if resume is None else resume.plan
    device_mesh = DeviceMesh.create(devices)
    context = prepare_fit(key, trainer, model, data, device_mesh, previous_plan, **options)
    with ExitStack() as resources:
        active = ActiveRun(context, callbacks, resources, resume)
        run_training_loop([active], executors.make_sequential_executor(device_mesh))
    if active.error is not None:
        raise active.error
    return active.run
