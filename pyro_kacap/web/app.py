"""The routes. ``/openapi.json`` describes them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from pyro_kacap import ConflictError, DataError, GalleryImage, ImageError, KacapError, KeywordError, UpdateReport
from pyro_kacap.web import schemas
from pyro_kacap.web.backend import Backend
from pyro_kacap.web.guard import Guard

_PAGE = Path(__file__).with_name("page")
# Not from `mimetypes`, which on Windows reads a registry that often calls scripts plain text.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_STATUSES: dict[type, int] = {ConflictError: 409, DataError: 422, ImageError: 422, KeywordError: 422}
_BEAM = 4  # whatever the decoder's own default, the page needs alternatives
_EXAMPLES, _SUGGESTIONS, _MOST_WORDS = 6, 8, 5_000


async def _backend(request: Request) -> Backend:
    return request.app.state.backend


BackendDep = Annotated[Backend, Depends(_backend)]


async def _known_id(backend: BackendDep, image_id: str) -> str:
    if image_id not in backend.gallery:
        raise HTTPException(404, "The folder has no such image.")
    return image_id


ImageId = Annotated[str, Depends(_known_id)]
api = APIRouter(prefix="/api")


@api.get("/state")
def state(backend: BackendDep) -> schemas.State:
    """Counts, the current version, and the last task."""
    task = backend.tasks.last  # first, so that a finished update is never shown with the version before it
    status, items = backend.gallery.status(), backend.workspace.feedback()
    return schemas.State(
        folder=backend.gallery.folder.name.encode("utf-8", "replace").decode(),
        field=backend.gallery.field,
        images=status.images,
        read=status.read,
        captioned=status.captioned,
        version=status.version.number,
        previous=status.version.previous,
        taught=sum(item.has_image for item in items),
        corrected=sum(item.has_image and bool(item.caption) for item in items),
        pending=sum(item.pending for item in items),
        problem=backend.problem,
        task=task,
    )


@api.get("/images")
def images(
    backend: BackendDep,
    search: Annotated[str, Query(max_length=200)] = "",
    status: schemas.Status | None = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=500)] = 48,
) -> schemas.Page:
    """A page of the gallery, in file order."""
    total, found = backend.gallery.search(search, status=status, offset=offset, limit=limit)
    return schemas.Page(total=total, images=list(map(_body, found)))


@api.get("/images/{image_id}")
def image(backend: BackendDep, image_id: ImageId) -> schemas.GalleryImage:
    """One image's status, caption and feedback."""
    return _body(backend.gallery[image_id])


@api.get("/images/{image_id}/pixels", response_class=Response)
def pixels(backend: BackendDep, image_id: ImageId, size: Annotated[int, Query(ge=16, le=4096)] = 4096) -> Response:
    """The image as the model is given it, as a JPEG with no metadata and no side longer than `size`."""
    return Response(backend.gallery.jpeg(image_id, size), 200, {"Cache-Control": "private, max-age=60"}, "image/jpeg")


@api.post("/images/{image_id}/caption")
def caption(backend: BackendDep, image_id: ImageId, asked: schemas.CaptionRequest) -> schemas.Caption:
    """A caption that holds the keywords. Nothing is recorded."""
    model, encoded = backend.gallery.encode(image_id)
    write = model.preview if asked.quick else model.caption
    written = backend.run_first(write, encoded, asked.keywords, beam=_BEAM, field=backend.field_in(model))
    found = asdict(written)
    if asked.quick:
        found["confidence"] = None
        found["words"] = [word | {"uncertainty": None} for word in found["words"]]
    return schemas.Caption(**found, doubtful=written.doubtful)


@api.get("/images/{image_id}/suggestions")
def suggestions(backend: BackendDep, image_id: ImageId) -> list[str]:
    """The keywords that the model expects for the image."""
    model, encoded = backend.gallery.encode(image_id)
    return backend.run_first(model.suggest_keywords, encoded, _SUGGESTIONS, field=backend.field_in(model))


@api.put("/images/{image_id}/feedback")
def teach(backend: BackendDep, image_id: ImageId, given: schemas.FeedbackRequest) -> schemas.GalleryImage:
    """Record feedback. 409 if `stamp` is out of date."""
    return _body(backend.gallery.teach(image_id, given.stamp, caption=given.caption, keywords=given.keywords))


