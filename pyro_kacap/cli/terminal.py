"""Everything that the commands print passes through here."""

import errno
import io
import json
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click
from tqdm import tqdm

# Controls, line separators, direction overrides, and the surrogates that stand for undecodable bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Users' text, spelled so that it can neither drive the terminal nor break a line or a column."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def result(*columns: object) -> None:
    """One line of tab-separated results on standard output."""
    _write("\t".join(printable(str(column)) for column in columns))


def json_result(value: object) -> None:
    line = json.dumps(value, ensure_ascii=False)
    _write(_UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", line))


def note(message: str) -> None:
    """One line on standard error."""
    _write(printable(message), err=True)


class Failures:
    """The files that a command went on without. If there are any, it ends as a failure."""

    _any = False

    def add(self, file: object, error: Exception) -> None:
        self._any = True
        note(f"Error: {error}" if str(file) in str(error) else f"Error: {file}: {error}")

    def __enter__(self) -> "Failures":
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        if self._any and not raised:
            click.get_current_context().exit(1)


def wants_progress() -> bool:
    return sys.stderr.isatty()


def use_utf8() -> None:
    """Redirected output would otherwise use a code page on Windows, which lacks most of the world's letters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


@contextmanager
def showing_log() -> Iterator[None]:
    """Show what the library reports as plain lines."""
    logger, handler = logging.getLogger("pyro_kacap"), _NoteHandler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # a dependency that configures the root logger would print each line again
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def _write(line: str, *, err: bool = False) -> None:
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0":
        return  # under torchrun one process speaks for all; errors do not pass through here
    try:
        with tqdm.external_write_mode(nolock=True):  # lifts any progress bar out of the way
            click.echo(line, err=err)
    except OSError as error:
        if os.name == "nt" and error.errno == errno.EINVAL:  # how Windows reports a closed pipe
            raise BrokenPipeError(errno.EPIPE, "Broken pipe") from error
        raise
