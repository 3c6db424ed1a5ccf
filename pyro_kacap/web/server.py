"""Running the page."""

import ipaddress
import re
import secrets
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import uvicorn

from pyro_kacap import KacapError, Workspace
from pyro_kacap.web.app import create_app
from pyro_kacap.web.backend import Backend
from pyro_kacap.web.opening import browser_at


def serve(
    workspace: Workspace,
    folder: Path,
    host: str,
    port: int,
    token: str | None,
    open_browser: bool,
    field: str | None,
    device: str,
) -> None:
    token = choose_token(token)
    with _listening(host, port) as listener, ExitStack() as stack:
        app = create_app(Backend(workspace, folder, device, field), token)
        address = f"{_origin(host, listener)}/?token={token}"
        print(f"Open {address}", file=sys.stderr, flush=True)  # not logged: a log may be off, or read by others
        if open_browser:
            stack.enter_context(browser_at(address))
        config = uvicorn.Config(app, log_level="warning", proxy_headers=False, ws="none", timeout_graceful_shutdown=5)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def choose_token(given: str | None) -> str:
    """A new one at each start: an open tab goes on sending the last to whoever takes the port after the server."""
    if given and not re.fullmatch(r"[\w-]{16,200}", given, re.ASCII):
        raise KacapError("A token needs 16 to 200 letters, digits, hyphens or underscores; choose another.")
    return given or secrets.token_urlsafe(24)


def _origin(host: str, listener: socket.socket) -> str:
    bound, port = listener.getsockname()[:2]
    if ipaddress.ip_address(bound).is_unspecified:
        host = socket.gethostname()
    elif ipaddress.ip_address(bound).is_loopback:
        host = bound  # "localhost" stands for two addresses, and another account could listen on the second
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise KacapError(f"Cannot listen on {host}, port {port} ({error.strerror}); choose another --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer would wait 40 ms for an ACK
    return listener
