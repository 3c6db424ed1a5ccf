"""How a workspace names a user's files."""

import os
from pathlib import Path


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - resolving would replace a link with its target


def name_from(folder: Path, image: Path) -> str:
    """As a table in that folder names it. Both paths are absolute."""
    return Path(os.path.relpath(image, folder) if image.drive == folder.drive else image).as_posix()


def valid_utf8(text: str) -> str:
    """File names and arguments can hold bytes that are not UTF-8, which SQLite and JSON refuse."""
    return text.encode("utf-8", "replace").decode()
