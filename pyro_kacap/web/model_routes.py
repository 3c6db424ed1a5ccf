"""The routes for the whole: its state, fields, versions and exports. ``/openapi.json`` describes them."""

import asyncio
from contextlib import suppress
from functools import partial

from fastapi import APIRouter

from pyro_kacap import Captioner, ConflictError, DataError, ImageError, Version, export_formats
from pyro_kacap.web import schemas
from pyro_kacap.web.backend import BEAM, Backend, BackendDep, RunFirst

_EXAMPLES = 6

api = APIRouter(prefix="/api")


@api.get("/state")
def state(backend: BackendDep) -> schemas.State:
    """Counts, the current version, and the last task."""
    task = backend.tasks.last  # first, so that a finished update is never shown with the version before it
    renames, status, field = backend.gallery.renames, backend.gallery.status(), backend.gallery.field
    learned, (pending, unlearned) = backend.learned_fields(status.version.number), backend.waiting(status.edition)
    kept = learned.get(field or "")
    own = {"instruction": kept.instruction, "max_chars": kept.max_chars} if kept else {}
    return schemas.State(
        run=backend.run,
        place=backend.place,
        folder=backend.gallery.folder.name.encode("utf-8", "replace").decode(),
        field=field,
        wording=schemas.Wording(**own if field else backend.gallery.wording),
        fields=sorted({*learned, *unlearned}),
        unlearned=unlearned,
        renames=renames,
        edition=f"{backend.run[:8]}.{status.edition}",
        images=status.images,
        files=status.files,
        searchable=status.searchable,
        read=status.read,
        captioned=status.captioned,
        version=status.version.number,
        previous=status.version.previous,
        taught=status.corrected + status.accepted + status.keywords_only,
        corrected=status.corrected,
        accepted=status.accepted,
        pending=pending,
        problem=backend.problem,
        task=task,
    )


@api.put("/field")
def choose_field(backend: BackendDep, asked: schemas.FieldRequest) -> schemas.State:
    """Choose the field that the page teaches and writes for. It need not exist yet, and is kept for the folder."""
    backend.gallery.field = backend.gallery.kept_field = asked.name
    if backend.gallery.field:
        backend.gallery.set_wording()
    return state(backend)


@api.put("/wording")
def set_wording(backend: BackendDep, asked: schemas.Wording) -> schemas.State:
    """Keep an instruction and a limit with the page's field, in a new version. With no field they last for this run."""
    if field := backend.gallery.field:
        backend.tasks.require_idle()
        backend.workspace.set_field(field, instruction=asked.instruction, max_chars=asked.max_chars or 0)
    else:
        backend.gallery.set_wording(**asked.model_dump())
    return state(backend)


@api.post("/field/rename")
def rename_field(backend: BackendDep, asked: schemas.RenameRequest) -> schemas.State:
    """Rename a field in the feedback, and in a new version if the model has it. 409 if the name is taken."""
    backend.tasks.require_idle()
    backend.workspace.rename_field(asked.old, asked.new, merge=asked.merge)
    return state(backend)


@api.post("/learn", status_code=202)
def learn(backend: BackendDep, asked: schemas.LearnRequest | None = None) -> schemas.Task:
    """Start an update. Follow it in `/api/state`."""
    if asked and asked.edits:
        return backend.tasks.start(
            "learn", table=str(backend.gallery.folder / export_formats()[asked.edits].file), edits_only=True
        )
    if not backend.workspace.status().pending:
        raise DataError("There is nothing new to learn; accept a few captions first.")
    return backend.tasks.start("learn")


@api.get("/changes")
async def changes(backend: BackendDep, run_first: RunFirst, examples: bool = True) -> schemas.Changes:
    """The current version against the one that it replaced. The `examples` take as long as twelve captions."""
    found, models = await asyncio.to_thread(_changes, backend)
    seen: list[str] = []
    while examples and models and len(seen) < _EXAMPLES:
        if not (image := await asyncio.to_thread(backend.gallery.next_to_teach, "random", seen)):
            break
        seen.append(image.id)
        with suppress(ImageError):
            texts = []
            for model in models:
                encoded = await asyncio.to_thread(model.encode, image.path)
                texts.append(
                    (await run_first(partial(model.preview, encoded, beam=BEAM, field=backend.field_in(model)))).text
                )
            found.examples.append(schemas.Change(id=image.id, name=image.name, before=texts[0], after=texts[1]))
    return found


@api.post("/rollback")
def rollback(backend: BackendDep, seen: schemas.RollbackRequest) -> schemas.State:
    """Go back one version, or `to` another. 409 if `version` is no longer current."""
    backend.tasks.require_idle()
    if (current := backend.gallery.status().version).number != seen.version:
        raise ConflictError(f"Version {current.number} has become current since; look at its changes first.")
    backend.workspace.rollback(current.previous if seen.to is None else seen.to)
    return state(backend)


@api.post("/export", status_code=202)
def export(backend: BackendDep, asked: schemas.ExportRequest) -> schemas.Task:
    """Start an export into the folder. Follow it in `/api/state`."""
    if not (paths := backend.gallery.paths(asked.search, status=asked.status, ids=asked.ids)):
        raise DataError("No image matches, so there is nothing to export; change the search, or export all.")
    # An audit is of the captions as each image was last asked for.
    style = {"field": backend.field_in(backend.gallery.current()[1]), **backend.gallery.wording}
    return backend.tasks.start(
        "export",
        asked,
        paths=list(map(str, paths)),
        out=str(backend.gallery.folder / file) if (file := export_formats()[asked.format].file) else None,
        **({} if asked.audited else style),
        **asked.model_dump(exclude={"search", "status", "ids"}),
    )


def _changes(backend: Backend) -> tuple[schemas.Changes, list[Captioner]]:
    """With the models before and after, if both are there."""
    (version, after), models, woken, history = backend.gallery.current(), [], {}, backend.workspace.history()
    kept = [other for other in history if not other.pruned]
    if any(other.number == version.previous for other in kept):
        models = [before := backend.workspace.load(version.previous, device=backend.device), after]
        woken = {bank: count - before.active_counts().get(bank, 0) for bank, count in after.active_counts().items()}
    stored = version.details.get("report")
    report = after.report if stored else None
    found = schemas.Changes(
        version=version.number,
        report=stored,
        check=report.check if report else None,
        fell=bool(report and report.fell),
        woken=woken,
        examples=[],
        elbo=[-sum(terms.values()) for terms in report.elbo_terms] if report else [],
        undone=max((other.number for other in kept if other.previous == version.number), default=None),
        previous=version.previous,
        versions=[_version(other) for other in reversed(history)],
    )
    return found, models


def _version(version: Version) -> schemas.Version:
    description = version.description.encode("utf-8", "replace").decode()
    return schemas.Version(
        number=version.number, description=description, created=version.created, pruned=version.pruned
    )
