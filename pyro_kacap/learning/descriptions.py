"""The JSON that describes a model or a field, within limits on the time and memory that it takes. Needs no torch."""

import json
from pathlib import Path
from typing import Any

from pyro_kacap.errors import ModelError

DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"
MOST_BYTES = 20_000_000  # some 75,000 captions of 200 characters
_MOST_VALUES, _MOST_TENSORS = 1_500_000, 10_000  # each takes far more memory than its few bytes
ERASED = ""  # stands for a deleted caption or word, so that the others keep their rows of the weights


def read(folder: Path) -> dict[str, Any]:
    with (file := folder / DESCRIPTION).open("rb") as opened:
        text = opened.read(MOST_BYTES + 1)
    _check(text, file)
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def encoded(description: dict[str, Any], file: Path) -> bytes:
    """What could not be read again is not written."""
    text = json.dumps(description).encode()
    if _too_large(text):
        raise _past_limit(file, "teach fewer captions to one model, or train on them with `kacap fit`")
    return text


def check_model(folder: Path) -> None:
    """Refuses what is past the limits. Other faults are left to the reader."""
    if (file := folder / DESCRIPTION).is_file():
        with file.open("rb") as opened:
            _check(opened.read(MOST_BYTES + 1), file)
    check_header(folder / WEIGHTS)


def check_header(file: Path) -> None:
    """The same for a safetensors file, which begins with the length of its header."""
    if file.is_file():
        with file.open("rb") as opened:
            length = int.from_bytes(opened.read(8), "little")
            header = opened.read(min(length, MOST_BYTES + 1)) if length <= file.stat().st_size else b""
        _check(header, file)
        if header.count(b"{") > _MOST_TENSORS:
            raise ModelError(f"{file} lists more than {_MOST_TENSORS:,} tensors; ask for a new copy.")


def _check(text: bytes, file: Path) -> None:
    if _too_large(text):
        raise _past_limit(file, "ask for a new copy, or for the lessons as `kacap feedback export` writes them")


def _too_large(text: bytes) -> bool:
    return len(text) > MOST_BYTES or sum(map(text.count, (b",", b"[", b"{"))) > _MOST_VALUES


def _past_limit(file: Path, remedy: str) -> ModelError:
    limit = f"{MOST_BYTES // 10**6} MB of text or {_MOST_VALUES:,} values"
    return ModelError(f"{file} is past the limit of {limit}; {remedy}.")
