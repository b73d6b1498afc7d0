"""`ebm-jax report`."""

from dataclasses import replace
from typing import Any

import jax

import ebm_jax as ebm
from ebm_jax.cli import common
from ebm_jax.cli.messages import log_message
from ebm_jax.cli.options import Report
from ebm_jax.data import Cases
from ebm_jax.errors import InputError
from ebm_jax.io.checkpoints.run_directory import CONFIG_NAME, read_config
from ebm_jax.io.files import wrap_decode_errors
from ebm_jax.models import capabilities
from ebm_jax.models.recommender import Recommender
from ebm_jax.recipes import sources
from ebm_jax.recipes.checks import OPTION_TYPES
from ebm_jax.recipes.options import DATA_OPTIONS
from ebm_jax.recipes.train import make_options
from ebm_jax.recipes.training_data import TrainingData


def _recover_split(options: Report, config: dict[str, Any]) -> tuple[Cases, Cases | None]:
    """Read the run's data again, and return its training cases and its held-out cases."""
    with wrap_decode_errors(options.run / CONFIG_NAME):
        stored = config["settings"] | config["options"]
        for name in ("data", *DATA_OPTIONS):
            if (path := options.run / config["directory"] / str(stored.get(name))).is_file():
                stored[name] = str(path)
        source = options.data or stored["data"]
        key = ebm.run_keys(stored["seed"])[0]
        trained = make_options(**{name: stored[name] for name in stored.keys() & OPTION_TYPES})
    overrides = sources.get_reader_arguments(options)
    overrides["test"] = None if options.test else trained.test
    try:
        data = TrainingData(source, replace(trained, **overrides))
    except InputError as error:
        raise InputError(f"{error}. If the run's files moved, pass --data and --test") from error
    if data.checksum != config["data_checksum"]:
        raise InputError(f"{source} is not the data that this run was trained on; pass --data")
    train, validation = data.split(jax.random.split(key)[0])
    return train, data.test or validation


def _read_cases(options: Report, model: Any, source: str, split: str) -> Cases:
    like = ebm.load_schema(options.run) or model.visible
    arguments = sources.get_reader_arguments(options, source)
    table = sources.read_table(source, split, like=like, **arguments)
    labels = table.labels if capabilities.get_classes(model) else None
    return Cases(table.rows, table.weights, labels)


def run(options: Report) -> None:
    common.check_output(options.out, (".html",), options.data, options.test)
    if (config := read_config(options.run)) is None:
        raise InputError(f"{options.run} is not a run directory")
    model = ebm.load(options.run)
    train = held_out = None
    if isinstance(model, Recommender):
        if options.data or options.test:
            raise InputError("a ratings report accepts no data; use train --test to score ratings")
    elif "data_checksum" in config:
        train, held_out = _recover_split(options, config)
    elif options.data is not None:
        train = _read_cases(options, model, options.data, "train")
    path = ebm.write_report(
        common.make_key(options.seed),
        options.run,
        train,
        test=_read_cases(options, model, options.test, "test") if options.test else held_out,
        out=options.out,
        num_samples=options.samples,
        max_temperatures=options.max_temperatures,
        image_shape=options.image_shape,
        on_section=lambda title: log_message(f"{title}: done."),
    )
    print(f"Wrote {path}.")
