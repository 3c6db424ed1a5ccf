"""Failures that a user can put right. Each message is one sentence that names the cause and the remedy."""


class KacapError(Exception):
    """Base of every error that kacap raises on purpose."""


class ImageError(KacapError):
    """An image cannot be read, or is past a limit."""


class DataError(KacapError):
    """A caption file or table cannot be read."""


class KeywordError(KacapError):
    """The keywords are past a limit."""


class ModelError(KacapError):
    """A stored model or its encoder cannot be loaded."""


class WorkspaceError(KacapError):
    """The workspace cannot be opened or changed."""
