"""The entry point, which turns an error into one line and an exit code."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

import tyro

import ebm_jax
from ebm_jax.cli import cache, exits, grids, messages
from ebm_jax.cli import options as commands
from ebm_jax.errors import DivergenceError, EbmError

Command = (
    commands.Demo
    | commands.Inspect
    | commands.Train
    | commands.Sweep
    | commands.Evaluate
    | commands.Report
    | commands.Score
    | commands.Sample
    | commands.Complete
    | commands.Transform
    | commands.Reconstruct
    | commands.Predict
    | commands.Contacts
    | commands.Recommend
    | commands.Recall
)


def _run_command(options: Command) -> int:
    module_name = f"ebm_jax.cli.commands.{type(options).__name__.lower()}"
    if not isinstance(options, commands.Train):
        return import_module(module_name).run(options) or 0
    # The handlers precede the slow imports, so that an early signal also leaves a saved run.
    with exits.StopRequest(options.max_time) as stop:
        return import_module(module_name).run(options, stop)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if list(arguments) == ["--version"]:
        print(f"ebm-jax {ebm_jax.__version__}")
        return 0
    description = "Train, score and sample Boltzmann-family models."
    options = tyro.cli(Command, args=arguments, prog="ebm-jax", description=description)

    def report_error(error: object, code: int = exits.FAILED) -> int:
        messages.log_message(f"ebm-jax: error: {messages.format_flags(error, vars(options))}")
        return code

    with messages.display_library_messages(vars(options)):
        cache.enable_compilation_cache()
        try:
            if isinstance(options, commands.Sweep) and options.settings is not None:
                options = grids.apply_settings_file(options, arguments[1:])
            return _run_command(options)
        except DivergenceError as error:
            return report_error(error, exits.DIVERGED)
        except BrokenPipeError:  # for example, `| head` closed standard output
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        except (EbmError, OSError) as error:
            return report_error(error)
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
                raise
            return report_error("out of memory; use fewer units, chains or rows")
        except KeyboardInterrupt:
            return report_error("interrupted", exits.INTERRUPTED)
