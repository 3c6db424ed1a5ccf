"""Which folder is the workspace."""

import os
from pathlib import Path

from pyro_kacap.errors import WorkspaceError

DEFAULT_NAME = ".kacap"


def find_workspace(folder: str | Path | None = None) -> Path:
    """``folder``, else ``KACAP_WORKSPACE``, else the nearest ``.kacap`` here or above, else ``./.kacap``."""
    if named := folder or os.environ.get("KACAP_WORKSPACE"):
        found = Path(named).expanduser().resolve()
    else:
        here = Path.cwd()
        candidates = (parent / DEFAULT_NAME for parent in (here, *here.parents))
        found = next((candidate for candidate in candidates if candidate.is_dir()), here / DEFAULT_NAME)
    if found.exists() and not found.is_dir():
        raise WorkspaceError(f"{found} is a file and cannot be a workspace; name a folder with --workspace.")
    return found
