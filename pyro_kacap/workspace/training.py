"""Making new versions, by fitting and by updating."""

import logging
import shutil
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from pyro_kacap.errors import DataError
from pyro_kacap.learning.distributed import ProcessGroup
from pyro_kacap.settings import FitSettings
from pyro_kacap.workspace import store as storage
from pyro_kacap.workspace import teaching
from pyro_kacap.workspace.entries import UpdateOutcome, Version
from pyro_kacap.workspace.store import Store
from pyro_kacap.workspace.wording import count, warn_of_problems

if TYPE_CHECKING:
    from pyro_kacap.data import Record

log = logging.getLogger(__name__)


def read_captioned(
    source: Path, images: Path | None, caption_column: str | None, store: Store | None = None, need_images: bool = True
) -> "list[Record]":
    dataset = teaching.read_data(store, source, images, caption_column, need_images)
    warn_of_problems(dataset.problems, source)
    records = [record for record in dataset.records if record.caption]
    if not records:
        raise DataError(f"{source} has no captioned images; to learn from keywords alone, use `kacap update`.")
    if uncaptioned := len(dataset.records) - len(records):
        log.warning("Skipped %s with no caption.", count(uncaptioned, "row"))
    return records


def fit(
    store: Store,
    source: Path,
    records: "list[Record]",
    *,
    encoder: str | None,
    settings: FitSettings,
    from_current: bool,
    device: str,
    progress: bool,
) -> Version:
    group, version = ProcessGroup.launched(), None
    # Under torchrun the first process alone writes to the workspace.
    with store.model_lock() if group.leads else nullcontext():
        parent = store.usable() if from_current else None
        if group.leads:
            store.checkpoint.mkdir(exist_ok=True)
        captioner = storage.captioner_class().fit(
            records,
            encoder=encoder,
            settings=settings,
            start=store.load(parent, device) if parent else None,
            checkpoint=store.checkpoint,
            device=device,
            progress=progress,
        )
        if group.leads:
            details = {"data": str(source.absolute()), "captions": len(records), "settings": asdict(settings)}
            version = store.add_version(captioner, "fit", parent, details)
            shutil.rmtree(store.checkpoint, ignore_errors=True)
    return group.from_leader(version)


def import_model(store: Store, folder: Path) -> Version:
    captioner = storage.captioner_class().load(folder)  # first, so that a wrong folder creates no workspace
    with store.model_lock():
        return store.add_version(captioner, "import", None, {"from": str(folder.absolute())})


def update(
    store: Store, *, rebuild: bool, method: str, force: bool, seed: int, device: str, progress: bool
) -> UpdateOutcome:
    with store.model_lock():
        # Read under the lock, since the run that we waited for may have learned it all.
        # Whatever arrives after this line is not in the snapshot, and so stays pending.
        feedback = teaching.snapshot(store)
        new = {item: example for item, example in feedback if rebuild or item.pending}
        known = [example for item, example in feedback if item not in new]
        current = store.current()
        parent = store.usable(current.fitted if rebuild and current else None)
        if not new:
            # With no feedback left, a rebuild is the fitted version itself.
            return UpdateOutcome(None if parent.current else store.make_current(parent), None)

        captioner = store.load(parent, device).update(
            list(new.values()), learned=known, method=method, seed=seed, progress=progress
        )
        report = captioner.report
        assert report is not None
        if report.clearly_worse and not force:
            return UpdateOutcome(None, report)
        details = {"seed": seed, "report": asdict(report)}
        version = store.add_version(captioner, "rebuild" if rebuild else "update", parent, details, list(new))
        return UpdateOutcome(version, report)
