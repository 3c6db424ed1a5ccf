"""The routes. ``/openapi.json`` describes them."""

import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from pyro_kacap.data import load_image
from pyro_kacap.errors import DataError, ImageError, KacapError, KeywordError
from pyro_kacap.web import schemas
from pyro_kacap.web.collection import Entry, Unknown
from pyro_kacap.web.desk import Desk
from pyro_kacap.web.guard import Guard
from pyro_kacap.workspace.feedback import ConflictError

_PAGE = Path(__file__).with_name("page")
# Not from `mimetypes`, which on Windows reads a registry that often calls scripts plain text.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_STATUSES: dict[type, int] = {Unknown: 404, ConflictError: 409, DataError: 422, ImageError: 422, KeywordError: 422}


async def _desk(request: Request) -> Desk:
    return request.app.state.desk


TheDesk = Annotated[Desk, Depends(_desk)]


async def _entry(desk: TheDesk, image_id: str) -> Entry:
    return desk.collection[image_id]


Image = Annotated[Entry, Depends(_entry)]
api = APIRouter(prefix="/api")


@api.get("/state")
def state(desk: TheDesk) -> schemas.State:
    """Counts, the current version, and the last task."""
    return desk.state()


@api.get("/images")
def images(
    desk: TheDesk,
    search: Annotated[str, Query(max_length=200)] = "",
    status: schemas.Status | None = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=500)] = 48,
) -> schemas.Page:
    """A page of the gallery, in file order."""
    return desk.page(search, status, offset, limit)


@api.get("/images/{image_id}")
def image(desk: TheDesk, entry: Image) -> schemas.Picture:
    """One image's status, caption and feedback."""
    return desk.pictures([entry])[0]


@api.get("/images/{image_id}/pixels", response_class=Response)
def pixels(entry: Image, size: Annotated[int, Query(ge=16, le=4096)] = 4096) -> Response:
    """The image as the model is given it, as a JPEG with no metadata and no side longer than `size`."""
    shown, buffer = load_image(entry.path), io.BytesIO()
    shown.thumbnail((size, size))
    shown.info.clear()
    shown.save(buffer, "JPEG", quality=95, subsampling=0)
    return Response(buffer.getvalue(), media_type="image/jpeg", headers={"Cache-Control": "private, max-age=60"})


@api.post("/images/{image_id}/caption")
def caption(desk: TheDesk, entry: Image, ask: schemas.Ask) -> schemas.Draft:
    """A caption that holds the keywords. Nothing is recorded."""
    return desk.draft(entry, ask.keywords, ask.quick)


@api.get("/images/{image_id}/suggestions")
def suggestions(desk: TheDesk, entry: Image) -> list[str]:
    """The keywords that the model expects for the image."""
    return desk.suggestions(entry)


@api.put("/images/{image_id}/feedback")
def teach(desk: TheDesk, entry: Image, teaching: schemas.Teaching) -> schemas.Picture:
    """Record feedback. 409 if `stamp` is out of date."""
    return desk.teach(entry, teaching)


@api.delete("/images/{image_id}/feedback")
def forget(desk: TheDesk, entry: Image, stamp: str) -> schemas.Picture:
    """Delete the feedback. 409 if `stamp` is out of date."""
    return desk.forget(entry, stamp)


@api.post("/next")
def next_image(desk: TheDesk, choose: schemas.Choose) -> schemas.Picture | None:
    """The next image that is neither taught nor skipped, or null."""
    return desk.next(choose.order, set(choose.skipped))


@api.get("/words")
def words(desk: TheDesk) -> list[str]:
    """The keywords and words taught so far, commonest first."""
    return desk.words()


@api.post("/learn", status_code=202)
def learn(desk: TheDesk) -> schemas.Task:
    """Start an update. Follow it in `/api/state`."""
    return desk.learn()


@api.get("/changes")
def changes(desk: TheDesk) -> schemas.Changes:
    """The current version against the one that it replaced."""
    return desk.changes()


@api.post("/rollback")
def rollback(desk: TheDesk, rolling: schemas.Rolling) -> schemas.State:
    """Go back one version. 409 if `version` is no longer current."""
    desk.rollback(rolling.version)
    return desk.state()


@api.post("/export", status_code=202)
def export(desk: TheDesk, exporting: schemas.Exporting) -> schemas.Task:
    """Start an export into the folder. Follow it in `/api/state`."""
    return desk.export(exporting)


def create_app(desk: Desk, host: str = "127.0.0.1", token: str | None = None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        desk.open()
        yield
        desk.close()

    # FastAPI's own documentation pages load their scripts from the network.
    app = FastAPI(title="kacap", version="1", docs_url=None, redoc_url=None, lifespan=lifespan)
    app.state.desk = desk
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


def _problem(status: int, message: str) -> Response:
    return JSONResponse({"detail": message.encode("utf-8", "replace").decode()}, status)
