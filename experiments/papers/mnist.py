"""Resumable training and Hinton's pretraining recipe, shared by the MNIST experiments."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import optax

import ebm_jax as ebm
from experiments import common


@dataclass(frozen=True)
class Options(common.SplitOptions):
    runs: Path = Path("runs")
    """The checkpoint directory. Repeating a command resumes from it."""

    def scale_sizes(self, *hidden_sizes: int) -> list[int]:
        return [size // 10 for size in hidden_sizes] if self.quick else list(hidden_sizes)


def fit_resumable(
    name: str,
    options: Options,
    trainer: Any,
    model: Any,
    data: Any,
    *,
    last_option: str | None = None,
    **fit_options: Any,
) -> ebm.Run:
    """Call `ebm.fit` with a run directory that is named by a checksum of the options.

    If `last_option` is given, the options declared after it are left out of the checksum, so that
    runs which differ only in those reuse this stage.
    """
    settings = options.settings
    if last_option is not None:
        settings = dict(list(settings.items())[: list(settings).index(last_option) + 1])
    checksum = zlib.crc32(repr(settings).encode())
    run_directory = ebm.RunFolder(
        options.runs / f"{name}-{checksum:08x}", resume=True, settings=settings
    )
    key = jax.random.fold_in(jax.random.key(options.seed), zlib.crc32(name.encode()) >> 1)
    if options.quick:
        fit_options["num_epochs"] = 20
    fit_options = {"batch_size": 100} | fit_options
    run = ebm.fit(
        key, trainer, model, data, callbacks=[run_directory, ebm.ProgressBar()], **fit_options
    )
    if not run.is_done:
        raise SystemExit("Training was interrupted. Repeat the command to resume.")
    return run


def make_momentum_optimizer(learning_rate: float) -> optax.GradientTransformation:
    return optax.chain(optax.sgd(learning_rate, momentum=0.9), ebm.decay_to_zero())


def make_hinton_stages(model: Any) -> list[ebm.Stage]:
    """Return a stage of CD-1 for each layer, with mean-field inputs and reconstructions."""
    penalties = [ebm.penalties.L2(2e-4)]
    trainer = ebm.cd(
        make_momentum_optimizer(0.05), reconstruction="mean", centered=False, penalties=penalties
    )
    return ebm.greedy_stages(model, trainer, inputs="mean")


def report_runs(name: str, options: Options, runs: list[ebm.Run], results: dict[str, Any]) -> None:
    options.report_results(name, results | {"training_seconds": sum(run.seconds for run in runs)})
