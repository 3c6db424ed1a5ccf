"""Making versions by fitting and importing, and going back to old ones or pruning them."""

import logging
import shutil
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from pyro_kacap.errors import ModelError, WorkspaceError
from pyro_kacap.learning import descriptions, starters
from pyro_kacap.learning.distributed import ProcessGroup
from pyro_kacap.settings import KEPT_FROM_START, SMALL_BACKBONE
from pyro_kacap.workspace.importing import archives
from pyro_kacap.workspace.results import Version
from pyro_kacap.workspace.storage.model_folders import read_metadata
from pyro_kacap.workspace.storage.store import Store
from pyro_kacap.workspace.versions import fields

if TYPE_CHECKING:
    from pyro_kacap.captioner import Captioner
    from pyro_kacap.data import Record

log = logging.getLogger(__name__)


def fit(store: Store, source: Path, records: "list[Record]", from_current: bool, **options: Any) -> Version:
    """``options`` are those of ``Captioner.fit``."""
    group, version, checkpoint = ProcessGroup.launched(), None, store.folder / "fit-checkpoint"
    # Under torchrun the first process alone writes to the workspace.
    with store.model_lock() if group.leads else nullcontext():
        parent = store.usable() if from_current else None
        if group.leads:
            checkpoint.mkdir(exist_ok=True)
        details: dict[str, Any] = {"data": str(source.absolute()), "captions": len(records)}
        start = store.load(parent, options["device"]) if parent else None
        captioner = store.captioner_class().fit(records, start=start, checkpoint=checkpoint, **options)
        if group.leads:
            given, used = options["settings"], captioner.training["settings"]
            applied = {name: value for name, value in used.items() if name in KEPT_FROM_START or given.left_out(name)}
            details["settings"] = asdict(given) | applied
            version = store.add_version(captioner, "fit", parent, details)
            shutil.rmtree(checkpoint, ignore_errors=True)
    return group.from_leader(version)


def use(store: Store, name: str) -> Version:
    starters.folder(name)  # first, so that a wrong name creates no workspace
    store.first_starter = name
    with store.model_lock():
        imported = fields.imported(store)
        version = store.add_starter(name)
    if imported and version.previous is not None:
        log.warning(
            "The imported %s cannot move to another starter; `kacap rollback` goes back to the version with it.",
            f"field {imported[0]}" if len(imported) == 1 else f"fields {', '.join(imported)}",
        )
    return version


def advice(store: Store) -> str | None:
    """For a workspace that got vlm-small when that was the default, and has not tried today's."""
    current, all_versions = store.current(), store.versions()
    as_default = [v for v in all_versions if v.kind == "starter" and v.details.get("starter") == "vlm" and not v.pruned]
    if not current or current.fitted not in (version.number for version in as_default):
        return None
    try:
        if any(read_metadata(store.model_folder(version)).encoder != SMALL_BACKBONE for version in as_default):
            return None
    except ModelError:  # whoever needs the model says so
        return None
    return (
        "This workspace is on the vlm-small starter. For the default, run `kacap use vlm` and then `kacap update`: "
        "all feedback stays, and `kacap rollback` goes back."
    )


def import_model(store: Store, source: Path) -> Version:
    # First, so that a wrong folder creates no workspace.
    captioner = _load_zipped(store, source) if source.is_file() else _load(store, source)
    with store.model_lock():
        return store.add_version(captioner, "import", None, {"from": str(source.absolute())})


def _load(store: Store, folder: Path) -> "Captioner":
    descriptions.check_model(folder)  # before torch takes its seconds to load
    return store.captioner_class().load(folder)


def _load_zipped(store: Store, file: Path) -> "Captioner":
    with TemporaryDirectory() as folder:
        archives.unpack_model(file, Path(folder))
        try:
            return _load(store, Path(folder))
        except ModelError as error:
            raise ModelError(str(error).replace(folder, str(file))) from error


def rollback(store: Store, number: int | None) -> Version:
    if number is None and (current := store.current()):
        if current.previous is None:
            raise WorkspaceError(f"Version {current.number} is the first, so there is nothing to go back to.")
        number = current.previous
    target = store.usable(number)  # a mistake fails here, before the lock creates a workspace
    if target.current:
        return target
    model = store.load(target, "cpu")  # one that is damaged must not become current
    with store.model_lock():
        follow = partial(fields.follow_renames, store.versions(), target, [field.name for field in model.fields])
        return store.make_current(store.usable(target.number), follow)


def prune(store: Store, keep: int) -> list[int]:
    if keep < 0:
        raise ValueError("keep must not be negative.")
    if not any(version.created for version in store.versions()):
        return []
    with store.model_lock():
        store.remove_unrecorded()
        newest_first = [version for version in reversed(store.versions()) if not version.pruned]
        kept = [version for rank, version in enumerate(newest_first) if rank < keep or version.current]
        needed = {number for version in kept for number in (version.number, version.fitted)}
        removed = [version for version in reversed(newest_first) if version.number not in needed]
        for version in removed:
            store.remove_weights(version)
    return [version.number for version in removed]
