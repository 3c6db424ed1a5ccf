"""What kacap wrote over, kept so that it can be had back.

Each text is a file that only its owner can read, since the file that it came from may have been private.
"""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from pyro_kacap.errors import WorkspaceError
from pyro_kacap.workspace.results import FeedbackItem, ReplacedText
from pyro_kacap.workspace.storage.database import explaining_full_disk, now
from pyro_kacap.workspace.storage.store import Store

FORMAT_VERSION = 1
IN_FEEDBACK = "feedback"
_RECORD, _WHOLE_FILE = ".json", "file"


def keep_text(store: Store, image: str | Path, place: str | Path, part: str, text: str) -> None:
    """Call it before the text is replaced."""
    image, place = (str(path.absolute()) if isinstance(path, Path) else path for path in (image, place))
    record = {"format": FORMAT_VERSION, **asdict(ReplacedText(now(), image, place, part, text))}
    _write(store, _name(image, place, part, text), json.dumps(record).encode())


def keep_file(store: Store, image: str | Path, file: Path) -> None:
    """For one that is more than a text: a table, or what cannot be read."""
    name = f"file-{hashlib.sha256(data := file.read_bytes()).hexdigest()[:16]}{file.suffix}"
    _write(store, name, data)
    keep_text(store, image, file, _WHOLE_FILE, name)


def listed(store: Store) -> list[ReplacedText]:
    """Oldest first. What another account replaced is for that account to read."""
    found = []
    for file in _folder(store).glob(f"text-*{_RECORD}"):
        with suppress(PermissionError, FileNotFoundError):
            text = _read(file)
            found.append(replace(text, text=str(file.with_name(text.text))) if text.part == _WHOLE_FILE else text)
    return sorted(found, key=lambda text: text.replaced)


def forget_all(store: Store) -> int:
    """Returns the number of texts."""
    files = list(_folder(store).glob("*"))
    for file in files:
        file.unlink(missing_ok=True)
    return sum(file.match(f"text-*{_RECORD}") for file in files)


def forget_caption(store: Store, item: FeedbackItem) -> None:
    """Of an item that is being deleted, which may have had the same caption before."""
    _folder(store).joinpath(_name(item.image, IN_FEEDBACK, "caption", item.caption or "")).unlink(missing_ok=True)


def _read(file: Path) -> ReplacedText:
    try:
        record = json.loads(file.read_bytes())
        if record.pop("format") > FORMAT_VERSION:
            raise WorkspaceError(f"{file} is in a newer format than this kacap reads; upgrade kacap.")
        return ReplacedText(**record)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise WorkspaceError(f"{file} is damaged; read it in a text editor, and move it away.") from None


def _write(store: Store, name: str, data: bytes) -> None:
    with explaining_full_disk(store.folder):
        (folder := _folder(store)).mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=folder, prefix=".", delete=False) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(folder / name)


def _folder(store: Store) -> Path:
    return store.folder / "replaced"


def _name(*identity: str) -> str:
    return f"text-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]}{_RECORD}"
