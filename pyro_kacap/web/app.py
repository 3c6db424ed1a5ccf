"""The application: the page's files, the routes, and how failures are answered."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from html import escape
from pathlib import Path

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from pyro_kacap import ConflictError, DataError, ImageError, KacapError, KeywordError, MissingImageError, export_formats
from pyro_kacap.web import audit_routes, image_routes, model_routes
from pyro_kacap.web.backend import Backend
from pyro_kacap.web.guard import Guard

_PAGE = Path(__file__).with_name("page")
# Not from `mimetypes`, which on Windows reads a registry that often calls scripts plain text.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_STATUSES: dict[type, int] = {
    ConflictError: 409,
    DataError: 422,
    ImageError: 422,
    KeywordError: 422,
    MissingImageError: 404,
}


def create_app(backend: Backend, token: str) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        backend.start()
        yield
        backend.stop()

    # FastAPI's own documentation pages load their scripts from the network.
    app = FastAPI(title="kacap", version="1", docs_url=None, redoc_url=None, lifespan=lifespan)
    app.state.backend = backend
    app.add_middleware(Guard, token=token)
    for routes in (image_routes, model_routes, audit_routes):
        app.include_router(routes.api)
    files = {file.name: file for file in _PAGE.iterdir() if file.suffix in _TYPES}
    formats = "".join(f'<option value="{key}">{escape(each.title)}</option>' for key, each in export_formats().items())

    @app.get("/", include_in_schema=False)
    @app.get("/page/{name}", include_in_schema=False)
    def page(name: str = "index.html") -> Response:
        if name not in files:
            raise HTTPException(404, "The page has no such file.")
        return Response(
            files[name].read_text("utf-8").replace("<!-- formats -->", formats), media_type=_TYPES[files[name].suffix]
        )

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