@api.delete("/images/{image_id}/feedback")
def forget(backend: BackendDep, image_id: ImageId, stamp: str) -> schemas.GalleryImage:
    """Delete the feedback. 409 if `stamp` is out of date."""
    return _body(backend.gallery.delete_feedback(image_id, stamp))


@api.post("/next")
def next_image(backend: BackendDep, asked: schemas.NextRequest) -> schemas.GalleryImage | None:
    """The next image that is neither taught nor skipped, or null."""
    found = backend.gallery.next_to_teach(asked.order, asked.skipped)
    return _body(found) if found else None


@api.get("/words")
def words(backend: BackendDep) -> list[str]:
    """The keywords and words taught so far, commonest first."""
    return backend.gallery.taught_words()[:_MOST_WORDS]


@api.post("/learn", status_code=202)
def learn(backend: BackendDep) -> schemas.Task:
    """Start an update. Follow it in `/api/state`."""
    if not backend.workspace.status().pending:
        raise DataError("There is nothing new to learn; accept a few captions first.")
    return backend.tasks.start("learn")


@api.get("/changes")
def changes(backend: BackendDep) -> schemas.Changes:
    """The current version against the one that it replaced."""
    (version, after), examples, woken = backend.gallery.current(), [], {}
    if any(other.number == version.previous and not other.pruned for other in backend.workspace.history()):
        before, seen = backend.workspace.load(version.previous, device=backend.device), list[str]()
        woken = {bank: count - before.active_counts().get(bank, 0) for bank, count in after.active_counts().items()}
        while len(seen) < _EXAMPLES and (found := backend.gallery.next_to_teach("random", seen)):
            seen.append(found.id)
            with suppress(KacapError):
                old, new = (
                    backend.run_first(m.preview, m.encode(found.path), beam=_BEAM, field=backend.field_in(m))
                    for m in (before, after)
                )
                examples.append(schemas.Change(id=found.id, name=found.name, before=old.text, after=new.text))
    stored = version.details.get("report")
    report = UpdateReport(**stored) if stored else None
    check, fell = (report.check, report.fell) if report else (None, False)
    return schemas.Changes(
        version=version.number, report=stored, check=check, fell=fell, woken=woken, examples=examples
    )


@api.post("/rollback")
def rollback(backend: BackendDep, seen: schemas.RollbackRequest) -> schemas.State:
    """Go back one version. 409 if `version` is no longer current."""
    backend.tasks.require_idle()
    if (current := backend.gallery.status().version).number != seen.version:
        raise ConflictError(f"Version {current.number} has become current since; look at its changes first.")
    backend.workspace.rollback(current.previous)
    return state(backend)


@api.post("/export", status_code=202)
def export(backend: BackendDep, asked: schemas.ExportRequest) -> schemas.Task:
    """Start an export into the folder. Follow it in `/api/state`."""
    out = None if asked.format == "txt" else str(backend.gallery.folder)
    return backend.tasks.start("export", paths=list(map(str, backend.gallery.paths())), out=out, **asked.model_dump())


def create_app(backend: Backend, host: str = "127.0.0.1", token: str | None = None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        backend.start()
        yield
        backend.stop()

    # FastAPI's own documentation pages load their scripts from the network.
    app = FastAPI(title="kacap", version="1", docs_url=None, redoc_url=None, lifespan=lifespan)
    app.state.backend = backend
    app.add_middleware(Guard, host=host, token=token)
    app.include_router(api)
    files = {file.name: file for file in _PAGE.iterdir() if file.suffix in _TYPES}

    @app.get("/", include_in_schema=False)
    @app.get("/page/{name}", include_in_schema=False)
    def page(name: str = "index.html") -> Response:
        if name not in files:
            raise HTTPException(404, "The page has no such file.")
        return Response(files[name].read_bytes(), media_type=_TYPES[files[name].suffix])

    @app.exception_handler(OSError)
    @app.exception_handler(KacapError)
    def failure(_: Request, error: Exception) -> Response:
        return _problem(_STATUSES.get(type(error), 503), str(error))

    @app.exception_handler(RequestValidationError)
    def malformed(_: Request, error: RequestValidationError) -> Response:
        return _problem(422, "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5]))

    return app


def _body(image: GalleryImage) -> schemas.GalleryImage:
    return schemas.GalleryImage.model_validate(image, from_attributes=True)


def _problem(status: int, message: str) -> Response:
    return JSONResponse({"detail": message.encode("utf-8", "replace").decode()}, status)
