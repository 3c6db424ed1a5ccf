"""Running the page."""

import ipaddress
import logging
import re
import secrets
import socket
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

import uvicorn

from pyro_kacap import KacapError, Workspace
from pyro_kacap.web.app import create_app
from pyro_kacap.web.backend import Backend

log = logging.getLogger(__name__)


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
    token = choose_token(host, token)
    with _listening(host, port) as listener:
        app = create_app(Backend(workspace, folder, device, field), host, token)
        name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        address = f"http://{name}:{listener.getsockname()[1]}/{f'?token={token}' if token else ''}"
        log.info("Open %s", address)
        if open_browser:  # in a thread, since a text-mode browser would not return
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        config = uvicorn.Config(app, log_level="warning", proxy_headers=False, ws="none", timeout_graceful_shutdown=5)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def choose_token(host: str, token: str | None) -> str | None:
    if token and not re.fullmatch(r"[\w-]{16,200}", token, re.ASCII):
        raise KacapError("A token needs 16 to 200 letters, digits, hyphens or underscores; choose another.")
    with suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return token or None
    return token or secrets.token_urlsafe(24)


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise KacapError(f"Cannot listen on {host}, port {port} ({error.strerror}); choose another --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer would wait 40 ms for an ACK
    return listener
