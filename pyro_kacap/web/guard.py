"""What every request must pass, so that neither another website nor another machine can use the server."""

import secrets
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 1_000_000

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, host: str, token: str | None) -> None:
        self._app, self._token, self._hosts = app, token, {"localhost", "127.0.0.1", "::1", host}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        answer = self._answer(Request(scope)) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, send_with_headers)

    def _answer(self, request: Request) -> Response | None:
        headers, host = request.headers, request.headers.get("host", "")
        # A website can point its own name at 127.0.0.1. With a token the name does not matter: it has no cookie.
        if not self._token and _hostname(host) not in self._hosts:
            return _refusal(403, "This server answers only to localhost.")
        from_elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site") and request.scope["path"] != "/"
        if from_elsewhere or headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return _refusal(403, "Requests from other websites are refused.")
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not (length.isdecimal() and len(length) < 20):
            return _refusal(411, "A request must state its length.")
        if int(length) > MAX_BODY_BYTES:
            return _refusal(413, f"A request can have at most {MAX_BODY_BYTES:,} bytes.")
        return self._check_token(request, self._token) if self._token else None

    def _check_token(self, request: Request, token: str) -> Response | None:
        def fits(given: str | None) -> bool:
            return secrets.compare_digest((given or "").encode("utf-8", "replace"), token.encode())

        cookie = f"kacap-{(request.scope.get('server') or ('', 0))[1]}"  # browsers share cookies between ports
        if request.scope["path"] == "/" and fits(request.query_params.get("token")):
            response = RedirectResponse("/", 303)  # takes the token out of the address bar
            response.set_cookie(cookie, token, httponly=True, samesite="lax")
            return response
        if fits(request.cookies.get(cookie)) or fits(request.headers.get("authorization", "").removeprefix("Bearer ")):
            return None
        return _refusal(401, "Open the address that `kacap serve` printed, with its token.")


def _hostname(host: str) -> str | None:
    try:
        return None if "@" in host else urlsplit(f"//{host}").hostname
    except ValueError:
        return None


def _refusal(status: int, message: str) -> Response:
    return JSONResponse({"detail": message}, status)
