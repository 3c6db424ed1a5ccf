"""Writing a file so that a kill or a full disk leaves its old content whole."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO


@contextmanager
def replacing(
    path: Path, encoding: str = "utf-8", before_rename: Callable[[Path], object] = lambda finished: None
) -> Iterator[TextIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".kacap-{os.getpid()}-{id(path)}.partial")  # hidden, so no reader takes it for data
    try:
        with unfinished.open("w", encoding=encoding, errors="replace", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        before_rename(unfinished)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
