"""Where the cache of features lives. Asking about it loads no NumPy or torch."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from pyro_kacap.errors import KacapError

_USUAL_GB = 4
_LAYOUT = "v1"  # a new layout or preprocessing gets a new folder; a cache is never migrated


def cache_folder() -> Path:
    return Path(os.environ.get("KACAP_CACHE") or user_cache_path("kacap", appauthor=False))


def table_folder(name: str) -> Path:
    return cache_folder() / _LAYOUT / name


def most_table_bytes() -> float:
    """Beyond this size, a batch of captions adds no more images to an encoder's table."""
    given = os.environ.get("KACAP_CACHE_GB") or _USUAL_GB
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise KacapError(f"KACAP_CACHE_GB is a number of gigabytes, such as {_USUAL_GB} or 0.5, and not {given!r}.")


def cache_bytes() -> int:
    return sum(map(folder_bytes, _tables()))


def clear_cache() -> int:
    """Delete all cached features, which are computed again when needed. Returns the bytes freed."""
    freed = cache_bytes()
    for table in _tables():
        shutil.rmtree(table)
    return freed


def folder_bytes(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with suppress(OSError):  # another process may have just removed it
            total += file.stat().st_size if file.is_file() else 0
    return total


def _tables() -> list[Path]:
    """Only what kacap wrote, since KACAP_CACHE may name a folder that holds other things."""
    found = (table for kind in ("images", "words") for table in cache_folder().glob(f"v[0-9]*/{kind}-*"))
    return [table for table in found if (table / "index.sqlite").is_file()]
