"""Subprocesses that tests can signal or give resource limits, forked from a preloaded server."""

import contextlib
import gc
import io
import itertools
import math
import multiprocessing
import os
import resource
import shlex
import signal
import sys
from pathlib import Path
from typing import Any, NamedTuple

import jax

import ebm_jax
from ebm_jax.cli.main import main

_CPU_TIMEOUT_SECONDS = 600


def list_package_modules():
    """Return the name of every module of `ebm_jax` except `__init__` and `__main__`."""
    package_directory = Path(ebm_jax.__file__).parent
    return [
        ".".join(path.relative_to(package_directory.parent).with_suffix("").parts)
        for path in sorted(package_directory.rglob("*.py"))
        if not path.stem.startswith("__")
    ]


_CONTEXT = multiprocessing.get_context("forkserver")
# No preloaded module may initialize a JAX backend, because its threads would not survive a fork.
_CONTEXT.set_forkserver_preload(["pytest", "h5py", "clevercsv", *list_package_modules()])


class ProcessResult(NamedTuple):
    code: int  # the exit code, or the negated signal number
    result: Any = None


class CommandResult(NamedTuple):
    code: int
    out: str = ""
    err: str = ""
    write_count: int = 0  # writes, renames and removals of files under `out/`


class SignalTrigger(NamedTuple):
    """Send a signal `call_count` profiler events after file operation `write_index` in `out/`."""

    write_index: int
    call_count: int = 0
    signal_number: int = signal.SIGKILL


def _run_and_send_result(pipe, function, arguments):
    gc.freeze()  # otherwise a garbage collection copies every page shared with the parent
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (_CPU_TIMEOUT_SECONDS, _CPU_TIMEOUT_SECONDS))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_disable_most_optimizations", True)
    pipe.send(function(*arguments))


def run_function(function, *arguments):
    """Call `function(*arguments)` in a new process, in the current working directory."""
    receiver, sender = _CONTEXT.Pipe(duplex=False)
    process = _CONTEXT.Process(target=_run_and_send_result, args=(sender, function, arguments))
    process.start()
    sender.close()
    try:
        result = receiver.recv()
    except EOFError:
        result = None
    process.join()
    return ProcessResult(process.exitcode, result)


def _disable_compilation_cache_writes():
    """Cache writes are not atomic, and a truncated entry would be read by every later test."""
    jax.config.update("jax_persistent_cache_min_compile_time_secs", math.inf)


def _install_trigger(trigger):
    """Install an audit hook that fires `trigger`, and return its counter of file operations."""
    write_counter = itertools.count()
    call_counter = itertools.count()

    def count_call(*_):
        if next(call_counter) == trigger.call_count:
            sys.setprofile(None)
            os.kill(os.getpid(), trigger.signal_number)

    def count_write(event, arguments):
        opens_for_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_write = opens_for_writing or event in ("os.rename", "os.remove")
        is_output = is_write and os.path.relpath(str(arguments[0])).startswith("out" + os.sep)
        if is_output and next(write_counter) == trigger.write_index:
            _disable_compilation_cache_writes()
            sys.setprofile(count_call)

    sys.addaudithook(count_write)
    return write_counter


def _run_main(command, trigger, max_file_bytes):
    if max_file_bytes is not None:
        sys.dont_write_bytecode = True  # a truncated .pyc file would break later imports
        _disable_compilation_cache_writes()
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    write_counter = _install_trigger(trigger)
    with (
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        code = main(shlex.split(command))
    return CommandResult(code, stdout.getvalue(), stderr.getvalue(), next(write_counter))


def run_command(command, trigger=None, max_file_bytes=None):
    """Run `ebm-jax <command>` in a new process, with an optional signal or file size limit."""
    code, result = run_function(_run_main, command, trigger or SignalTrigger(-1), max_file_bytes)
    return result or CommandResult(code)
