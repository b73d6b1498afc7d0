"""`train_model`, and the preparation of a run that the command line and the estimators share."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
from jax import Array

import ebm_jax as ebm
from ebm_jax.errors import InputError, require_choice
from ebm_jax.fitting.loop import Callbacks
from ebm_jax.fitting.run import Run
from ebm_jax.inference.metrics import Scores
from ebm_jax.io.checkpoints.run_directory import CONFIG_NAME, RunFolder, read_config
from ebm_jax.io.files import wrap_decode_errors, write_atomically
from ebm_jax.io.formats.sources import OPTION_FORMATS, is_path
from ebm_jax.recipes.checks import OPTION_TYPES, check_options
from ebm_jax.recipes.defaults import resolve_defaults
from ebm_jax.recipes.options import DATA_OPTIONS, LABELLED_MODELS, READER_OPTIONS, TrainOptions
from ebm_jax.recipes.stages import make_fit_arguments, share_programs
from ebm_jax.recipes.training_data import TrainingData
from ebm_jax.runtime.devices import DeviceMesh

TEST_SCORES_NAME = "test.json"
_DEDICATED_FUNCTIONS = {"hopfield": "ebm.hopfield.store", "ratings": "ebm.ratings.fit"}
_IN_MEMORY = "<in memory>"


def write_test_scores(directory: Path, scores: dict[str, Any]) -> None:
    write_atomically(directory / TEST_SCORES_NAME, json.dumps(scores, indent=2).encode() + b"\n")


def drop_new_defaults(settings: dict[str, Any], stored: Collection[str] | None) -> dict[str, Any]:
    """Drop options that were added after `stored` was written, unless they are set."""
    new = () if stored is None else settings.keys() - stored
    defaults = vars(TrainOptions())
    return {name: x for name, x in settings.items() if name not in new or x != defaults.get(name)}


class _RecipeDirectory(RunFolder):
    def on_start(self, run: Run) -> None:
        if not run.is_done:  # the scores are those of an earlier model
            (self.path / TEST_SCORES_NAME).unlink(missing_ok=True)
        super().on_start(run)


@dataclass
class TrainingJob:
    """A validated run that is ready to train. Its `options` have their defaults resolved."""

    key: Array
    options: TrainOptions
    data: TrainingData
    stages: Any
    model: Any
    fit_arguments: dict[str, Any]
    directory: RunFolder | None = None

    @property
    def num_validation_rows(self) -> int:
        return len(self.fit_arguments.get("validation_weights", ()))

    def fit(self, callbacks: Callbacks) -> Run:
        """Train. `callbacks` must include `directory` for the run to be stored."""
        key = jax.random.split(self.key, 3)[1]
        arguments: dict[str, Any] = {"callbacks": callbacks, "devices": self.options.devices}
        return ebm.fit(key, self.stages, self.model, **self.fit_arguments, **arguments)

    def score_test_data(self, run: Run, **arguments: Any) -> Scores:
        """Evaluate the model on the test data, and store the scores in the run directory."""
        test = self.data.test
        assert test is not None
        assert self.directory is not None
        is_local = not DeviceMesh.create(self.options.devices).spans_processes
        scores = ebm.evaluate(
            jax.random.split(self.key, 3)[2],
            run.model,
            test.rows,
            labels=test.labels,
            weights=test.weights,
            trained_on=self.fit_arguments["data"],
            binarize="threshold" if self.options.binarize == "threshold" else "sample",
            ladder=run.ladder,
            devices=self.options.devices if is_local else None,
            **arguments,
        )
        write_test_scores(self.directory.path, scores)
        return scores


def _restore_options(
    options: TrainOptions, source: Any, out: Path, config: dict[str, Any]
) -> TrainOptions:
    """Give each unset option the value that it had when the run started."""
    if "plan" not in config:
        raise InputError(f"{out} contains a Hopfield memory, which has no run to resume")
    with wrap_decode_errors(out / CONFIG_NAME):
        stored = config["settings"] | {"epochs": [*config["plan"]["stages"].values()][-1]}
        previous = config.get("options", {})
        is_same_file = is_path(source) and str(source) == previous.get("data")
        for name in previous.keys() & READER_OPTIONS:
            if is_same_file or name not in OPTION_FORMATS:  # another file can have another format
                stored[name] = previous[name]
        restored = {
            name: msgspec.convert(stored[name], hint)
            for name, hint in OPTION_TYPES.items()
            if stored.get(name) is not None
            and not options.is_set(name)
            and (name in READER_OPTIONS or getattr(options, name) is None)
        }
    return replace(options, **restored)


def _as_json(value: Any) -> Any:
    is_json = value is None or isinstance(value, str | int | float)
    is_json = is_json or (isinstance(value, tuple) and all(isinstance(x, str) for x in value))
    return value if is_json else str(value) if is_path(value) else _IN_MEMORY


def prepare_training(
    key: Array,
    source: Any,
    options: TrainOptions,
    out: Path | None = None,
    *,
    seed: int | None = None,
    traced_names: Sequence[str] = (),
    is_regression: bool = False,
) -> TrainingJob:
    """Validate the options, read the data, and build the model, stages and run directory."""
    check_options(options)
    device_mesh = DeviceMesh.create(options.devices)
    config = device_mesh.all_gather(read_config(out))[0] if out and options.resume else None
    if out and config:
        options = _restore_options(options, source, out, config)
    data = TrainingData(source, options, is_regression)
    resolved = resolve_defaults(options, data)
    stages, model, arguments = make_fit_arguments(jax.random.split(key, 3)[0], resolved, data)
    stages = share_programs(resolved, stages, traced_names)
    job = TrainingJob(key, resolved, data, stages, model, arguments)
    if seed is None:  # S, for `jax.random.key(S)`
        seed = int.from_bytes(np.asarray(jax.random.key_data(key), ">u4").tobytes())
    # `visible` is stored unresolved, so that a resumed run reads the data in the same way.
    settings = resolved.get_settings() | {"visible": options.visible, "seed": seed}
    device_mesh.require_same(settings)
    if out is None:
        return job
    others = vars(resolved) | {"data": source, "out": out}
    others = {name: _as_json(value) for name, value in others.items() if name not in settings}
    notes = {
        "options": others,
        "directory": os.path.relpath(Path.cwd(), out.resolve()),
        "seed": seed,
        "split": {"train_rows": data.num_train_rows, "validation_rows": job.num_validation_rows},
    }
    if seed < 2**32 and _IN_MEMORY not in map(others.get, ("data", *DATA_OPTIONS)):
        notes["data_checksum"] = data.checksum  # tells `ebm-jax report` that it can redo the split
    job.directory = _RecipeDirectory(
        out,
        resume=options.resume,
        settings=drop_new_defaults(settings, config and config["settings"]),
        notes=notes,
        schema=data.schema,
        trained_on=arguments["data"],
        every_seconds=options.checkpoint_seconds,
    )
    return job


def make_options(**values: Any) -> TrainOptions:
    """Convert Python values to the types that the command line produces, which are JSON values."""
    for name, value in values.items():
        require_choice("an option of train_model", name, OPTION_TYPES)
        if isinstance(value, np.generic):
            values[name] = value = value.item()
        if value is None:
            if (default := getattr(TrainOptions, name)) is not None:
                raise InputError(f"{name}= cannot be None; its default is {default!r}")
        elif name == "hidden":
            values[name] = tuple(np.atleast_1d(value).tolist())
        elif name == "types" and isinstance(value, Mapping):
            values[name] = tuple(f"{column}={unit_type}" for column, unit_type in value.items())
        elif name in ("ignore", "missing_values", "types"):
            values[name] = tuple(map(str, [value] if np.isscalar(value) else value))
        elif name.endswith("_column") or name == "unlabelled":
            values[name] = str(value)
    return TrainOptions(**values)


def train_model(
    key: Array,
    data: Any,
    model: str = "rbm",
    *,
    out: str | os.PathLike | None = None,
    callbacks: Callbacks = (),
    **options: Any,
) -> Run:
    """Train a model with the defaults of `ebm-jax train`.

    It infers the unit types, weights related sequences, holds out validation rows, selects the
    trainer (tempering on clustered data) and stops early. With `key = jax.random.key(S)`, the
    weights equal those of the command with seed S. Its decisions go to the "ebm_jax" logger.

    Args:
        key: The PRNG key of the split, the initialization and the training.
        data: An array of shape `(rows, columns)`, a data frame, a `Table`, a path or a dataset
            name. It is encoded as `read` does, which can reorder, one-hot encode or exclude
            columns: pass `ebm.read(data).rows` to the trained model.
        model: "rbm", "bm", "dbn", "dbm", "classifier", "autoencoder" or "vae".
        out: A run directory to write. `resume=True` resumes the run in it, and `test=` writes the
            test scores to its `test.json`.
        callbacks: As in `fit`, such as `[ProgressBar()]`.
        **options: The fields of `TrainOptions`: the command's options, with underscores. `labels`,
            `weights`, `validation`, `validation_labels`, `test` and `test_labels` also take data
            in memory, `hidden` an integer, and `types` a dict.

    Returns:
        The `Run`. Its `model` is the one with the best validation score.

    Examples:
        >>> rows = np.tile(np.eye(4), (5, 1))
        >>> run = ebm.train_model(jax.random.key(0), rows, hidden=3, method="cd", epochs=2)
        >>> ebm.rbm.weights(run.model).shape
        (4, 3)
    """
    if function := _DEDICATED_FUNCTIONS.get(model):
        raise InputError(f"train_model does not support {model=}; call {function}")
    if isinstance(data, ebm.Table) and model in LABELLED_MODELS and options.get("labels") is None:
        options["labels"] = data.labels
    train_options = make_options(model=model, **options)
    for name in filter(train_options.is_set, ("resume", "test") if out is None else ()):
        raise InputError(f"{name}= requires a run directory in out=")
    job = prepare_training(key, data, train_options, None if out is None else Path(out))
    run = job.fit([*callbacks, *filter(None, [job.directory])])
    if run.is_done and job.data.test and DeviceMesh.create(train_options.devices).is_leader:
        job.score_test_data(run)
    return run
