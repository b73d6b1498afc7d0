"""Messages on standard error, with the library's option names displayed as flags."""

import logging
import re
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager

# A keyword at the start of a word, and its value if that is a Boolean or a quoted word.
_KEYWORD = re.compile(r"(?<![^\s(`])(\w+)=(?:(True|False)\b|'([\w.,-]+)'|(?=([^\s,;:.)`]))|)")


def log_message(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def format_flags(message: object, option_names: Collection[str]) -> str:
    """Rewrite each `name=value` in `message` as `--name value`, if it is one of `option_names`."""

    def format_flag(match: re.Match[str]) -> str:
        name, boolean, word, next_character = match.groups()
        name = name if name in option_names else name.removeprefix("num_")
        if name not in option_names:
            return match[0]
        flag = ("--no-" if boolean == "False" else "--") + name.replace("_", "-")
        return f"{flag} {word or ''}" if word or next_character else flag

    return _KEYWORD.sub(format_flag, str(message))


@contextmanager
def display_library_messages(option_names: Collection[str]) -> Iterator[None]:
    """Print the library's log records and warnings."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            log_message(format_flags(record.getMessage(), option_names))

    logger = logging.getLogger("ebm_jax")
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler := Handler())
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log_message(
                f"ebm-jax: warning: {format_flags(message, option_names)}"
            )
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
