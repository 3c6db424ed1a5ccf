"""The routes for an audit of the folder, which is the one that ``kacap audit FOLDER`` goes on with."""

import asyncio
import glob
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from pyro_kacap import Audit, AuditItem, ConflictError
from pyro_kacap.web import schemas
from pyro_kacap.web.backend import Backend, BackendDep, RunFirst

Rate = Annotated[float, Query(gt=0, le=1)]
api = APIRouter(prefix="/api/audit")


def _running(backend: BackendDep) -> Audit:
    if backend.audit is None:
        raise ConflictError("No audit is open; begin one.")
    return backend.audit


Running = Annotated[Audit, Depends(_running)]


@api.post("")
def begin(backend: BackendDep, asked: schemas.AuditRequest, rate: Rate = 0.9) -> schemas.Audit:
    """Go on with the folder's last audit, or begin a new one."""
    gallery = backend.gallery
    outside = [glob.escape(link.as_posix()) for link in gallery.links_out]
    audit = backend.workspace.audit(gallery.folder, restart=asked.restart, ignore=outside, device=backend.device)
    backend.audit, backend.drawn = audit, {}
    return result(audit, rate)


@api.get("")
def result(audit: Running, rate: Rate = 0.9) -> schemas.Audit:
    """What the verdicts so far show."""
    return schemas.Audit.model_validate(audit.result(rate), from_attributes=True)


@api.post("/draw")
async def draw(
    backend: BackendDep, audit: Running, run_first: RunFirst, count: Annotated[int, Query(ge=1, le=32)] = 1
) -> list[schemas.AuditItem]:
    """The next captions that have no verdict."""
    items = await run_first(lambda: audit.draw(count))
    if backend.audit is audit:
        backend.drawn |= {item.number: item for item in items}
    return await asyncio.to_thread(lambda: [_body(backend, item) for item in items])


@api.put("/verdicts/{number}")
def judge(backend: BackendDep, audit: Running, number: int, given: schemas.Verdict, rate: Rate = 0.9) -> schemas.Audit:
    """Say whether a caption that was drawn can be used as it stands."""
    if number not in backend.drawn:
        raise ConflictError("This caption is not one of those that the open audit has drawn.")
    audit.judge(backend.drawn[number], given.usable)
    return result(audit, rate)


def _body(backend: Backend, item: AuditItem) -> schemas.AuditItem:
    image = backend.gallery.named(item.path)
    shown = schemas.GalleryImage.model_validate(image, from_attributes=True) if image else None
    return schemas.AuditItem(number=item.number, image=shown, caption=item.caption.text, marked=[*item.caption.marked])
