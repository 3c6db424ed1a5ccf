"""Failures that a user can put right. Each message is one sentence that names the cause and the remedy."""

from pathlib import Path


class KacapError(Exception):
    """Base of every error that kacap raises on purpose."""


class ImageError(KacapError):
    """An image cannot be read, or is past a limit."""


class MissingImageError(ImageError):
    """No file of a gallery's folder has the image with that id."""

    def __str__(self) -> str:
        return "This image is no longer in the folder."


class DataError(KacapError):
    """A caption file or table cannot be read."""


class EditedTableError(DataError):
    """An export would overwrite a table that kacap did not write, or that was edited since."""

    def __init__(self, table: Path) -> None:
        super().__init__(table)
        self.table = table

    def __str__(self) -> str:
        return (
            f"{self.table} was not written by kacap, or was edited since; use another --out, --replace or --overwrite."
        )


class KeywordError(KacapError):
    """The keywords are past a limit."""


class ModelError(KacapError):
    """A stored model or its encoder cannot be loaded."""


class StoppedError(KacapError):
    """The condition of ``stop_when`` came true."""


class WorkspaceError(KacapError):
    """The workspace cannot be opened or changed."""


class ConflictError(WorkspaceError):
    """Something changed since the caller last looked, or is changing now."""
