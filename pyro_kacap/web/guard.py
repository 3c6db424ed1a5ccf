"""What every request must pass, so that no other website, machine or account can use the server.

The token comes in a header and never in a cookie, which a browser would send to every other port of the machine too.
"""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 1_000_000

_POLICY = "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        headers, host = request.headers, request.headers.get("host", "")
        from_elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site") and request.scope["path"] != "/"
        if from_elsewhere or headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return _problem(403, "Requests from other websites are refused.")
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not (length.isdecimal() and len(length) < 20):
            return _problem(411, "A request must state its length.")
        if int(length) > MAX_BODY_BYTES:
            return _problem(413, f"A request can have at most {MAX_BODY_BYTES:,} bytes.")
        if not self._is_admitted(request):
            return _problem(401, "Open the address that `kacap serve` printed last, with its token.")
        return None

    def _is_admitted(self, request: Request) -> bool:
        """The page's own files need no token: they hold nothing of the user's, and a reload cannot send a header."""
        path = request.scope["path"]
        if path == "/":  # the page keeps the token of its address, so an old link must not get as far as that
            return all(map(self._fits, request.query_params.getlist("token")))
        return path.startswith("/page/") or self._fits(request.headers.get("authorization", "").removeprefix("Bearer "))

    def _fits(self, given: str) -> bool:
        return secrets.compare_digest(given.encode("utf-8", "replace"), self._token.encode())


def _problem(status: int, message: str) -> Response:
    return JSONResponse({"detail": message}, status)
