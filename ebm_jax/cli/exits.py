"""Exit codes, and the handling of signals and time limits."""

import signal
import sys
import time
from typing import Self

from ebm_jax.cli.messages import log_message
from ebm_jax.recipes.options import parse_duration

FAILED = 1  # the parser exits with 2 for a malformed command
DIVERGED = 3
STOPPED = 75  # EX_TEMPFAIL: the run is saved, and --resume continues it
INTERRUPTED = 130


class StopRequest:
    """Records SIGTERM, SIGINT or the expiry of `max_time`, which the training loop polls."""

    def __init__(self, max_time: str | None) -> None:
        timeout = float("inf") if max_time is None else parse_duration("max_time", max_time)
        self._deadline = time.monotonic() + timeout
        self._signal_name: str | None = None

    def __enter__(self) -> Self:
        numbers = signal.SIGINT, signal.SIGTERM
        self._previous_handlers = {x: signal.signal(x, self._record_signal) for x in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _record_signal(self, number: int, _: object) -> None:
        self._signal_name = signal.Signals(number).name

    def exit_on_signal(self) -> None:
        """Exit immediately on a past or future signal. Call it once the run is saved."""
        for number in self._previous_handlers:
            signal.signal(number, lambda *_: sys.exit(STOPPED))
        if self._signal_name:
            sys.exit(STOPPED)

    def report_stop(self, step: int) -> int:
        """Print why training stopped, and return the exit code."""
        cause = self.reason or "another process"
        log_message(f"Stopped by {cause} at step {step} and saved. Pass --resume to continue.")
        return STOPPED

    @property
    def reason(self) -> str | None:
        return self._signal_name or ("--max-time" if time.monotonic() >= self._deadline else None)
