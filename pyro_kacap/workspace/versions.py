"""Making versions by fitting, importing and updating, and going back to old ones or pruning them."""

import logging
import shutil
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyro_kacap.errors import WorkspaceError
from pyro_kacap.learning import starters
from pyro_kacap.learning.distributed import ProcessGroup
from pyro_kacap.settings import FitSettings
from pyro_kacap.workspace import feedback
from pyro_kacap.workspace.results import UpdateOutcome, Version
from pyro_kacap.workspace.store import Store, read_metadata

if TYPE_CHECKING:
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
        if parent and _needs_small_starter(store, parent, options["settings"], options["encoder"]):
            log.warning(
                "This fit cannot start from the vlm starter, so it starts from the small one: for research only."
            )
            parent, details["starter"] = None, "mc3"
        folder = store.model_folder(parent) if parent else starters.folder("mc3")
        start = store.captioner_class().load(folder, device=options["device"]) if from_current else None
        captioner = store.captioner_class().fit(records, start=start, checkpoint=checkpoint, **options)
        if group.leads:
            version = store.add_version(captioner, "fit", parent, details | {"settings": asdict(options["settings"])})
            shutil.rmtree(checkpoint, ignore_errors=True)
    return group.from_leader(version)


def _needs_small_starter(store: Store, parent: Version, settings: FitSettings, encoder: str | None) -> bool:
    """What a fit asked of the starter before there were two. It drops what updates taught in any case."""
    fitted = next(version for version in store.versions() if version.number == parent.fitted)
    if fitted.kind != "starter" or (current := read_metadata(store.model_folder(parent))).decoder != "vlm":
        return False
    return settings.decoder != "vlm" and bool(
        settings.decoder or settings.distil or encoder not in (None, current.encoder)
    )


def use(store: Store, name: str) -> Version:
    starters.folder(name)  # first, so that a wrong name creates no workspace
    store.first_starter = name
    with store.model_lock():
        return store.add_starter(name)


def import_model(store: Store, folder: Path) -> Version:
    captioner = store.captioner_class().load(folder)  # first, so that a wrong folder creates no workspace
    with store.model_lock():
        return store.add_version(captioner, "import", None, {"from": str(folder.absolute())})


def update(store: Store, rebuild: bool, force: bool, device: str, **options: Any) -> UpdateOutcome:
    """``options`` are those of ``Captioner.update``."""
    current, (_, pending, _) = store.current(), feedback.counts(store)
    if not pending and not (rebuild and current and current.learned):
        return UpdateOutcome(None, None)  # before the lock, which would create a workspace
    with store.model_lock():
        # Read under the lock, since the run that we waited for may have learned it all.
        # Whatever arrives after this line is not in the snapshot, and so stays pending.
        examples, current = feedback.snapshot(store), store.current()
        new = {item: example for item, example in examples.items() if rebuild or item.pending}
        known = [example for item, example in examples.items() if item not in new]
        parent = store.usable(current.fitted if rebuild and current else None)
        if not new:
            # With no feedback left, a rebuild is the fitted version itself.
            return UpdateOutcome(None if parent.current else store.make_current(parent), None)

        captioner = store.load(parent, device).update(list(new.values()), learned=known, **options)
        report = captioner.report
        assert report is not None
        if report.clearly_worse and not force:
            return UpdateOutcome(None, report)
        # The terms of each step are long, and the model's folder has them.
        details = {"seed": options["seed"], "report": {k: v for k, v in asdict(report).items() if k != "elbo_terms"}}
        version = store.add_version(captioner, "rebuild" if rebuild else "update", parent, details, list(new))
        return UpdateOutcome(version, report)


def rollback(store: Store, number: int | None) -> Version:
    if number is None and (current := store.current()):
        if current.previous is None:
            raise WorkspaceError(f"Version {current.number} is the first, so there is nothing to go back to.")
        number = current.previous
    target = store.usable(number)  # a mistake fails here, before the lock creates a workspace
    if target.current:
        return target
    with store.model_lock():
        return store.make_current(store.usable(target.number))


def prune(store: Store, keep: int) -> list[int]:
    if keep < 0:
        raise ValueError("keep must not be negative.")
    if not any(version.created for version in store.versions()):
        return []
    with store.model_lock():
        newest_first = [version for version in reversed(store.versions()) if not version.pruned]
        kept = [version for rank, version in enumerate(newest_first) if rank < keep or version.current]
        needed = {number for version in kept for number in (version.number, version.fitted)}
        removed = [version for version in reversed(newest_first) if version.number not in needed]
        for version in removed:
            store.remove_weights(version)
    return [version.number for version in removed]
